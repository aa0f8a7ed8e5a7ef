"""A difference between two sides, taken within strata, with its standard error counted by source."""

from dataclasses import dataclass

import numpy as np

FEWEST_SOURCES = 3  # on either side of a comparison


@dataclass(frozen=True)
class SideDifference:
    size: float
    error: float  # standard error
    sources: int  # on the side that has fewer


def difference(values: np.ndarray, side: np.ndarray, stratum: np.ndarray, source: np.ndarray) -> SideDifference | None:
    """The mean on side +1 less that on side -1, within strata. None if too few sources can be compared.

    A side between the two counts in proportion: the result is twice the slope of a regression on `side`.

    >>> values, side = np.array([1.0, 0, 6, 5, 3, 2, 9]), np.array([1, -1, 1, -1, 1, -1, 1])
    >>> round(difference(values, side, stratum=np.array([0, 0, 1, 1, 2, 2, 3]), source=np.arange(7)).size, 9)
    1.0
    """
    compared = (side != 0) & np.isin(stratum, stratum[side > 0]) & np.isin(stratum, stratum[side < 0])
    units, unit = np.unique(np.column_stack([side, stratum, source])[compared], axis=0, return_inverse=True)
    side, stratum, source = units.T  # a source counts once, however many images it has
    sources = min(len(np.unique(source[np.sign(side) == each])) for each in (1, -1))
    if sources < FEWEST_SOURCES:
        return None
    values = np.bincount(unit.ravel(), values[compared]) / np.bincount(unit.ravel())
    x, values = centred(side / 2, stratum), centred(values, stratum)
    weights = x / (x @ x)
    residuals = values - x * (weights @ values)
    # The larger of two estimates: the first needs no equal spreads, and the second cannot be small by luck.
    by_source = np.bincount(np.unique(source, return_inverse=True)[1], weights * residuals)
    robust = by_source @ by_source * sources / (sources - 1)
    pooled = weights @ weights * (residuals @ residuals) / (len(x) - len(np.unique(stratum)) - 1)
    return SideDifference(float(weights @ values), float(np.sqrt(max(robust, pooled))), sources)


def centred(values: np.ndarray, stratum: np.ndarray) -> np.ndarray:
    index = np.unique(stratum, return_inverse=True)[1]
    return values - (np.bincount(index, values) / np.bincount(index))[index]
