"""Pictures before any resizing, whether they lie in files or are drawn on demand."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path
from stat import S_ISREG
from typing import Any

import numpy as np
from PIL import Image

from empirical.data.cache import cached, in_parallel
from empirical.data.reading import read_image, read_size
from empirical.fingerprint import fingerprint
from empirical.progress import progress
from theory.support.errors import InputError, listing

FILES = "files"
LARGEST_FILE = 2**29  # bytes


@dataclass(frozen=True, kw_only=True, eq=False)
class Originals:
    kind: str  # with a picture's row of `ids`, this determines its content
    ids: np.ndarray
    sizes: np.ndarray  # height and width; zeros for a file with a broken header
    open: Callable[[int], Image.Image]
    name: Callable[[int], str]
    draw: Callable[[np.ndarray], np.ndarray] | None = None  # many rows at once, where that needs no decoding

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.kind, self.ids)


def drawn(
    kind: str, ids: np.ndarray, side: int, draw: Callable[[np.ndarray], np.ndarray], name: Callable[[Any], str]
) -> Originals:
    """Square pictures that `draw` makes from their ids."""
    return Originals(
        kind=kind,
        ids=ids,
        sizes=np.broadcast_to(side, (len(ids), 2)),
        open=lambda row: Image.fromarray(draw(ids[row : row + 1])[0]),
        name=lambda row: name(ids[row]),
        draw=lambda rows: draw(ids[rows]),
    )


def from_files(paths: Sequence[str], upright: bool = True) -> Originals:
    """Image files, identified by their content. They are read again only when one of them has been touched."""

    def inspect(row: int) -> tuple[int, int, int]:
        content = Path(paths[row]).read_bytes()
        return _digest(content), *read_size(BytesIO(content))

    def write(index: Path) -> None:
        with progress("Reading images", len(paths)) as advance:
            np.save(index, np.array(in_parallel(inspect, len(paths), advance), np.int64))

    def read(row: int) -> Image.Image:
        content = Path(paths[row]).read_bytes()
        if _digest(content) != index[row, 0]:  # its pixels would be cached under the old content's key
            raise InputError(f"{paths[row]} changed while it was in use. Start again.")
        return read_image(BytesIO(content), upright)

    index = np.array(cached(f"files-{stamp(paths)}", write))
    kind = FILES if upright else f"{FILES} as stored"
    return Originals(kind=kind, ids=index[:, 0], sizes=index[:, 1:], open=read, name=paths.__getitem__)


def from_arrays(images: Sequence[Any]) -> Originals:
    """Pictures in memory, identified by their content."""
    arrays = [np.array(image) for image in images]
    for array in arrays:
        if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,)) or not array.size:
            wanted = "Give paths alone, or uint8 arrays of height x width or height x width x 3"
            raise InputError(f"An image is an array of {array.dtype} with the shape {array.shape}. {wanted}.")
    return Originals(
        kind="arrays",
        ids=np.array([_digest(repr(array.shape).encode() + array.tobytes()) for array in arrays], np.int64),
        sizes=np.array([array.shape[:2] for array in arrays], np.int64),
        open=lambda row: Image.fromarray(arrays[row]).convert("RGB"),
        name=lambda row: f"image {row + 1}",
    )


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


def stamp(paths: Sequence[str]) -> str:
    """Changes when any of the files is written to or replaced. Refuses those that are missing."""
    digest, missing = hashlib.sha256(), []
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116 (building a Path costs more than the call)
            digest.update(b"%d %d %d %d," % (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
            digest.update(os.fsencode(path))
        except (OSError, ValueError):
            missing.append(path)
            continue
        if not S_ISREG(status.st_mode) or status.st_size > LARGEST_FILE:
            raise InputError(f"{path} is not a file of at most {LARGEST_FILE >> 20} MB. Give a single image.")
    if missing:
        raise InputError(f"Missing {len(missing)} of {len(paths)} image files: {listing(missing)}. Check the paths.")
    return digest.hexdigest()[:32]
