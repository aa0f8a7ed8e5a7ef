"""Differences in FPR95 and AUROC, with intervals that allow for both the seeds and the test images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from empirical.analysis.results import METRICS, where
from empirical.analysis.studies import compare, grouped
from empirical.store.run import Run
from theory.bootstrap import missed_shares
from theory.support.errors import InputError, choose


@dataclass(frozen=True)
class Difference:
    mean: float
    ci: tuple[float, float]
    seeds: int  # with one, the interval covers the images alone

    @property
    def clear(self) -> bool:
        return self.ci[0] > 0 or self.ci[1] < 0

    def __str__(self) -> str:
        return f"{100 * self.mean:+z.1f} [{100 * self.ci[0]:+z.1f}, {100 * self.ci[1]:+z.1f}]"


@dataclass(frozen=True)
class Measured:
    """Per seed, a `(1 + resamples) x METRICS` array: the metrics, then their values on resampled images.

    Resamples depend on the images alone, so they line up between seeds, detectors and values of r.
    """

    by_seed: dict[int, np.ndarray]
    sizes: tuple[float, float] = (np.inf, np.inf)  # the effective sizes of the smallest ID set and OOD set

    @classmethod
    def of(cls, results: pd.DataFrame) -> Self:
        """From one detector's rows in one condition: the mean over their OOD sets, for the seeds that have them all."""

        def measured(row: Any) -> np.ndarray:
            resampled = row.fair_comparison.resampled
            return np.column_stack([np.r_[row.fair_fpr95, resampled.fpr95], np.r_[row.fair_auroc, resampled.auroc]])

        n_sets, seeds = results.ood_set.nunique(), grouped(results.itertuples(), lambda row: row.seed)
        by_seed = {
            seed: np.mean(list(map(measured, rows)), axis=0) for seed, rows in seeds.items() if len(rows) == n_sets
        }
        return cls(by_seed, _smallest(*(each.resampled.sizes for each in results.fair_comparison)))

    @property
    def fpr95(self) -> float:
        return float(np.mean([values[0, 0] for values in self.by_seed.values()]))

    def __sub__(self, other: Self) -> Self:
        """Seed by seed, for the seeds that both have."""
        by_seed = {seed: values - other.by_seed[seed] for seed, values in self.by_seed.items() if seed in other.by_seed}
        return type(self)(by_seed, _smallest(self.sizes, other.sizes))

    def differences(self, comparisons: int = 1) -> dict[str, Difference]:
        """The mean over seeds of each metric, with an interval widened for so many comparisons; empty without seeds."""
        return _summed([self._stacked()], self.sizes, comparisons) if self.by_seed else {}

    def change_from(self, other: Self) -> dict[str, Difference]:
        """The difference from other networks, which share only the images with these."""
        if not (self.by_seed and other.by_seed):
            return {}
        return _summed([self._stacked(), -other._stacked()], _smallest(self.sizes, other.sizes), 1)

    def _stacked(self) -> np.ndarray:
        return np.array(list(self.by_seed.values()))


def paired_difference(
    runs: Sequence[Run] | pd.DataFrame, detector: str, baseline: str, ood_set: str
) -> dict[str, Difference]:
    """`detector` minus `baseline` in "fpr95" and "auroc", over runs that differ in their seed alone, or their rows.

    Where the set has figures at the ID images' resolution, it is those that are compared.
    """
    rows = runs if isinstance(runs, pd.DataFrame) else pd.concat([study.frame for study in compare(runs)])
    if (settings := len(set(zip(rows.study, rows.condition, strict=True)))) != 1:
        raise InputError(f"These runs fall into {settings} settings. Give runs that differ in their seed alone.")
    rows = where(rows, ood_set=choose("OOD set", ood_set, list(rows.ood_set.dropna().unique())))
    scored = list(rows.detector.unique())
    first, second = (
        Measured.of(where(rows, detector=choose("detector", name, scored))) for name in (detector, baseline)
    )
    if not (difference := (first - second).differences()):
        raise InputError(f"No run has both {detector} and {baseline}. Add them with `spood empirical score`.")
    return difference


def _smallest(*sizes: tuple[float, float]) -> tuple[float, float]:
    inside, outside = np.min([(np.inf, np.inf), *sizes], axis=0)
    return inside, outside


def _summed(terms: list[np.ndarray], sizes: tuple[float, float], comparisons: int) -> dict[str, Difference]:
    """The sum of independent means over seeds, each term being `seeds x (1 + resamples) x METRICS`.

    The interval is Banerjee's: the images and each term's seeds get a half-width of their own, Student's for seeds,
    and these add in squares. With two or three seeds, resampling them or pooling degrees of freedom covers too little.
    Images of a kind that the sets missed could pull the sum towards -1 or 1, and that adds in squares too.
    """
    tail = 0.025 / comparisons
    total = np.sum([term.mean(axis=0) for term in terms], axis=0)
    squared = special.ndtri(tail) ** 2 * total[1:].var(axis=0, ddof=1)
    for term in terms:
        if (n := len(term)) > 1:
            squared += special.stdtrit(n - 1, tail) ** 2 * term[:, 0].var(axis=0, ddof=1) / n
    found = {}
    for name, mean, half in zip(METRICS, total[0].tolist(), np.sqrt(squared), strict=True):
        missed = missed_shares(*sizes, tail)[name]
        interval = mean - math.hypot(half, missed * (1 + mean)), mean + math.hypot(half, missed * (1 - mean))
        found[name] = Difference(mean, interval, min(map(len, terms)))
    return found
