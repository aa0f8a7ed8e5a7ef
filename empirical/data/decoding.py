"""From originals to pixels: each is decoded once, and a set is a choice of rows from the result."""

import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from empirical.data.cache import cached, folder, in_parallel
from empirical.data.depth import Depth, Picture
from empirical.data.originals import Originals
from empirical.data.preprocessing import Preprocessing, Resizer, resizer
from empirical.data.reading import IRREGULAR, BrokenImage, printable, read_stored
from empirical.data.sampling import sample
from empirical.fingerprint import fingerprint
from empirical.progress import progress
from theory.support.errors import InputError, listing

SAMPLED = 6  # images on which a transform is tried before its cached results are used


def decode(originals: Originals, resizer: Resizer) -> tuple[np.ndarray, np.ndarray]:
    """All the originals, resized, from the cache; and which of them are broken."""
    n, key = len(originals), fingerprint(originals.fingerprint, resizer.key)
    if resizer.is_transform:
        key = fingerprint(key, sample_digest(originals, np.arange(n), resizer))
    image_bytes = math.prod(resizer.shape) * resizer.dtype.itemsize
    size = n * image_bytes

    def store(path: Path, offset: int, row: int) -> bool:
        """Returns whether the image is broken."""
        try:
            pixels = _resize(originals.open(row), resizer, originals.name(row))
        except BrokenImage:
            return True
        _write_at(path, offset + row * image_bytes, pixels)
        return False

    def write(path: Path) -> None:
        if size > shutil.disk_usage(path.parent).free:
            raise InputError(f"Decoding needs {size / 1e9:.1f} GB in {folder()}. Make room, or set SPOOD_CACHE.")
        offset = np.lib.format.open_memmap(path, "w+", np.uint8, (size + n,)).offset
        with progress("Decoding images", n) as advance:
            _write_at(path, offset + size, np.array(in_parallel(partial(store, path, offset), n, advance)))

    entry = cached(f"pixels-{key}", write)  # the pixels, then a flag for each image
    assert isinstance(entry, np.memmap) and entry.filename
    for row in np.flatnonzero(entry[size:]).tolist():  # it may have failed only for want of memory
        if not store(Path(entry.filename), entry.offset, row):
            _write_at(Path(entry.filename), entry.offset + size + row, np.array([False]))
    return entry[:size].view(resizer.dtype).reshape(n, *resizer.shape), entry[size:].view(bool)


def sample_digest(originals: Originals, rows: np.ndarray, resizer: Resizer) -> str:
    """Of what a transform makes of some of the rows: the widest, tallest, smallest and largest, and a few more."""
    rows = rows[originals.sizes[rows].all(axis=1)]
    height, width = originals.sizes[rows].T
    extremes = [
        find(measure) for measure in (width / height, width * height) for find in (np.argmin, np.argmax) if len(rows)
    ]
    results = []
    for row in rows[sorted({*extremes, *sample(len(rows), SAMPLED, "transform").tolist()})]:
        with suppress(BrokenImage):
            results.append(resizer.apply(originals.open(row)))
    return fingerprint(results)


def _write_at(path: Path, offset: int, values: np.ndarray) -> None:
    with path.open("rb+") as file:  # not through a memory map, whose pages would all count as in use
        file.seek(offset)
        file.write(np.ascontiguousarray(values).data)


def decode_batches(
    paths: Sequence[Path], preprocessing: Preprocessing, batch_size: int = 256, unread: dict[Path, str] | None = None
) -> Iterator[np.ndarray]:
    """Files as `Images.pixels()` would give them, a batch at a time and without the cache.

    Those that cannot be used are left out, and entered in `unread` with the reason. Without it, they are refused.
    """
    resize = resizer(preprocessing, _first_size(paths, preprocessing.depth))
    reasons = {} if unread is None else unread

    def fill(batch: np.ndarray, part: Sequence[Path], row: int) -> bool:
        try:
            batch[row] = _resize(_read_new(part[row], preprocessing.depth), resize, "it")
        except (InputError, OSError) as error:
            reasons[part[row]] = (getattr(error, "strerror", None) or str(error)).rstrip(".")
            return False
        return True

    for start in range(0, len(paths), batch_size):
        part = paths[start : start + batch_size]
        batch = np.empty((len(part), *resize.shape), resize.dtype)
        if any(read := in_parallel(partial(fill, batch, part), len(part))):
            yield batch if all(read) else batch[read]
    if reasons and unread is None:
        raise refusal([f"{printable(path)} ({reasons[path]})" for path in sorted(reasons)])


def _first_size(paths: Sequence[Path], depth: Depth) -> tuple[int, ...]:
    for path in paths:
        with suppress(InputError, OSError):
            return np.asarray(_read_new(path, depth)).shape[:2]
    return 0, 0


def _read_new(path: Path, depth: Depth) -> Picture:
    if not path.is_file():
        raise BrokenImage(IRREGULAR)
    return depth.render_new(read_stored(path))


def _resize(image: Picture, resizer: Resizer, name: str) -> np.ndarray:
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
    return InputError(f"Cannot decode {len(broken)} image(s): {listing(broken, 50)}. Replace them{other_way}.")
