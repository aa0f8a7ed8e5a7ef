"""Seeded choices of rows."""

import numpy as np

from empirical.fingerprint import fingerprint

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


def ranks(strata: np.ndarray, *purpose: object) -> np.ndarray:
    """Number the items of each stratum from 0, in a random order."""
    order = np.lexsort((generator(*purpose).permutation(len(strata)), strata))
    return (np.arange(len(strata)) - np.searchsorted(strata[order], strata[order]))[np.argsort(order)]


def alternate(strata: np.ndarray, *purpose: object) -> np.ndarray:
    """Mark a random half of each stratum. Odd items go to either side in turn, so that the whole is halved too."""
    order = np.lexsort((generator(*purpose).permutation(len(strata)), strata))
    return np.argsort(order) % 2 == 1
