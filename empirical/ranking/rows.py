"""The leaderboard's tasks: samples of the built-in data sets, small enough for a CPU to embed.

Each has one pool of images, the same for every seed. A seed decides which of them are held out for validation.
"""

import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from empirical.data.downloads import PLACES, WATERBIRDS, Download
from empirical.data.groups import group_numbers
from empirical.data.image_sets import UNKNOWN
from empirical.data.preprocessing import Preprocessing
from empirical.data.sampling import pick, ranks
from empirical.fingerprint import fingerprint
from empirical.ranking.pasting import pasted
from empirical.tasks.base import Task
from empirical.tasks.composer import unused_places
from empirical.tasks.loading import find_task
from empirical.tasks.ood import read_folder
from empirical.tasks.splits import Selection, Splits, sized_name
from empirical.tasks.waterbirds import OFFICIAL_R, PHOTO_SIDE, read_birds
from theory.support.errors import InputError

POOL, TESTED, LARGEST_OOD = 1500, 1000, 1000  # images at most: for training and validation; ID test; each OOD set
LEAST_GROUP = 0.2  # of the largest test group: a smaller one is left out, as its few images would decide every figure
OFF_CENTRE = "off-centre"

HABITATS = ("land", "water")
UNSEEN_FAMILIES = re.compile("Woodpecker|Flicker|Hummingbird|Violetear|Kingfisher|Grebe|Pelican|Cormorant")
UNSEEN_BIRDS = 200  # of each class in each habitat
CANVASES = (0.22, 0.14)  # shares of the backgrounds on which the pool, and the test and OOD images, are pasted


class Row(Task):
    """A sample of the built-in task `base`. `backgrounds` is a folder that stands in for Places365."""

    base: str
    spurious: str  # the name of its spurious OOD set
    nonspurious: tuple[str, ...] = ()  # its own sets, if it does not take those that are asked for
    standard_ood: tuple[str, ...] = ("textures",)  # the paper's others have 32 pixels, and their blur gives them away
    preprocessing = Preprocessing(resize=(224, 224))  # a crop would cut off an object at the edge

    def __init__(self, backgrounds: Path | None = None) -> None:
        self.backgrounds = backgrounds

    def own_ood(self) -> dict[str, str]:
        return {self.spurious: "spurious"} | dict.fromkeys(self.nonspurious, "nonspurious")

    def downloads(self, ood: list[str]) -> list[Download]:
        return find_task(self.settings).downloads([])

    def whole(self) -> Splits:
        """What it is sampled from."""
        return find_task(replace(self.settings, seed=0, r=self.r)).load(as_listed=False)

    def pooled(self) -> Splits:
        """The sample, whose `train` is the pool."""
        whole = self.whole()
        assert whole.train
        pool = whole.train[pick(_groups(whole.train), min(1, POOL / len(whole.train)), "pool")].alone()
        test = _balanced(whole.test).alone()
        return replace(whole, train=pool, test=test, swaps={}, as_in_paper=False, largest_ood=LARGEST_OOD)

    def load(self, as_listed: bool) -> Splits:
        assert self._pooled.train
        train, val = self._pooled.train.hold_out(self.settings.seed)
        return replace(self._pooled, train=train, val=val)

    @cached_property
    def _pooled(self) -> Splits:
        return self.pooled()


class ColouredDigits(Row):
    base, spurious, nonspurious = "colormnist", "unseen-digits", ("unseen-colours", "photos", "noise")
    default_r, standard_ood = 0.49, ()
    preprocessing = Preprocessing(resize=(112, 112))  # large enough for a map of 7 x 7 cells

    def whole(self) -> Splits:
        whole = super().whole()
        return replace(whole, own_ood=whole.own_ood | {self.spurious: lambda: whole.swaps["spurious"]})  # every colour


class Styles(Row):
    base, spurious, default_r = "pacs", "unseen-classes", 0.9


class Lesions(Row):
    base, spurious = "ham10000", "other-diagnoses"


