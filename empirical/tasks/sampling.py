"""Seeded splits and group weights."""

import numpy as np

from empirical.fingerprint import fingerprint
from empirical.tasks.task import UNKNOWN, Task

VALIDATION_SHARE = 0.2


def generator(*purpose: object) -> np.random.RandomState:
    """A stream of its own for each purpose. NumPy keeps `RandomState` the same across versions."""
    return np.random.RandomState(int(fingerprint(*purpose)[:8], 16))


def sample(n: int, most: int, *purpose: object) -> np.ndarray:
    """Up to `most` of `range(n)`, in order."""
    return np.sort(generator(*purpose).permutation(n)[:most])


def pick(strata: np.ndarray, share: float, *purpose: object) -> np.ndarray:
    """Mark a random `share` of each stratum, to the nearest item."""
    order = generator(*purpose).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    sizes = np.unique(strata, return_counts=True)[1]
    ends = np.cumsum(sizes) - sizes + np.rint(share * sizes)
    return (np.arange(len(strata)) < np.repeat(ends, sizes))[np.argsort(order)]


def alternate(strata: np.ndarray, *purpose: object) -> np.ndarray:
    """Mark a random half of each stratum. Odd items go to either side in turn, so that the whole is halved too."""
    order = np.lexsort((generator(*purpose).permutation(len(strata)), strata))
    return np.argsort(order) % 2 == 1


def groups(y: np.ndarray, env: np.ndarray) -> np.ndarray:
    """One number for each pair of class and environment; either may be unknown."""
    return (y + 1) * (env.max(initial=0) + 2) + env + 1


def balanced_weights(y: np.ndarray, env: np.ndarray) -> np.ndarray:
    """Weights under which each class keeps its size, and shares it equally among the environments that it occurs in.

    >>> balanced_weights(np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1]))
    array([0.75, 0.75, 1.5 , 1.  ])
    """
    counts = count_groups(y, env, y.max() + 1, env.max() + 1)
    return counts.sum(axis=1)[y] / ((counts > 0).sum(axis=1)[y] * counts[y, env])


def count_groups(y: np.ndarray, env: np.ndarray, classes: int, envs: int) -> np.ndarray:
    """Images in each group, `classes x envs`."""
    return np.bincount(y * envs + env, minlength=classes * envs).reshape(classes, envs)


def train_counts(task: Task) -> np.ndarray:
    assert task.train
    return count_groups(task.train.y, task.train.env, len(task.classes), len(task.envs))


def realised_r(y: np.ndarray, env: np.ndarray, favours: tuple[int, ...]) -> float | None:
    """The chance of an environment given the class that it favours, averaged over such pairs by class size.

    >>> realised_r(np.array([0, 0, 1, 1]), np.array([0, 1, 1, 1]), favours=(0, 1))
    0.75
    """
    if UNKNOWN in favours:
        return None
    chances = sum(int(np.sum(y == favoured)) for favoured in favours)
    return int(np.sum(np.array(favours)[env] == y)) / chances if chances else None
