"""Differences in FPR95 and AUROC, with intervals that allow for both the seeds and the test images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy import special

from empirical.analysis.studies import Rates, compare
from empirical.store.run import Run
from theory.bootstrap import bootstrap
from theory.support.errors import InputError, choose

RESAMPLES = 256  # only their variance is used, which needs fewer than a quantile would
METRICS: tuple[Literal["fpr95"], Literal["auroc"]] = ("fpr95", "auroc")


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
    """Per seed, a `(1 + RESAMPLES) x METRICS` array: the metrics, then their values on resampled images.

    Resamples depend on the images alone, so they line up between seeds, detectors and values of r.
    """

    by_seed: dict[int, np.ndarray]

    @classmethod
    def of(cls, rates: Rates) -> Self:
        by_seed = {}
        for seed, run in rates.runs.items():
            result = rates.results[seed]
            sets = run.evaluation["test"], run.evaluation["ood"][result["ood_set"]]["set"]
            inside, outside = map(run.outputs, sets)
            resampled = bootstrap(
                run.scores(result["detector"], sets[0]),
                run.scores(result["detector"], sets[1]),
                inside.weight,
                outside.weight,
                id_sources=inside.source,
                ood_sources=outside.source,
                resamples=RESAMPLES,
            )
            by_seed[seed] = np.column_stack([np.r_[result[name], getattr(resampled, name)] for name in METRICS])
        return cls(by_seed)

    @classmethod
    def mean(cls, parts: Sequence[Self]) -> Self:
        """The mean over OOD sets, for the seeds that have them all."""
        seeds = [seed for seed in parts[0].by_seed if all(seed in part.by_seed for part in parts)]
        return cls({seed: np.mean([part.by_seed[seed] for part in parts], axis=0) for seed in seeds})

    @property
    def fpr95(self) -> float:
        return float(np.mean([values[0, 0] for values in self.by_seed.values()]))

    def __sub__(self, other: Self) -> Self:
        """Seed by seed, for the seeds that both have."""
        return type(self)({seed: v - other.by_seed[seed] for seed, v in self.by_seed.items() if seed in other.by_seed})

    def differences(self, comparisons: int = 1) -> dict[str, Difference]:
        """The mean over seeds of each metric, with an interval widened for so many comparisons; empty without seeds."""
        return _summed([self._stacked()], comparisons) if self.by_seed else {}

    def change_from(self, other: Self) -> dict[str, Difference]:
        """The difference from other networks, which share only the images with these."""
        return _summed([self._stacked(), -other._stacked()], 1) if self.by_seed and other.by_seed else {}

    def _stacked(self) -> np.ndarray:
        return np.array(list(self.by_seed.values()))


def paired_difference(runs: Sequence[Run], detector: str, baseline: str, ood_set: str) -> dict[str, Difference]:
    """`detector` minus `baseline` in "fpr95" and "auroc", over runs that differ in their seed alone."""
    cells = [cell for study in compare(runs) for cell in study.cells]
    if len(cells) != 1:
        raise InputError(f"These runs fall into {len(cells)} settings. Give runs that differ in their seed alone.")
    rates = cells[0].rates
    choose("OOD set", ood_set, dict.fromkeys(name for _, name in rates))
    scored = [name for name, on in rates if on == ood_set]
    first, second = (Measured.of(rates[choose("detector", name, scored), ood_set]) for name in (detector, baseline))
    if not (difference := (first - second).differences()):
        raise InputError(f"No run has both {detector} and {baseline}. Add them with `spood empirical score`.")
    return difference


def _summed(terms: list[np.ndarray], comparisons: int) -> dict[str, Difference]:
    """The sum of independent means over seeds, each term being `seeds x (1 + RESAMPLES) x METRICS`.

    The interval is Banerjee's: the images and each term's seeds get a half-width of their own, Student's for seeds,
    and these add in squares. With two or three seeds, resampling them or pooling degrees of freedom covers too little.
    """
    level = 1 - 0.025 / comparisons
    total = np.sum([term.mean(axis=0) for term in terms], axis=0)
    squared = special.ndtri(level) ** 2 * total[1:].var(axis=0, ddof=1)
    for term in terms:
        if (n := len(term)) > 1:
            squared += special.stdtrit(n - 1, level) ** 2 * term[:, 0].var(axis=0, ddof=1) / n
    return {
        name: Difference(float(mean), (float(mean - half), float(mean + half)), min(map(len, terms)))
        for name, mean, half in zip(METRICS, total[0], np.sqrt(squared), strict=True)
    }
