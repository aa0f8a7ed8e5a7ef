"""Many integrals at once, and roots.

The integrands here have kinks, square-root ends and features a million times narrower than their range, all at known
places. An adaptive rule can step over those, so callers name them and each piece gets a fixed Gauss-Legendre rule.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from .metrics import Floats

NORMAL_CUTS = np.array([-8.0, -3.5, 0.0, 3.5, 8.0])  # a standard normal has 1e-15 of its mass outside


def _rule(order: int) -> tuple[Floats, Floats]:
    """Nodes and weights on [0, 1], through x = sin^2, which makes a square root at either end smooth."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    angle = np.pi / 4 * (nodes + 1)
    return np.sin(angle) ** 2, weights * np.pi / 4 * np.sin(2 * angle)


_NODES, _WEIGHTS = _rule(24)


def integrate(function: Callable[..., Floats], low: ArrayLike, high: ArrayLike, cuts: Floats, *args: Floats) -> Floats:
    """Integral i is of function(x, *(arg[i] for arg in args)) from low[i] to high[i], split at each of cuts[i]."""
    start, stop = (np.broadcast_to(end, len(cuts))[:, None] for end in (low, high))
    edges = np.sort(np.hstack([start, cuts, stop]).clip(start, stop))
    widths = np.diff(edges)
    row, piece = np.nonzero(widths > 0)
    left, width = edges[row, piece], widths[row, piece]
    values = function(left[:, None] + width[:, None] * _NODES, *(arg[row, None] for arg in args))
    return np.bincount(row, values @ _WEIGHTS * width, len(cuts)).astype(np.float64)


def normal_density(z: Floats) -> Floats:
    return np.exp(-z * z / 2) / np.sqrt(2 * np.pi)


def root(function: Callable[[float], float], low: float, high: float, rtol: float = 1e-15) -> float:
    """Where a function changes sign. The tolerance is relative, so units do not matter."""
    return float(brentq(function, low, high, xtol=1e-300, rtol=rtol, maxiter=2000))


def probability(value: float | Floats) -> float:
    """Take rounding's overshoot off a sum of probabilities."""
    return min(max(float(value), 0.0), 1.0)
