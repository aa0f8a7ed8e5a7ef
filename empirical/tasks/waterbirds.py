"""Waterbirds: landbirds and waterbirds pasted onto land and water.

r is the share of each class's training images that show its own habitat. The test set has both habitats equally.
"""

from functools import partial
from pathlib import Path

import numpy as np

from empirical.data.downloads import CUB, CUB_MASKS, PAPER_NONSPURIOUS, PLACES, WATERBIRDS, Download
from empirical.data.groups import count_groups
from empirical.data.originals import from_files
from empirical.data.preprocessing import Augmentation, Preprocessing
from empirical.data.sampling import generator
from empirical.fingerprint import fingerprint
from empirical.tasks.base import Task
from empirical.tasks.composer import compose, unused_places
from empirical.tasks.splits import Selection, Splits, sized_name
from theory.support.delimited import read_table
from theory.support.errors import InputError, choose

OFFICIAL_R = 0.95
VARIANTS = {"ready-made": [WATERBIRDS], "composed": [CUB, CUB_MASKS, PLACES]}
BIRDS, PHOTO_SIDE = 11_788, 500  # CUB's photos, and the longer side of most


class Waterbirds(Task):
    options = ("r", "variant")
    default_r, r_range = OFFICIAL_R, (0.5, 1)
    standard_ood = PAPER_NONSPURIOUS
    preprocessing = Preprocessing(resize=(256, 256), crop=224, augmentation=Augmentation())
    augmented = True

    def own_ood(self) -> dict[str, str]:
        return {"places": "spurious"}

    def downloads(self, ood: list[str]) -> list[Download]:
        needed = VARIANTS[self._variant()]
        return [*needed, PLACES] if "places" in ood and PLACES not in needed else needed

    def _variant(self) -> str:
        """The one asked for, else the first that is on disk."""
        there = (name for name, needed in VARIANTS.items() if all(each.find(self.settings.data_dir) for each in needed))
        return choose("variant", self.settings.variant or next(there, "ready-made"), VARIANTS)

    def load(self, as_listed: bool) -> Splits:
        settings, r, variant = self.settings, self.r, self._variant()
        if variant == "composed":
            train, val, test, backgrounds = compose(settings.data_dir, r, settings.seed)
            birds, detail = len(train) + len(val) + len(test), f"{PLACES.locate(settings.data_dir).name} backgrounds, "
            origin = test.originals.fingerprint
        else:
            everything, split, used = read_birds(WATERBIRDS.locate(settings.data_dir))
            train, val, test = (everything[split == code] for code in range(3))
            if r != OFFICIAL_R:
                train, val = _resample(everything[split < 2], r, settings.seed).hold_out(settings.seed)
            birds, detail = len(everything), ""
            backgrounds = partial(unused_places, settings.data_dir, used)
            origin = fingerprint(test.originals.fingerprint, everything.y, everything.env, split)

        name = sized_name("Waterbirds", test, PHOTO_SIDE)
        whole = variant == "composed" or r == OFFICIAL_R
        return Splits(
            variant=f"{name} ({variant}, {detail}{birds:,} birds)",
            as_in_paper=whole and (birds, name) == (BIRDS, "Waterbirds"),
            origin=origin,
            classes=("landbird", "waterbird"),
            envs=("land", "water"),
            favours=(0, 1),
            train=train,
            val=val,
            test=test,
            own_ood={"places": backgrounds},
        )


def read_birds(folder: Path) -> tuple[Selection, np.ndarray, list[str]]:
    """All the images, the split of each, and the backgrounds that they use."""
    table = read_table(folder / "metadata.csv", ("img_filename", "y", "split", "place", "place_filename"))

    def codes(column: str, allowed: tuple[str, ...]) -> np.ndarray:
        cells = table.column(column)
        for line, cell in zip(table.lines, cells, strict=True):
            if cell not in allowed:
                raise InputError(f"{table.path}, line {line}: {column} is {cell!r}, not {' or '.join(allowed)}.")
        return np.array(cells, np.int64)

    y, env, split = codes("y", ("0", "1")), codes("place", ("0", "1")), codes("split", ("0", "1", "2"))
    if len(np.unique(split)) < 3:
        raise InputError(f"{table.path} must have rows for each of the splits 0, 1 and 2. Fetch it again.")
    originals = from_files([f"{folder}/{name}" for name in table.column("img_filename")])
    return Selection.of(originals, y, env), split, table.column("place_filename")


def _resample(pool: Selection, r: float, seed: int) -> Selection:
    """As many birds of each class as every r allows, so that r does not change the size of the training set."""
    counts = count_groups(pool.y, pool.env, 2, 2)
    order = generator("resample", seed).permutation(len(pool))
    chosen = []
    for y in range(2):
        size = min(counts[y, y], 2 * counts[y, 1 - y])
        if not size:
            raise InputError(f"Resampling needs both classes on both backgrounds. Use r = {OFFICIAL_R}.")
        for env, count in (y, round(r * size)), (1 - y, size - round(r * size)):
            chosen.append(order[(pool.y[order] == y) & (pool.env[order] == env)][:count])
    return pool[np.sort(np.concatenate(chosen))]
