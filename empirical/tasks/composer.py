"""Waterbirds at any r, composed from CUB's photos and masks and from Places backgrounds."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from empirical.data.downloads import CUB, CUB_MASKS, PLACES
from empirical.data.originals import Originals, from_files
from empirical.data.reading import images_in
from empirical.data.sampling import VALIDATION_SHARE, alternate, generator, pick
from empirical.tasks.splits import Selection
from theory.support.delimited import read_text
from theory.support.errors import InputError

HABITATS = (PLACES.marks[:2], PLACES.marks[2:])  # the categories of land, and of water
TRAIN, VAL, TEST, OOD = range(4)
SHARES = (0.45, 0.06, 0.29, 0.2)  # of each habitat's backgrounds; with all of Places365, none is used twice
WATERBIRD = re.compile(
    r"\b(albatross|auklet|cormorant|frigatebird|fulmar|gadwall|grebe|guillemot|gull|jaeger|kittiwake|mallard"
    r"|merganser|pacific loon|pelican|puffin|tern)\b"
)


def is_waterbird(species: str) -> bool:
    """Whole words count, so that "Western" is no tern.

    >>> is_waterbird("146.Forsters_Tern"), is_waterbird("088.Western_Meadowlark")
    (True, False)
    """
    return bool(WATERBIRD.search(species.lower().replace("_", " ")))


def compose(data_dir: str, r: float, seed: int) -> tuple[Selection, Selection, Selection, Callable[[], Selection]]:
    """Training, validation and test images, and the backgrounds that none of them shows.

    Each training bird is composed in both habitats, so that r and the seed only choose among the same images.
    """
    cub, masks = CUB.locate(data_dir), CUB_MASKS.locate(data_dir)
    names, in_train = _read_cub(cub)
    y = np.array([is_waterbird(name.partition("/")[0]) for name in names], np.int64)
    split = np.where(in_train, np.where(pick(2 * y + in_train, VALIDATION_SHARE, "cub"), VAL, TRAIN), TEST)
    trained, others = np.flatnonzero(split == TRAIN), np.flatnonzero(split != TRAIN)
    bird = np.concatenate([trained, trained, others])
    env = np.concatenate([np.repeat([0, 1], len(trained)), alternate((2 * split + y)[others], "habitat")])

    pools = [_share_out(paths) for paths in _places(data_dir)]
    background = np.empty(len(bird), object)
    for habitat, pool in enumerate(pools):
        for code in TRAIN, VAL, TEST:
            rows = (env == habitat) & (split[bird] == code)
            background[rows] = np.resize(pool[code], rows.sum())

    photos = from_files([f"{cub}/images/{name}" for name in names], upright=False)  # as their masks lie
    cutouts = from_files([f"{masks}/{name.rpartition('.')[0]}.png" for name in names])
    everything = Selection(_composites(photos, cutouts, bird, background), np.arange(len(bird)), y[bird], env, bird)
    habitat_shown = np.where(pick(y[trained], r, "habitat", seed), y[trained], 1 - y[trained])
    return (
        everything[np.arange(len(trained)) + len(trained) * habitat_shown],
        everything[split[bird] == VAL],
        everything[split[bird] == TEST],
        lambda: _backgrounds([sorted(pool[OOD]) for pool in pools]),
    )


def unused_places(data_dir: str, used: list[str]) -> Selection:
    """The land and water images other than `used`, which are named from Places' top folder."""
    top = PLACES.locate(data_dir)
    taken = {top / name.lstrip("/") for name in used}
    unused = [[path for path in paths if Path(path) not in taken] for paths in _places(data_dir)]
    if not any(unused):
        raise InputError(f"Waterbirds uses every image in {top} as a background. Add the rest of its categories.")
    return _backgrounds(unused)


def _backgrounds(paths: list[list[str]]) -> Selection:
    land, water = paths
    return Selection.of(from_files(land + water), env=np.repeat([0, 1], [len(land), len(water)]))


def _places(data_dir: str) -> list[list[str]]:
    top = PLACES.locate(data_dir)
    return [[path for category in habitat for path in images_in(top / category)] for habitat in HABITATS]


def _share_out(paths: list[str]) -> list[np.ndarray]:
    shuffled = np.array(paths, object)[generator("backgrounds").permutation(len(paths))]
    pools = np.split(shuffled, np.rint(np.cumsum(SHARES[:-1]) * len(paths)).astype(int))
    if not all(map(len, pools)):
        raise InputError(
            f"{len(paths)} backgrounds are too few to give each split its own. Add more beside {paths[0]}."
        )
    return pools


def _read_cub(folder: Path) -> tuple[list[str], np.ndarray]:
    def read(name: str) -> dict[str, str]:
        return dict(line.split(maxsplit=1) for line in map(str.strip, read_text(folder / name).splitlines()) if line)

    try:
        names, flags = read("images.txt"), read("train_test_split.txt")
        return list(names.values()), np.array([{"0": False, "1": True}[flags[key]] for key in names], bool)
    except (KeyError, ValueError) as error:
        raise InputError(f"images.txt or train_test_split.txt in {folder} is damaged. Fetch CUB again.") from error


def _composites(photos: Originals, masks: Originals, bird: np.ndarray, background: np.ndarray) -> Originals:
    scenes = from_files(background.tolist())

    def paste(row: int) -> Image.Image:
        layers: Any = photos.open(bird[row]), masks.open(bird[row]), scenes.open(row)
        photo, mask, scene = layers
        scene = ImageOps.fit(scene, photo.size, Image.Resampling.LANCZOS)
        return Image.composite(photo, scene, mask.convert("L").resize(photo.size))

    return Originals(
        kind="composites",
        ids=np.column_stack([photos.ids[bird], masks.ids[bird], scenes.ids]),
        sizes=masks.sizes[bird],
        read=paste,
        name=lambda row: f"{photos.name(bird[row])} (with its mask, on {scenes.name(row)})",
    )
