"""Bootstrap intervals.

A resample says how often each source is drawn; images that share a source are drawn together. It depends only on the
seed and the number of sources, so statistics of the same images are paired and their difference has an interval too.

Resampling knows only the inputs that were seen: on one input, or with no error among many, it shows no spread at all.
So an interval also allows for the share of inputs that a set of its size may have missed.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from .metrics import TPR, Floats, Metrics, checked, effective_size, needed
from .support.errors import InputError

RESAMPLES = 1000
MOST_RESAMPLES = 1_000_000
_KEPT_BYTES = 2**25  # counts up to this size are kept for later calls

Side = Literal["id", "ood"]
Counts = NDArray[np.uint8]


@dataclass(frozen=True)
class Resampled:
    """One value for each resample."""

    fpr95: Floats
    auroc: Floats
    sizes: tuple[float, float]  # the effective sizes of the ID and the OOD set

    def intervals(self, metrics: Metrics) -> dict[str, list[float]]:
        """95% intervals around the metrics of the same scores, as "fpr95_ci" and "auroc_ci"."""
        central = {"fpr95_ci": interval(self.fpr95), "auroc_ci": interval(self.auroc)}
        return widened_intervals(vars(metrics) | central, *self.sizes)


def bootstrap(
    id_scores: ArrayLike,
    ood_scores: ArrayLike,
    id_weights: ArrayLike | None = None,
    ood_weights: ArrayLike | None = None,
    *,
    id_sources: ArrayLike | None = None,
    ood_sources: ArrayLike | None = None,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Resampled:
    """FPR95 and AUROC with both sets resampled, the threshold included.

    The scores are ranked once. ID scores with no OOD score between them form one band, and both metrics need only
    each band's weight, which is a sparse product with the resample counts.

    >>> bootstrap([3, 4, 5], [0, 1, 2], resamples=3).auroc
    array([1., 1., 1.])
    """
    inside, inside_mass, inside_source = _ranked("ID", id_scores, id_weights, id_sources)
    outside, outside_mass, outside_source = _ranked("OOD", ood_scores, ood_weights, ood_sources)
    n_inside, n_outside = int(inside_source.max()) + 1, int(outside_source.max()) + 1

    beaten_by, reached_by = inside.searchsorted(outside, "left"), inside.searchsorted(outside, "right")
    starts = np.zeros(inside.size + 1, bool)
    starts[0] = starts[beaten_by] = starts[reached_by] = starts[-1] = True
    band_at = starts.cumsum() - 1  # the last band is empty: it lies below every ID score
    bands, outside_band, tied = band_at[-1] + 1, band_at[beaten_by], reached_by > beaten_by
    tied_bands, tie = np.unique(outside_band[tied], return_inverse=True)

    # ID band i is stored in row i + 1, so that a running sum gives the ID weight above each band.
    to_inside = csr_array((inside_mass, (band_at[:-1] + 1, inside_source)), (bands, n_inside))
    to_outside = csr_array((outside_mass, (outside_band, outside_source)), (bands, n_outside))
    to_ties = csr_array((outside_mass[tied], (tie, outside_source[tied])), (tied_bands.size, n_outside))

    width = _width(max(n_inside, n_outside))
    fprs, areas = [], []
    for inside_counts, outside_counts in zip(
        _blocks(n_inside, resamples, seed, "id", width), _blocks(n_outside, resamples, seed, "ood", width), strict=True
    ):
        drawn = outside_counts.astype(np.float64)
        within, negative = to_inside @ inside_counts.astype(np.float64), to_outside @ drawn
        half_wins = np.einsum("br,br->r", within[tied_bands + 1], to_ties @ drawn) / 2
        above = np.cumsum(within, axis=0, out=within)
        total = np.einsum("br->r", negative)
        areas.append((np.einsum("br,br->r", above, negative) + half_wins) / (above[-1] * total))
        accepted = above < needed(above[-1])  # the ID scores above this band do not yet make up 95%
        last = np.count_nonzero(accepted.any(axis=1))
        fprs.append(np.einsum("br,br->r", accepted[:last], negative[:last]) / total)
    sizes = (
        effective_size(np.bincount(inside_source, inside_mass)),
        effective_size(np.bincount(outside_source, outside_mass)),
    )
    return Resampled(np.concatenate(fprs).clip(0, 1), np.concatenate(areas).clip(0, 1), sizes)


def interval(samples: ArrayLike) -> tuple[float, float]:
    """The central 95% of a statistic's resampled values."""
    low, high = np.quantile(np.asarray(samples, np.float64), [0.025, 0.975])
    return float(low), float(high)


def missed_share(size: float, tail: float = 0.025) -> float:
    """The share of inputs that so many independent ones all miss with probability `tail`; about 3.7 / size."""
    return 1 - tail ** (1 / size)


