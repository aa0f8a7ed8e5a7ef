"""A group is a class in an environment. Numbering, counting and weighing them."""

import numpy as np

from empirical.data.image_sets import UNKNOWN


def group_numbers(y: np.ndarray, env: np.ndarray) -> np.ndarray:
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


def group_sums(values: np.ndarray, y: np.ndarray, env: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Add up rows by class and environment, leaving out those where either is unknown."""
    known = (y >= 0) & (env >= 0)
    sums = np.zeros(shape + values.shape[1:])
    np.add.at(sums, (y[known], env[known]), values[known].astype(np.float64))
    return sums


def realised_r(y: np.ndarray, env: np.ndarray, favours: tuple[int, ...]) -> float | None:
    """The chance of an environment given the class that it favours, averaged over such pairs by class size.

    >>> realised_r(np.array([0, 0, 1, 1]), np.array([0, 1, 1, 1]), favours=(0, 1))
    0.75
    """
    if UNKNOWN in favours:
        return None
    chances = sum(int(np.sum(y == favoured)) for favoured in favours)
    return int(np.sum(np.array(favours)[env] == y)) / chances if chances else None
