"""From originals to pixels: each is decoded once, and a set is a choice of rows from the result."""

import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from empirical.data.cache import cached, folder, in_parallel
from empirical.data.image_sets import Images, Pixels
from empirical.data.originals import Originals
from empirical.data.preprocessing import Preprocessing, Resizer, resizer
from empirical.data.reading import BrokenImage, read_image
from empirical.fingerprint import fingerprint
from empirical.progress import progress
from theory.support.errors import InputError, listing


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of a memory-mapped array, read only when indexed."""

    array: np.ndarray
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.array.shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.asarray(self.array).take(self.rows[index], axis=0)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


@dataclass(frozen=True, eq=False)
class Resized(Images):
    originals: Originals
    rows: np.ndarray
    resizer: Resizer

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.originals.kind, self.originals.ids[self.rows], self.resizer.key)

    def pixels(self) -> Pixels:
        originals, resizer = self.originals, self.resizer
        if originals.draw and resizer.dtype == np.uint8 and tuple(originals.sizes[0]) == resizer.shape[:2]:
            return _drawn(self)
        return self._rows

    def sizes(self) -> np.ndarray:
        return self.originals.sizes[self.rows]

    def names(self) -> list[str]:
        return [self.originals.name(row) for row in self.rows]

    @cached_property
    def _rows(self) -> Rows:
        array, broken = decode(self.originals, self.resizer)
        if broken[self.rows].any():
            names = describe_broken(self.originals, np.flatnonzero(broken))
            raise refusal(names, ", or leave them out with --skip-broken")
        return Rows(array, self.rows)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Resized) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)


@lru_cache(maxsize=16)
def _drawn(images: Resized) -> np.ndarray:
    """Kept for a while, since the runs of a sweep share most sets; but not for all of a long sweep."""
    assert images.originals.draw
    return images.originals.draw(images.rows)


def decode(originals: Originals, resizer: Resizer) -> tuple[np.ndarray, np.ndarray]:
    """All the originals, resized, from the cache; and which of them are broken."""
    n, key = len(originals), fingerprint(originals.fingerprint, resizer.key)
    image_bytes = math.prod(resizer.shape) * resizer.dtype.itemsize
    size, broken = n * image_bytes, np.zeros(n, bool)

    def fill(path: Path, offset: int, rows: range) -> int:
        with path.open("rb+") as file:  # not through a memory map, whose pages would all count as in use
            for row in rows:
                try:
                    pixels = _resize(originals.open(row), resizer, originals.name(row))
                except BrokenImage:
                    broken[row] = True
                else:
                    file.seek(offset + row * image_bytes)
                    file.write(np.ascontiguousarray(pixels).data)
        return len(rows)

    def write(path: Path) -> None:
        if size > shutil.disk_usage(path.parent).free:
            raise InputError(f"Decoding needs {size / 1e9:.1f} GB in {folder()}. Make room, or set SPOOD_CACHE.")
        offset = np.lib.format.open_memmap(path, "w+", np.uint8, (size + n,)).offset
        with progress("Decoding images", n) as advance:
            for done in in_parallel(partial(fill, path, offset), n):
                advance(done)
        with path.open("rb+") as file:
            file.seek(offset + size)
            file.write(broken.data)

    entry = cached(f"pixels-{key}", write)  # the pixels, then a flag for each image
    return entry[:size].view(resizer.dtype).reshape(n, *resizer.shape), entry[size:].view(bool)


def decode_batches(paths: Sequence[Path], preprocessing: Preprocessing, batch_size: int = 256) -> Iterator[np.ndarray]:
    """Files as `Images.pixels()` would give them, a batch at a time and without the cache.

    At the first broken file, the rest are checked and all the broken ones are refused together.
    """
    size = (0, 0)
    with suppress(BrokenImage, IndexError):
        size = read_image(paths[0]).size[::-1]
    resize = resizer(preprocessing, size)
    broken: list[str] = []

    def fill(batch: np.ndarray, start: int, rows: range) -> None:
        for row in rows:
            path = paths[start + row]
            try:
                batch[row] = _resize(read_image(path), resize, str(path))
            except BrokenImage as error:
                broken.append(f"{path} ({error})")

    for start in range(0, len(paths), batch_size):
        batch = np.empty((min(batch_size, len(paths) - start), *resize.shape), resize.dtype)
        list(in_parallel(partial(fill, batch, start), len(batch)))
        if not broken:
            yield batch
    if broken:
        raise refusal(sorted(broken))


def _resize(image: Image.Image, resizer: Resizer, name: str) -> np.ndarray:
    pixels = resizer.apply(image)
    if pixels.shape != resizer.shape:
        raise InputError(f"The transform must give every image one size, but gives {name} {pixels.shape[:2]}.")
    return pixels


def describe_broken(originals: Originals, rows: np.ndarray) -> list[str]:
    def describe(row: int) -> str:
        try:
            originals.open(row)
        except BrokenImage as error:
            return f"{originals.name(row)} ({error})"
        return originals.name(row)

    return [describe(row) for row in rows]


def refusal(broken: list[str], other_way: str = "") -> InputError:
    return InputError(f"Cannot decode {len(broken)} image(s): {listing(broken)}. Replace them{other_way}.")
