"""Split-conformal thresholds and p-values that hold for every group, with no group label for a new image.

Within a group of n sources, a score s has the p-value (1 + m) / (n + 1), where m adds up each source's share of images
that score s or less. That is hierarchical conformal prediction (Lee, Barber and Willett, 2023): it is valid however
alike the images of one source are. A new image takes the greatest of its p-values over the groups, so one threshold
serves them all. See docs/thresholds.md.
"""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .metrics import TPR, Floats, checked
from .support.errors import InputError, listing

OVERALL = "all images"
DIGITS = 12  # rates are rounded to these, so that a sum's rounding error cannot turn an exact 5% into more


@dataclass(frozen=True)
class Promise:
    """Of the images of a new source in this group, a share `rate` or more is kept, on average over validation sets."""

    name: str
    sources: int  # in the validation set
    needed: int  # for the rate that was asked for
    rate: float  # that rate; or sources / (sources + 1), if they are too few

    @property
    def enough(self) -> bool:
        return self.sources >= self.needed


@dataclass(frozen=True)
class Calibration:
    """An image is accepted if its score is at least `threshold`, which is exactly if its p-value exceeds 1 - `keep`."""

    keep: float
    threshold: float
    set_by: str  # the group that needs the lowest threshold
    overall: Promise  # for images that are mixed as the validation images are
    groups: tuple[Promise, ...]
    scores: tuple[float, ...]  # ascending: where the p-value steps up
    levels: tuple[float, ...]  # the p-value below the first of those scores, and from each of them on
    caveat: str = ""  # why the promise may not hold exactly

    def p_values(self, scores: ArrayLike) -> Floats:
        """An image of a group with enough sources has a p-value of t or less with a chance of at most t.

        For a group with too few, that holds where t is at least 1 - its rate. NaN counts as the lowest score.
        """
        values = np.asarray(scores, np.float64)
        return np.take(self.levels, np.where(np.isnan(values), 0, np.searchsorted(self.scores, values, "right")))

    @property
    def promise(self) -> str:
        """In words."""
        enough = [group for group in self.groups if group.enough]
        few = sorted((group for group in self.groups if group.sources and not group.enough), key=lambda g: g.sources)
        absent = [group.name for group in self.groups if not group.sources]
        whom = "that are mixed as the validation images are"
        if enough and len(enough) == len(self.groups):
            whom = f"in each of the {len(enough):,} groups"
        elif enough:
            whom = f"in {len(enough):,} of the {len(self.groups):,} groups"
        words = [f"On average, at least {100 * self.keep:g}% of ID images {whom} are kept."]
        if few or absent:
            words.append(f"For that, a group needs validation images from {self.overall.needed:,} sources.")
        if few:
            rates = (f"{100 * g.sources // (g.sources + 1)}% for {g.name} (which has {g.sources})" for g in few)
            words.append(f"The promise is only {listing(rates)}.")
        if absent:
            words.append(f"There are none, and so no promise, for {listing(absent)}.")
        return " ".join([*words, self.caveat]).strip()

    def to_json(self) -> dict[str, Any]:
        threshold, *scores = map(json_score, (self.threshold, *self.scores))
        lists = {"groups": list(map(asdict, self.groups)), "scores": scores, "levels": list(self.levels)}
        return {"promise": self.promise} | asdict(self) | {"threshold": threshold} | lists

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(
            keep=stored["keep"],
            threshold=float(stored["threshold"]),
            set_by=stored["set_by"],
            overall=Promise(**stored["overall"]),
            groups=tuple(Promise(**group) for group in stored["groups"]),
            scores=tuple(map(float, stored["scores"])),
            levels=tuple(stored["levels"]),
            caveat=stored["caveat"],
        )


def json_score(score: float) -> float | str:
    """JSON has no infinity, so that is written as "inf" or "-inf", which `float` reads back."""
    return score if math.isfinite(score) else str(score)


