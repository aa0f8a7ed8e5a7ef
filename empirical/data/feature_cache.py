"""A backbone's features on disk. Each image is embedded once, whatever set, r, seed or run it turns up in."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.lib.format import open_memmap

from empirical.data import cache
from empirical.data.decoding import decode, sample_digest
from empirical.data.image_sets import Images, Rows
from empirical.fingerprint import fingerprint
from empirical.progress import progress
from theory.support.files import atomic

CHUNK = 512  # images between saves: what a kill can lose, and all that is held in memory

Embed = Callable[[Images], np.ndarray]


@dataclass(frozen=True, eq=False)
class Embedded(Images):
    """Images that give their features in place of their pixels, `n x 1 x 1 x features`. Their fingerprint stays."""

    features: np.ndarray  # of all the originals

    def pixels(self) -> Rows:
        return Rows(self.features, self.rows)


def embedded(images: Images, backbone: str, width: int, embed: Embed) -> Embedded:
    features = of_all_originals(images, backbone, np.zeros(width, np.float32), embed)
    return Embedded(images.originals, images.rows, images.resizer, features[:, None, None])


def of_all_originals(images: Images, backbone: str, like: np.ndarray, embed: Embed) -> np.ndarray:
    """What `embed` gives for each original, since another r or seed draws others.

    `backbone` is a fingerprint of `embed`, and `like` has the shape and type of what it gives for one image.
    """
    family = fingerprint(backbone, images.originals.kind, images.resizer.key)
    if images.resizer.is_transform:  # what it does on these very images counts too
        family = fingerprint(family, sample_digest(images.originals, np.arange(len(images.originals)), images.resizer))
    entry = cache.entry(f"features-{family}-{images.originals.fingerprint}")
    with FileLock(entry / "lock"):
        store = _Store.open(entry) or _Store.create(entry, images.originals.ids, like)
        if not store.done[images.rows].all():
            for other in entry.parent.glob(f"features-{family}-*"):  # of a folder before images were added to it, say
                store.take_from(_Store.open(other))
            _fill(store, images, embed)
    if not store.done[images.rows].all():
        images.pixels()  # refuses the broken files
    return store.features


@dataclass(frozen=True)
class _Store:
    ids: np.ndarray  # one item of bytes for each original
    features: np.memmap
    done: np.memmap

    @classmethod
    def open(cls, entry: Path) -> "_Store | None":
        try:
            ids, features, done = (
                np.load(entry / f"{name}.npy", mmap_mode="r+") for name in ("ids", "features", "done")
            )
        except (OSError, ValueError, EOFError):  # a damaged entry is made again
            return None
        return cls(ids, features, done)

    @classmethod
    def create(cls, entry: Path, ids: np.ndarray, like: np.ndarray) -> "_Store":
        rows = np.ascontiguousarray(ids).reshape(len(ids), -1)
        ids = rows.view(f"V{rows[0].nbytes}").ravel()
        done = open_memmap(entry / "done.npy", "w+", bool, (len(ids),))
        features = open_memmap(entry / "features.npy", "w+", like.dtype, (len(ids), *like.shape))
        with atomic(entry / "ids.npy") as partial:
            np.save(partial, ids)
        return cls(ids, features, done)

    def take_from(self, other: "_Store | None") -> None:
        if other is None or other.ids.dtype != self.ids.dtype:
            return
        wanted, known = np.flatnonzero(~self.done), np.flatnonzero(other.done)
        _, here, there = np.intersect1d(self.ids[wanted], other.ids[known], return_indices=True)
        for mine, theirs in zip(_chunks(wanted[here]), _chunks(known[there]), strict=True):
            self.put(mine, other.features[theirs])

    def put(self, rows: np.ndarray, features: np.ndarray) -> None:
        self.features[rows] = features
        self.features.flush()  # before it counts as done
        self.done[rows] = True


def _fill(store: _Store, images: Images, embed: Embed) -> None:
    missing = ~store.done
    if missing.any() and not images.originals.draw:
        missing &= ~decode(images.originals, images.resizer)[1]
    with progress("Embedding images", int(missing.sum())) as advance:
        for rows in _chunks(np.flatnonzero(missing)):
            store.put(rows, embed(replace(images, rows=rows)))
            advance(len(rows))


def _chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + CHUNK] for start in range(0, len(rows), CHUNK))
