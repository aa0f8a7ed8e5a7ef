"""ColorMNIST: white digits on backgrounds whose colour gives the label away.

Each of a class's two own colours has probability r, and each of the other two 0.5 - r. So 0.25 is no correlation.
"""

from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from empirical.data.image_sets import UNKNOWN
from empirical.data.originals import Originals, drawn
from empirical.data.preprocessing import Preprocessing
from empirical.data.reading import read_image
from empirical.data.sampling import VALIDATION_SHARE, alternate, generator, pick, sample
from empirical.fingerprint import fingerprint
from empirical.settings import Settings
from empirical.tasks.base import Task
from empirical.tasks.mnist import SIDE, TRAINING_DIGITS, digits
from empirical.tasks.splits import Selection, Splits
from theory.support.errors import InputError, listing

# Two palettes; in each, the first class's colour comes first.
ENVS = {"red": (255, 0, 0), "green": (0, 255, 0), "purple": (128, 0, 255), "pink": (255, 0, 128)}
UNSEEN = {"yellow": (255, 255, 0), "cyan": (0, 255, 255), "grey": (128, 128, 128), "black": (0, 0, 0)}
COLOURS = ENVS | UNSEEN
PAPER_ID, PAPER_OOD = (0, 1), (5, 6, 7, 8, 9)
NONSPURIOUS_SIZE, SWAPPED_OOD_DIGITS, RELEASED_OOD_SIDE = 2000, 500, 32


