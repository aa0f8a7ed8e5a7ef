"""The names of splits, what `--splits` says of them, and dealing out those that the data lacks."""

import math
import re
from contextlib import suppress
from functools import lru_cache, partial

import numpy as np

from empirical.data.sampling import pick
from empirical.settings import Settings
from empirical.tasks.splits import Selection
from theory.support.errors import InputError, choose

SPLITS, OOD_SPLITS, SKIP = ("train", "val", "test"), ("spurious", "nonspurious"), "skip"
SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
TEST_SHARE = 0.2  # of the sources whose split is not given


@lru_cache(maxsize=256)
def spelt(split: str) -> str:
    split = re.sub(r"[\s_-]", "", str(split).lower())
    return SPELLINGS.get(split, split)


def pairs(option: str, typed: tuple[str, ...], example: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in typed:
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value or name.casefold() in found:
            raise InputError(f"{option} takes pairs such as {example}, each name once, not {text!r}.")
        found[name.casefold()] = value
    return found


def own_split_names(settings: Settings) -> dict[str, str]:
    """The split that each of the data's own names stands for."""
    typed, known = pairs("--splits", settings.splits, "0=train"), (*SPLITS, *OOD_SPLITS, SKIP)
    return {name: choose("split in --splits", spelt(to), known) for name, to in typed.items() if _share(to) is None}


def asked_shares(settings: Settings) -> dict[str, float]:
    """Of the sources, for each split; empty if none are given."""
    typed = pairs("--splits", settings.splits, "0=train")
    shares = {spelt(name): share for name, text in typed.items() if (share := _share(text)) is not None}
    is_whole = math.isclose(sum(shares.values()), 1, abs_tol=0.011) and min(shares.values()) >= 0
    if shares and not (is_whole and shares.get("test") and set(shares) <= set(SPLITS)):
        raise InputError(
            "The shares in --splits must include test and add up to 1, as in train=0.4,val=0.2,test=0.4. "
            "To translate a table's names, put its own first: 0=train."
        )
    return shares


def _share(text: str) -> float | None:
    with suppress(ValueError):
        return float(text)
    return None


def deal(everything: Selection, split_of: np.ndarray, shares: dict[str, float], as_listed: bool) -> None:
    """Fill in the splits that are "", source by source.

    With `shares`, the splits that the data lacks are made too. An audit takes them from the test images, which alone
    the network is known not to have seen; training takes them from the training images.
    """
    among, pool = list(SPLITS), everything[split_of == ""]
    if shares and not pool:
        giver = "test" if as_listed else "train"
        among = [split for split in SPLITS if split == giver or split not in split_of]
        pool = everything[split_of == giver]
    shares = shares or {"train": 1 - TEST_SHARE, "test": TEST_SHARE}  # validation is then held out by the seed
    left = {split: shares[split] for split in among if shares.get(split)}
    while left and pool:
        total = sum(left.values())
        split, share = left.popitem()
        taken = pool.by_source(partial(_picked, share / total, split))
        split_of[pool.rows[taken]], pool = split, pool[~taken]


def _picked(share: float, split: str, groups: np.ndarray) -> np.ndarray:
    return pick(groups, share, split)
