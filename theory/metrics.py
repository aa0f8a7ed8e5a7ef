"""OOD metrics from samples of scores.

A higher score means more in-distribution (ID), and an input is accepted when its score is at least the threshold.
A weight counts as that many copies of a score. Infinite scores are ranked; NaN is refused.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .support.errors import InputError

Floats = NDArray[np.float64]

TPR = 0.95


@dataclass(frozen=True)
class Metrics:
    """Fractions, and the sizes of the two sets."""

    auroc: float
    fpr95: float  # OOD accepted while 95% of ID is kept: the paper's convention
    fpr95_ood_positive: float  # ID rejected while 95% of OOD is caught: OpenOOD's and pytorch-ood's
    aupr_in: float  # average precision, without interpolation
    aupr_out: float
    n_id: int
    n_ood: int


def ood_metrics(
    id_scores: ArrayLike,
    ood_scores: ArrayLike,
    id_weights: ArrayLike | None = None,
    ood_weights: ArrayLike | None = None,
) -> Metrics:
    """Every metric from one ranking. Only the AUPRs depend on how the two sets' total weights compare.

    >>> result = ood_metrics([2, 3, 1, 2, 3], [2, 0, 1, 1])
    >>> round(result.auroc, 6), result.fpr95
    (0.85, 0.75)
    """
    inside, outside = _tally(id_scores, ood_scores, id_weights, ood_weights)
    return Metrics(
        auroc=_area(inside, outside),
        fpr95=_false_positives(inside, outside),
        fpr95_ood_positive=_false_positives(outside[::-1], inside[::-1]),
        aupr_in=_average_precision(inside, outside),
        aupr_out=_average_precision(outside[::-1], inside[::-1]),
        n_id=np.size(id_scores),
        n_ood=np.size(ood_scores),
    )


def auroc(
    id_scores: ArrayLike,
    ood_scores: ArrayLike,
    id_weights: ArrayLike | None = None,
    ood_weights: ArrayLike | None = None,
) -> float:
    """The share of (ID, OOD) pairs in which the ID score is higher; a tie counts one half."""
    return _area(*_tally(id_scores, ood_scores, id_weights, ood_weights))


def fpr95(
    id_scores: ArrayLike,
    ood_scores: ArrayLike,
    id_weights: ArrayLike | None = None,
    ood_weights: ArrayLike | None = None,
) -> float:
    """The share of OOD scores at or above `threshold(id_scores)`."""
    return _false_positives(*_tally(id_scores, ood_scores, id_weights, ood_weights))


def roc_curve(
    id_scores: ArrayLike,
    ood_scores: ArrayLike,
    id_weights: ArrayLike | None = None,
    ood_weights: ArrayLike | None = None,
) -> tuple[Floats, Floats]:
    """(FPR, TPR) from (0, 0) to (1, 1), with one point for each distinct score."""
    tpr, fpr = (np.r_[0.0, side.cumsum()] for side in _tally(id_scores, ood_scores, id_weights, ood_weights))
    return fpr / fpr[-1], tpr / tpr[-1]


def threshold(id_scores: ArrayLike, weights: ArrayLike | None = None, tpr: float = TPR) -> float:
    """The largest value that at least `tpr` of the ID scores reach.

    >>> threshold(range(1, 21))
    2.0
    """
    if not 0 < tpr <= 1:
        raise InputError(f"The share of ID inputs to keep must be above 0 and at most 1, not {tpr}.")
    scores, mass = _descending("ID", id_scores, weights)
    return float(scores[_last_kept(mass, tpr)])


def effective_size(weights: ArrayLike, sources: ArrayLike | None = None) -> float:
    """How many independent inputs of equal weight a set is worth, if those of one source are alike (Kish's formula).

    >>> effective_size([1, 1, 1, 1], sources=[7, 7, 8, 8])
    2.0
    """
    mass = np.asarray(weights, np.float64) / np.max(weights)
    if sources is not None:
        mass = np.bincount(np.unique(sources, return_inverse=True)[1], mass)
    return float(mass.sum() ** 2 / (mass**2).sum())


def needed(total: Floats, tpr: float = TPR) -> Floats:
    """The weight that makes up `tpr` of `total`, less a margin so that rounding cannot spoil an exact 95%."""
    return total * (tpr * (1 - 1e-10))


def checked(name: str, scores: ArrayLike, weights: ArrayLike | None) -> tuple[Floats, Floats]:
    """One set's scores and weights as float64 vectors, or an error that names the set."""
    values = _vector(f"{name} scores", scores)
    if not values.size:
        raise InputError(f"The {name} set is empty. Give at least one score.")
    if missing := np.isnan(values).sum():
        raise InputError(f"{missing} of the {values.size} {name} scores are NaN. Remove them or fix the detector.")
    if weights is None:
        return values, np.ones(values.size)
    mass = _vector(f"{name} weights", weights)
    if mass.size != values.size:
        raise InputError(f"There are {values.size} {name} scores but {mass.size} weights. Give one for each score.")
    if not (mass.min() >= 0 and 0 < mass.sum() < np.inf):
        raise InputError(f"The {name} weights must be finite, not negative, and not all zero.")
    return values, mass


def _vector(name: str, values: ArrayLike) -> Floats:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise InputError(f"The {name} must be real numbers, not {array.dtype}.")
    if sum(length > 1 for length in array.shape) > 1:
        raise InputError(f"The {name} have shape {array.shape}. Give one number for each input.")
    return array.astype(np.float64, copy=False).ravel()


def _descending(name: str, scores: ArrayLike, weights: ArrayLike | None) -> tuple[Floats, Floats]:
    values, mass = checked(name, scores, weights)
    if weights is None:
        return np.sort(values)[::-1], mass
    order = values.argsort()[::-1]
    order = order[mass[order] > 0]
    return values[order], mass[order]


def _tally(
    id_scores: ArrayLike, ood_scores: ArrayLike, id_weights: ArrayLike | None, ood_weights: ArrayLike | None
) -> tuple[Floats, Floats]:
    """The ID weight and the OOD weight on each distinct score, highest score first."""
    inside, inside_mass = _descending("ID", id_scores, id_weights)
    outside, outside_mass = _descending("OOD", ood_scores, ood_weights)
    scores = np.concatenate([inside, outside])
    order = np.argsort(-scores, kind="stable")  # merges the two sorted runs in linear time
    ranked = scores[order]
    level = np.zeros(scores.size, np.intp)
    level[order[1:]] = np.cumsum(ranked[1:] != ranked[:-1])
    levels = level[order[-1]] + 1
    if levels == 1:
        warnings.warn(f"Every ID and OOD score is {ranked[0]:g}, so the scores separate nothing.", stacklevel=3)
    return (
        np.bincount(level[: inside.size], inside_mass, levels).astype(np.float64, copy=False),
        np.bincount(level[inside.size :], outside_mass, levels).astype(np.float64, copy=False),
    )


def _last_kept(positive: Floats, tpr: float = TPR) -> int:
    kept = positive.cumsum()
    return int(kept.searchsorted(needed(kept[-1], tpr)))


def _share(part: float, whole: float) -> float:
    return min(float(part / whole), 1.0)


def _area(positive: Floats, negative: Floats) -> float:
    above = positive.cumsum()
    return _share(((above - positive / 2) / above[-1] * negative).sum(), negative.sum())


def _false_positives(positive: Floats, negative: Floats) -> float:
    return _share(negative[: _last_kept(positive) + 1].sum(), negative.sum())


def _average_precision(positive: Floats, negative: Floats) -> float:
    hits = positive.cumsum()
    return _share((hits / (hits + negative.cumsum()) * positive).sum(), positive.sum())