class UnseenFamilies(Row):
    """Three families of each class are left out of the ID images, here and in the other rows of Waterbirds."""

    base, spurious, default_r = "waterbirds", "unseen-families", OFFICIAL_R

    def downloads(self, ood: list[str]) -> list[Download]:
        return [WATERBIRDS]

    def whole(self) -> Splits:
        birds, split, _ = read_birds(WATERBIRDS.locate(self.settings.data_dir))
        species = (Path(birds.originals.name(row)).parent.name for row in birds.rows)
        is_unseen = np.array([bool(UNSEEN_FAMILIES.search(name)) for name in species])
        seen, unseen = birds[~is_unseen & (split < 2)], birds[is_unseen]
        share = np.where(seen.y == seen.env, self.r, 1 - self.r)
        unseen = unseen[ranks(_groups(unseen), "unseen") < UNSEEN_BIRDS]
        return Splits(
            variant=f"{sized_name('Waterbirds', birds, PHOTO_SIDE)} (ready-made, {len(birds):,} birds)",
            origin=fingerprint(birds.originals.fingerprint, birds.y, birds.env, split),
            classes=("landbird", "waterbird"),
            envs=HABITATS,
            favours=(0, 1),
            train=seen[ranks(_groups(seen), "correlated") < np.rint(share * POOL / 2)],
            val=None,
            test=birds[~is_unseen & (split == 2)],
            own_ood={"unseen-families": lambda: replace(unseen, y=np.full(len(unseen), UNKNOWN))},
        )


class Backgrounds(UnseenFamilies):
    """Its detectors are also shown the test birds of `Anywhere`, which they should accept."""

    spurious = "backgrounds"

    def downloads(self, ood: list[str]) -> list[Download]:
        return [WATERBIRDS] if self.backgrounds else [WATERBIRDS, PLACES]

    def pooled(self) -> Splits:
        birds, (_, on_test, unused) = super().pooled(), self.shares
        origin = f"the folder {self.backgrounds.name}" if self.backgrounds else "Places365"
        return replace(
            birds,
            variant=f"{birds.variant}, backgrounds from {origin}",
            own_ood={self.spurious: lambda: unused},
            swaps={OFF_CENTRE: pasted(birds.test, on_test)},
        )

    @cached_property
    def shares(self) -> list[Selection]:
        """The two sets of canvases, and then the backgrounds that are OOD. No two have an image in common."""
        if self.backgrounds:
            found = read_folder(self.backgrounds, HABITATS)
        else:
            *_, used = read_birds(WATERBIRDS.locate(self.settings.data_dir))
            found = unused_places(self.settings.data_dir, used)
        found = found[(found.source == found.rows) & (found.env != UNKNOWN)]  # one of each picture's copies
        place = ranks(found.env, "canvases") / np.bincount(found.env)[found.env]
        use = np.searchsorted(np.cumsum(CANVASES), place, side="right")
        shares = [found[use == each] for each in range(len(CANVASES) + 1)]
        if any(len(set(share.env)) < len(HABITATS) for share in shares):
            where = self.backgrounds or "Places365"
            raise InputError(f"{where} must have the folders land and water, with 20 or more images in each.")
        return shares


class Anywhere(Backgrounds):
    """Every picture, OOD ones too, is shrunk and pasted on another background of its habitat."""

    def pooled(self) -> Splits:
        centred, (on_pool, on_test, unused) = super().pooled(), self.shares
        assert centred.train
        return replace(
            centred,
            train=pasted(centred.train, on_pool),
            test=centred.swaps[OFF_CENTRE],
            own_ood={self.spurious: lambda: pasted(unused, on_test)},
            swaps={},
        )


def _groups(chosen: Selection) -> np.ndarray:
    return np.unique(group_numbers(chosen.y, chosen.env), return_inverse=True)[1]


def _balanced(test: Selection) -> Selection:
    """As many images of each group as an equal share allows."""
    group = _groups(test)
    sizes = np.minimum(np.bincount(group), TESTED // (group.max() + 1))
    return test[(ranks(group, "tested") < sizes[group]) & (sizes[group] > LEAST_GROUP * sizes.max())]
