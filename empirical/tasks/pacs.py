"""PACS: four kinds of object, each mostly shown in one of four styles. Three other kinds are the spurious OOD set.

r is the share of each class's training images that are in its own style; the other styles share the rest equally.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from empirical.data.downloads import PACS_IMAGES, Download
from empirical.data.duplicates import find_duplicates
from empirical.data.groups import count_groups, group_numbers
from empirical.data.image_sets import UNKNOWN
from empirical.data.originals import from_files
from empirical.data.reading import images_in
from empirical.data.sampling import ranks
from empirical.fingerprint import fingerprint
from empirical.tasks.base import Task
from empirical.tasks.splits import Selection, Splits, sized_name
from theory.support.errors import InputError

STYLES = ("art_painting", "cartoon", "sketch", "photo")
CLASSES = ("dog", "elephant", "giraffe", "person")  # each goes with the style in the same place
UNSEEN = ("guitar", "horse", "house")
TEST_SHARE, VALIDATION_SHARE = 1 / 3, 1 / 8  # of the smallest group; every group gives that many images
CHOICE = 2  # a seed draws from at most this many times the images that any r takes, which spares decoding the rest
SIDE = 227


class PACS(Task):
    options = ("r",)
    default_r, r_range = 0.9, (1 / len(STYLES), 1)
    augmented = True

    def own_ood(self) -> dict[str, str]:
        return {"unseen-classes": "spurious"}

    def downloads(self, ood: list[str]) -> list[Download]:
        return [PACS_IMAGES]

    def load(self, as_listed: bool) -> Splits:
        folder, n = PACS_IMAGES.locate(self.settings.data_dir), len(CLASSES)
        everything = _read(folder)
        counts = count_groups(everything.y, everything.env, n + len(UNSEEN), n)
        tested, validated = (int(share * counts[:n].min()) for share in (TEST_SHARE, VALIDATION_SHARE))
        if not validated or not counts.all():
            raise InputError(f"{folder} has too few images of some class in some style. Use all of PACS.")
        spare = counts[:n] - tested - validated
        size = min(spare.diagonal().min(), n * spare.min())  # of a class in training: the most that every r allows

        inside, unseen = everything[everything.y < n], everything[everything.y >= n]
        unseen = unseen[_ranks(unseen, "unseen") < counts[n:].min()]
        most = np.where(inside.y == inside.env, size, -(-size // n))
        rank = _ranks(inside, "pacs")
        used = rank < tested + validated + CHOICE * most
        inside, rank = inside[used].alone(), rank[used]
        pool = inside[rank >= tested + validated]
        train = pool[_ranks(pool, "train", self.settings.seed) < _training_counts(size, self.r)[pool.y, pool.env]]
        return Splits(
            variant=f"{sized_name('PACS', inside, SIDE)} ({len(everything.originals):,} images)",
            origin=fingerprint(inside.originals.fingerprint, inside.y, inside.env),
            classes=CLASSES,
            envs=STYLES,
            favours=tuple(range(n)),
            train=train,
            val=inside[(tested <= rank) & (rank < tested + validated)],
            test=inside[rank < tested],
            own_ood={"unseen-classes": replace(unseen, y=np.full(len(unseen), UNKNOWN)).alone},
        )


def _read(folder: Path) -> Selection:
    """One image of each group of duplicates. The unseen classes are numbered after the others."""
    paths, labels = [], []
    for y, name in enumerate(CLASSES + UNSEEN):
        for env, style in enumerate(STYLES):
            if (folder / style / name).is_dir():
                found = images_in(folder / style / name)
                paths += found
                labels += [(y, env)] * len(found)
    everything = Selection.of(from_files(paths, compared=True), *np.transpose(labels))
    return everything[find_duplicates([everything.originals])[1] == everything.rows]


def _ranks(chosen: Selection, *purpose: object) -> np.ndarray:
    return ranks(group_numbers(chosen.y, chosen.env), *purpose)


def _training_counts(size: int, r: float) -> np.ndarray:
    """`classes x styles`. Odd images go to the styles after a class's own, so the styles are equally large too.

    >>> _training_counts(20, 0.8)[:2].tolist()
    [[16, 2, 1, 1], [1, 16, 2, 1]]
    """
    own, others = max(round(r * size), -(-size // len(STYLES))), len(STYLES) - 1
    each, odd = divmod(size - own, others)
    first = [own, *(each + (style < odd) for style in range(others))]
    return np.array([np.roll(first, y) for y in range(len(CLASSES))])