class ColorMNIST(Task):
    options = ("r", "id_digits", "ood_digits")
    default_r, r_range = 0.45, (0, 0.5)
    preprocessing = Preprocessing(resize=SIDE, mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))
    pretrained = False

    def own_ood(self) -> dict[str, str]:
        return {"unseen-digits": "spurious"} | dict.fromkeys(["unseen-colours", "photos", "noise"], "nonspurious")

    def load(self, as_listed: bool) -> Splits:
        settings, r = self.settings, self.r
        id_digits, ood_digits = _choose_digits(settings)
        released, seed = settings.protocol == "released", settings.seed

        pool = _in_every_colour(id_digits, test=False)
        held = pool.by_source(lambda group: pick(group, VALIDATION_SHARE, "validation", seed))
        train = _correlate(pool if released else pool[~held], r, 2, "train", seed)
        val = train[np.isin(train.source, pool.source[held])] if released else _correlate(pool[held], r, 2, "val", seed)
        every_colour = _in_every_colour(id_digits, test=True)

        unseen = _in_every_colour(ood_digits, test=True)
        unseen = replace(unseen, y=np.full(len(unseen), UNKNOWN))
        swapped = np.unique(unseen.source)[sample(len(unseen) // len(ENVS), SWAPPED_OOD_DIGITS, "swaps")]
        own_size = settings.input_size in (None, SIDE) and settings.resize is None and settings.transform is None
        return Splits(
            variant=f"ColorMNIST (digits {listing(id_digits, 10)})",
            as_in_paper=(id_digits, ood_digits) == (PAPER_ID, PAPER_OOD),
            origin=fingerprint("colormnist", id_digits),
            public=True,
            classes=tuple(map(str, id_digits)),
            envs=tuple(ENVS),
            favours=(0, 1, 0, 1) if len(id_digits) == 2 else (UNKNOWN,) * len(ENVS),
            train=train[generator("order", seed).permutation(len(train))],
            val=val,
            test=_correlate(every_colour, r, 1, "test") if released else every_colour,
            swaps={"id": every_colour, "spurious": unseen[np.isin(unseen.source, swapped)]},
            own_ood={
                "unseen-digits": lambda: _on_red_or_green(ood_digits),
                "unseen-colours": lambda: _on_unseen_colours(ood_digits),
                "photos": _photos,
                "noise": _noise,
            },
            ood_resize=dict.fromkeys(["spurious", "nonspurious"], RELEASED_OOD_SIDE) if released and own_size else {},
        )


def _choose_digits(settings: Settings) -> tuple[tuple[int, ...], tuple[int, ...]]:
    inside = PAPER_ID if settings.id_digits is None else settings.id_digits
    outside = tuple(d for d in PAPER_OOD if d not in inside) if settings.ood_digits is None else settings.ood_digits
    for option, chosen, least in ("--id-digits", inside, 2), ("--ood-digits", outside, 1):
        if len(chosen) < least or len(set(chosen)) < len(chosen) or not set(chosen) <= set(range(10)):
            raise InputError(f"{option} takes {least} or more different digits from 0 to 9, not {list(chosen)}.")
    if both := set(inside) & set(outside):
        raise InputError(f"A digit cannot be both ID and OOD: {listing(sorted(both))}.")
    return inside, tuple(sorted(outside))


@cache
def _in_every_colour(classes: tuple[int, ...], test: bool) -> Selection:
    """Each digit of these classes four times in a row, once in each environment."""
    digit = np.repeat(_find(classes, test), len(ENVS))
    env = np.arange(len(digit)) % len(ENVS)
    y = np.argmax(digits().labels[digit, None] == classes, axis=1)
    return _selection(digit, env, y, env)


def _correlate(every_colour: Selection, r: float, palettes: int, *purpose: object) -> Selection:
    """Keep each digit once per palette: in its class's colour for a share 2r of each class, else in the other."""
    y = every_colour.y[:: len(ENVS)]
    env = [2 * palette + np.where(pick(y, 2 * r, *purpose, palette), y, y + 1) % 2 for palette in range(palettes)]
    return every_colour[(len(ENVS) * np.arange(len(y)) + env).T.ravel()]


@cache
def _on_red_or_green(classes: tuple[int, ...]) -> Selection:
    digit = _find(classes, test=True)
    env = alternate(2 * digits().labels[digit] + _in_dev()[digit], "unseen digits").astype(np.int64)
    return _selection(digit, env, np.full(len(digit), UNKNOWN), env)


@cache
def _on_unseen_colours(classes: tuple[int, ...]) -> Selection:
    digit = _find(classes, test=True)
    digit = digit[sample(len(digit), NONSPURIOUS_SIZE, "unseen colours")]
    unknown = np.full(len(digit), UNKNOWN)
    return _selection(digit, len(ENVS) + np.arange(len(digit)) % len(UNSEEN), unknown, unknown)


def _find(classes: tuple[int, ...], test: bool) -> np.ndarray:
    found = np.flatnonzero(np.isin(digits().labels, classes))
    return found[(found >= TRAINING_DIGITS) == test]


@cache
def _in_dev() -> np.ndarray:
    """One split of all digits, so that a digit lies in the same half in every set that shows it."""
    labels = digits().labels
    return alternate(labels + 10 * (np.arange(len(labels)) >= TRAINING_DIGITS), "half")


def _selection(digit: np.ndarray, colour: np.ndarray, y: np.ndarray, env: np.ndarray) -> Selection:
    return Selection(_coloured(digit, colour), np.arange(len(digit)), y, env, digit, _in_dev()[digit])


def _coloured(digit: np.ndarray, colour: np.ndarray) -> Originals:
    def draw(ids: np.ndarray) -> np.ndarray:
        codes = digits().bits[ids[:, 0]] + 256 * ids[:, 1:]
        return _eight_pixels().take(codes, axis=0).reshape(-1, SIDE, SIDE, 3)

    ids, names = np.stack([digit, colour], axis=1), list(COLOURS)
    return drawn(fingerprint("mnist", COLOURS), ids, SIDE, draw, lambda id: f"MNIST {id[0]} on {names[id[1]]}")


@cache
def _eight_pixels() -> np.ndarray:
    """The eight pixels that each byte of a packed digit stands for, on each background in turn."""
    ink = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)[:, :, None]
    return np.concatenate([np.where(ink, 255, colour) for colour in COLOURS.values()]).astype(np.uint8)


@cache
def _photos() -> Selection:
    """Crops of scikit-learn's two sample photos at quarter size, read without its slow import."""
    package = find_spec("sklearn")
    assert package and package.origin
    folder = Path(package.origin).parent / "datasets" / "images"

    @cache
    def windows() -> np.ndarray:
        photos = np.stack([np.asarray(read_image(folder / name).reduce(4)) for name in ("china.jpg", "flower.jpg")])
        return np.moveaxis(np.lib.stride_tricks.sliding_window_view(photos, (SIDE, SIDE), axis=(1, 2)), 3, -1)

    shape = (2, 107 - SIDE + 1, 160 - SIDE + 1)  # photo, top, left
    places = sample(int(np.prod(shape)), NONSPURIOUS_SIZE, "photos")

    def draw(ids: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(windows()[np.unravel_index(ids, shape)])

    return Selection.of(drawn("photos", places, SIDE, draw, "photo crop {}".format))


@cache
def _noise() -> Selection:
    @cache
    def noise() -> np.ndarray:
        values = generator("noise").normal(127.5, 63.75, (NONSPURIOUS_SIZE, SIDE, SIDE, 3))
        return values.round().clip(0, 255).astype(np.uint8)

    return Selection.of(drawn("noise", np.arange(NONSPURIOUS_SIZE), SIDE, lambda ids: noise()[ids], "noise {}".format))
