"""One run's figures, from its stored logits and scores."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from empirical.data.groups import group_numbers, tiny_groups
from empirical.data.image_sets import UNKNOWN
from empirical.store.results import Sides, figures, matched_figures, resampled
from empirical.store.run import Run
from empirical.store.schema import Result, SetOutputs
from empirical.store.sets import StoredOOD
from theory.bootstrap import Resampled
from theory.metrics import auroc, threshold

CONTROL_TOLERANCE = 0.1  # how far from one half the control's AUROC may lie before resizing is said to matter


@dataclass(frozen=True)
class Comparison:
    """One detector of one run, on the ID test images against one OOD set; if `matched`, at one resolution."""

    run: Run
    detector: str
    ood_set: str
    matched: bool = False

    @property
    def ood(self) -> StoredOOD:
        return self.run.ood[self.ood_set]

    @property
    def sides(self) -> Sides:
        matched = self.run.matched(self.detector, self.ood_set) if self.matched else None
        return matched or (self.run.test, self.ood)

    @property
    def id_scores(self) -> np.ndarray:
        return self.sides[0].scores(self.detector).astype(np.float64)

    @property
    def ood_scores(self) -> np.ndarray:
        return self.sides[1].scores(self.detector).astype(np.float64)

    @cached_property
    def threshold(self) -> float:
        """The score that 95% of the ID images reach."""
        return threshold(self.id_scores, self.sides[0].outputs.weight)

    @cached_property
    def resampled(self) -> Resampled:
        """For differences, which use only the variance and so need few resamples."""
        return resampled(self.sides, self.detector, 256)


def result(run: Run, detector: str, ood_set: str) -> Result:
    test, ood = run.test, run.ood[ood_set]
    scores = test.scores(detector), ood.control.scores(detector)
    return Result(
        detector=detector,
        ood_set=ood_set,
        ood_type=ood.type,
        **figures((test, ood), detector),
        control_auroc=auroc(*scores, test.outputs.weight, ood.control.outputs.weight),
        **matched_figures(run.matched(detector, ood_set), detector),
    )


def accuracy(outputs: SetOutputs) -> float:
    return float(np.average(outputs.logits.argmax(axis=1) == outputs.y, weights=outputs.weight))


def outside_tiny_groups(y: np.ndarray, env: np.ndarray) -> np.ndarray:
    """Which images count towards the worst group and the reliance test."""
    _, first, group = np.unique(group_numbers(y, env), return_index=True, return_inverse=True)
    tiny = set(tiny_groups(y, env))
    return np.array([pair not in tiny for pair in zip(y[first], env[first], strict=True)], bool)[group]


def worst_group_accuracy(outputs: SetOutputs) -> float:
    """Tiny groups are left out. So are images whose environment is unknown, unless that goes for all."""
    used = outside_tiny_groups(outputs.y, outputs.env)
    if (known := outputs.env != UNKNOWN).any():
        used &= known
    _, group = np.unique(group_numbers(outputs.y, outputs.env)[used], return_inverse=True)
    return float((np.bincount(group, (outputs.logits.argmax(axis=1) == outputs.y)[used]) / np.bincount(group)).min())


def cross_entropy(outputs: SetOutputs) -> float:
    logits = outputs.logits.astype(np.float64)
    losses = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(logits)), outputs.y]
    return float(np.average(losses, weights=outputs.weight))


def favoured_by_env(outputs: SetOutputs, favours: Sequence[int]) -> np.ndarray:
    """For each image, the class that its environment favours."""
    return np.append(favours, UNKNOWN)[outputs.env]  # UNKNOWN indexes the last entry


def follow_rate(sets: Iterable[StoredOOD], favours: Sequence[int]) -> float | None:
    """The share of spurious OOD images predicted as the class that their environment favours, where that is known."""
    follows = []
    for outputs in (ood.outputs for ood in sets if ood.type == "spurious"):
        favoured = favoured_by_env(outputs, favours)
        follows += (outputs.logits.argmax(axis=1) == favoured)[favoured != UNKNOWN].tolist()
    return float(np.mean(follows)) if follows else None
