"""Accuracy by class and environment."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from empirical.analysis.shifts import Partition
from empirical.data.groups import tiny_groups
from empirical.store.schema import SetOutputs

MOST_LISTED = 1000  # of groups, or of shifts of one kind; past it, only those that say something are listed


@dataclass(frozen=True)
class GroupAccuracy:
    """The test images of one class in one environment."""

    label: str
    env: str
    count: int = 0
    accuracy: float | None = None
    accuracy_ci: tuple[float, float] | None = None  # Wilson's at 95%, for the effective number of sources
    tiny: bool = False  # too small beside the rest of its class to count as a group


def group_accuracies(test: SetOutputs, classes: list[str], envs: list[str]) -> list[GroupAccuracy]:
    """By class and then by environment. Groups without images are listed too, unless there are very many."""
    groups, sources = Partition(test.y, test.env), Partition(test.y, test.env, test.source)
    accuracy = np.bincount(groups.part, test.logits.argmax(axis=1) == test.y) / groups.sizes
    n = groups.sizes**2 / np.bincount(groups.part[sources.first], sources.sizes**2)
    z = special.ndtri(0.975)
    centre, half = n * accuracy + z**2 / 2, z * np.sqrt(n * accuracy * (1 - accuracy) + z**2 / 4)
    low, high = np.clip([(centre - half) / (n + z**2), (centre + half) / (n + z**2)], 0, 1).tolist()

    found, tiny = {}, set(tiny_groups(test.y, test.env))
    if len(classes) * len(envs) <= MOST_LISTED:
        found = {(y, g): GroupAccuracy(classes[y], envs[g]) for y, g in np.ndindex(len(classes), len(envs))}
    for i, (y, g) in enumerate(zip(test.y[groups.first].tolist(), test.env[groups.first].tolist(), strict=True)):
        if y >= 0 and g >= 0:
            figures = int(groups.sizes[i]), float(accuracy[i]), (low[i], high[i])
            found[y, g] = GroupAccuracy(classes[y], envs[g], *figures, (y, g) in tiny)
    return list(found.values())