def sources_needed(keep: float = TPR) -> int:
    """The lowest of n independent scores keeps a share n / (n + 1) of new images, and no threshold among them more.

    >>> sources_needed(0.95), sources_needed(0.99)
    (19, 99)
    """
    if not 0 < round(keep, DIGITS) < 1:
        raise InputError(f"The share of ID images to keep must lie between 0 and 1, as 0.95 does, not {keep}.")
    return max(1, math.ceil(round(1 / round(1 - keep, DIGITS) - 1, 9)))


def calibrate(
    scores: ArrayLike,
    groups: ArrayLike | None = None,
    sources: ArrayLike | None = None,
    keep: float = TPR,
    expected: Iterable[str] = (),
) -> Calibration:
    """The highest threshold that keeps a share `keep` of every group, from the scores of validation images.

    `groups` names each image's group, and `sources` its patient, lesion or video; by default there are no groups, and
    every image is its own source. A group with too few sources has all of its validation images accepted. Those of the
    `expected` groups that have none are named in the promise.

    >>> found = calibrate([*range(10, 70), 3, 4, 5], groups=["common"] * 60 + ["rare"] * 3)
    >>> found.threshold, [group.rate for group in found.groups]
    (3.0, [0.95, 0.75])
    """
    needed, (values, _) = sources_needed(keep), checked("validation", scores, None)
    source = np.arange(len(values)) if sources is None else _one_for_each(values, "sources", sources)
    members: dict[str, list[int]] = {name: [] for name in expected}
    if groups is not None:
        for row, name in enumerate(_one_for_each(values, "groups", groups).tolist()):
            members.setdefault(str(name), []).append(row)

    def promise(name: str, rows: Any) -> Promise:
        count = len(np.unique(source[rows]))
        return Promise(name, count, needed, keep if count >= needed else count / (count + 1))

    overall, promises = promise(OVERALL, slice(None)), [promise(name, rows) for name, rows in members.items()]
    if not overall.enough:
        raise InputError(
            f"Keeping {100 * keep:g}% of ID images takes at least {needed:,} validation images, each from a source of "
            f"its own, and there are {overall.sources:,}."
        )

    in_group = np.zeros(len(values))  # each image's p-value in its own group
    for rows in filter(None, members.values()):
        in_group[rows] = _p_values(values[rows], source[rows])
    in_all = _p_values(values, source)
    steps, step = np.unique(values, return_inverse=True)
    levels = np.full(len(steps) + 1, max(1 / (each.sources + 1) for each in (overall, *promises) if each.enough))
    np.maximum.at(levels, step + 1, np.maximum(in_group, in_all))
    levels = np.maximum.accumulate(levels).round(DIGITS)

    rejecting = levels <= max(round(1 - keep, DIGITS), levels[0])
    levels[rejecting] = np.minimum(levels[rejecting], 1 - keep)  # in floating point, 0.1 exceeds 1 - 0.9
    threshold = float(steps[rejecting.sum() - 1])
    needs_it = (values == threshold) & (in_group.round(DIGITS) > round(1 - keep, DIGITS))
    set_by = next((name for name, rows in members.items() if needs_it[rows].any()), OVERALL)
    rises = np.r_[True, np.diff(levels) > 0]
    staircase = tuple(steps[rises[1:]].tolist()), tuple(levels[rises].tolist())
    return Calibration(keep, threshold, set_by, overall, tuple(promises), *staircase)


def _p_values(values: Floats, source: np.ndarray) -> Floats:
    """Of each score, were a new image to have it. A source weighs 1, which its images share."""
    _, _, which, sizes = np.unique_all(source)
    _, step = np.unique(values, return_inverse=True)
    return (1 + np.bincount(step, 1 / sizes[which]).cumsum()[step]) / (len(sizes) + 1)


def _one_for_each(values: Floats, name: str, labels: ArrayLike) -> np.ndarray:
    if np.shape(labels) != values.shape:
        raise InputError(f"There are {len(values):,} scores but {name} of shape {np.shape(labels)}. Give one for each.")
    return np.asarray(labels)