def missed_shares(id_size: float, ood_size: float, tail: float = 0.025) -> dict[str, float]:
    """For each metric, the share of it that missed inputs may decide.

    Under 72 ID inputs, all of the lowest 5% may have been missed. The true threshold may then accept any OOD input.
    """
    inside, outside = missed_share(id_size, tail), missed_share(ood_size, tail)
    return {"fpr95": 1.0 if missed_share(id_size) > 1 - TPR else outside, "auroc": max(inside, outside)}


def widened_intervals(figures: Mapping[str, Any], id_size: float, ood_size: float) -> dict[str, list[float]]:
    """Widen the resampled "fpr95_ci" and "auroc_ci" around "fpr95" and "auroc" by what missed inputs could do.

    The two reaches add in squares. At 0 or 1 that gives Clopper and Pearson's interval, and on large sets the
    bootstrap's.
    """
    upwards = missed_shares(id_size, ood_size)
    downwards = upwards | {"fpr95": missed_share(ood_size)}  # missed ID inputs can only lower the threshold
    intervals = {}
    for name in upwards:
        value, (low, high) = figures[name], figures[f"{name}_ci"]
        below = math.hypot(max(value - low, 0), downwards[name] * value)
        above = math.hypot(max(high - value, 0), upwards[name] * (1 - value))
        intervals[f"{name}_ci"] = [max(value - below, 0.0), min(value + above, 1.0)]
    return intervals


def resample_counts(n_sources: int, *, resamples: int = RESAMPLES, seed: int = 0, side: Side = "id") -> Counts:
    """How often `bootstrap` draws each source, as (resamples, n_sources), with sources in sorted order."""
    return np.hstack(list(_blocks(n_sources, resamples, seed, side, _width(n_sources)))).T


def resampled_sums(
    values: ArrayLike, sources: ArrayLike | None = None, *, resamples: int = RESAMPLES, seed: int = 0, side: Side = "id"
) -> Floats:
    """The sum of `values` (n, ...) over each resample, as (resamples, ...). Means and variances are ratios of these.

    >>> resampled_sums(np.ones(6), sources=[7, 7, 8, 8, 9, 9], resamples=3)
    array([6., 6., 6.])
    """
    table = np.asarray(values, np.float64)
    source = _numbered("resampled", sources, np.ones(len(table), bool))
    n_sources = int(source.max()) + 1
    by_source = np.zeros((n_sources, *table.shape[1:]))
    np.add.at(by_source, source, table)
    blocks = _blocks(n_sources, resamples, seed, side, _width(n_sources))
    return np.concatenate([np.tensordot(counts.astype(np.float64), by_source, (0, 0)) for counts in blocks])


def _ranked(
    name: str, scores: ArrayLike, weights: ArrayLike | None, sources: ArrayLike | None
) -> tuple[Floats, Floats, NDArray[np.intp]]:
    """Negated scores in rising order, their weights and their sources' numbers. Weightless scores are left out."""
    values, mass = checked(name, scores, weights)
    counted = mass > 0
    values, mass = -values[counted], mass[counted] / mass.max()
    order = values.argsort()
    return values[order], mass[order], _numbered(name, sources, counted)[order]


def _numbered(name: str, sources: ArrayLike | None, counted: NDArray[np.bool_]) -> NDArray[np.intp]:
    if sources is None:
        return np.arange(counted.sum())
    if np.size(sources) != counted.size:
        raise InputError(f"There are {counted.size} {name} values but {np.size(sources)} sources. Give one for each.")
    return np.unique(np.ravel(sources)[counted], return_inverse=True)[1]


def _width(n_sources: int) -> int:
    """Resamples handled at once: enough to fill vector registers, few enough to bound memory."""
    return max(1, min(32, 2**23 // n_sources))


def _blocks(n_sources: int, resamples: int, seed: int, side: Side, width: int) -> Iterable[Counts]:
    if not 1 <= resamples <= MOST_RESAMPLES:
        raise InputError(f"The number of resamples must be from 1 to {MOST_RESAMPLES:,}, not {resamples}.")
    if seed < 0:
        raise InputError(f"The seed must not be negative, but is {seed}.")
    return (_kept if n_sources * resamples <= _KEPT_BYTES else _draw)(n_sources, resamples, seed, side, width)


def _draw(n_sources: int, resamples: int, seed: int, side: Side, width: int) -> Iterator[Counts]:
    """Counts as (n_sources, width) blocks. A count is nearly Poisson with mean 1, so a byte holds it."""
    rng = np.random.default_rng([seed, side == "ood"])
    for start in range(0, resamples, width):
        block = np.empty((min(width, resamples - start), n_sources), np.uint8)
        for row in block:
            row[:] = np.bincount(rng.integers(n_sources, size=n_sources), minlength=n_sources)
        yield np.ascontiguousarray(block.T)


@lru_cache(maxsize=16)
def _kept(n_sources: int, resamples: int, seed: int, side: Side, width: int) -> tuple[Counts, ...]:
    return tuple(_draw(n_sources, resamples, seed, side, width))
