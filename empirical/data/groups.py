"""A group is a class in an environment. Numbering, counting and weighing them."""

import numpy as np

from empirical.data.image_sets import UNKNOWN

FEW, DWARFED = 20, 10  # a tiny group has fewer images than FEW, and its class has a group over DWARFED times its size


def group_numbers(y: np.ndarray, env: np.ndarray) -> np.ndarray:
    """One number for each pair of class and environment; either may be unknown."""
    return (y + 1) * (env.max(initial=0) + 2) + env + 1


def tiny_groups(y: np.ndarray, env: np.ndarray) -> list[tuple[int, int]]:
    """The class and environment of each group that is too small to stand for an equal share of its class.

    >>> tiny_groups(np.zeros(101, int), np.repeat([0, 1, 2], [80, 20, 1]))
    [(0, 2)]
    """
    tiny = _in_tiny_group(y, env)
    return sorted(set(zip(y[tiny].tolist(), env[tiny].tolist(), strict=True)))


def _in_tiny_group(y: np.ndarray, env: np.ndarray) -> np.ndarray:
    _, _, group, sizes = np.unique_all(group_numbers(y, env))
    size, largest = sizes[group], np.zeros(y.max(initial=0) + 2, np.int64)  # UNKNOWN indexes the last entry
    np.maximum.at(largest, y, np.where(env == UNKNOWN, 0, size))
    return (size < FEW) & (DWARFED * size < largest[y]) & (y != UNKNOWN) & (env != UNKNOWN)


def balanced_weights(y: np.ndarray, env: np.ndarray, tiny_too: bool = False) -> np.ndarray:
    """Weights under which each class keeps its size, and shares it equally among the environments that it occurs in.

    An image whose environment is unknown counts once, and takes no part in the sharing. Unless `tiny_too`, the same
    goes for one of a tiny group.

    >>> balanced_weights(np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1]))
    array([0.75, 0.75, 1.5 , 1.  ])
    """
    weights, sharing = np.ones(len(y)), (tiny_too | ~_in_tiny_group(y, env)) & (env != UNKNOWN)
    y, env = y[sharing], env[sharing]
    _, first, group, sizes = np.unique_all(group_numbers(y, env))
    envs_of_class = np.bincount(y[first])
    weights[sharing] = np.bincount(y)[y] / (envs_of_class[y] * sizes[group])
    return weights


def count_groups(y: np.ndarray, env: np.ndarray, classes: int, envs: int) -> np.ndarray:
    """Images in each group, `classes x envs`."""
    return group_sums(np.ones(len(y)), y, env, (classes, envs)).astype(np.int64)


def group_sums(values: np.ndarray, y: np.ndarray, env: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Add up rows by class and environment, leaving out those where either is unknown."""
    known = (y >= 0) & (env >= 0)
    sums = np.zeros(shape + values.shape[1:])
    np.add.at(sums, (y[known], env[known]), values[known].astype(np.float64))
    return sums


def favoured_classes(y: np.ndarray, env: np.ndarray, classes: int, envs: int) -> tuple[int, ...]:
    """For each environment, the class that has the greatest share of its images there, if one stands out."""
    counts = count_groups(y, env, classes, envs)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    best = shares == shares.max(axis=0)
    return tuple(np.where(best.sum(axis=0) == 1, best.argmax(axis=0), UNKNOWN).tolist())


def realised_r(y: np.ndarray, env: np.ndarray, favours: tuple[int, ...]) -> float | None:
    """The chance of an environment given the class that it favours, averaged over such pairs by class size.

    >>> realised_r(np.array([0, 0, 1, 1]), np.array([0, 1, 1, 1]), favours=(0, 1))
    0.75
    """
    if UNKNOWN in favours:
        return None
    y, env = y[env != UNKNOWN], env[env != UNKNOWN]
    chances = sum(int(np.sum(y == favoured)) for favoured in favours)
    return int(np.sum(np.array(favours)[env] == y)) / chances if chances else None
