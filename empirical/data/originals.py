"""Pictures before any resizing, whether they lie in files or in memory, or are drawn on demand."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from io import BytesIO
from pathlib import Path
from stat import S_ISREG
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from empirical.data.cache import cached_table
from empirical.data.depth import FULL, PLAIN_GREY, SHALLOW, DeepImage, Depth, Picture
from empirical.data.reading import THUMBNAIL_SIDE, printable, read_header, read_stored
from empirical.data.vectors import VectorRow, Vectors
from empirical.fingerprint import fingerprint
from theory.support.errors import InputError, listing

FILES = "files"
LARGEST_FILE = 2**29  # bytes
THUMBNAIL_BYTES = THUMBNAIL_SIDE**2


class Packed(NamedTuple):
    """An image file's content, which lies within a larger file that never changes."""

    file: str
    start: int
    size: int
    name: str

    def read(self) -> bytes:
        with Path(self.file).open("rb") as opened:
            opened.seek(self.start)
            return opened.read(self.size)


@dataclass(frozen=True, kw_only=True, eq=False)
class Originals:
    kind: str  # with a picture's row of `ids`, this determines its content
    ids: np.ndarray
    sizes: np.ndarray  # height and width; zeros for a file with a broken header
    name: Callable[[int], str]
    read: Callable[[int], Any]  # a picture, or a `DeepImage`
    thumbnails: Callable[[], np.ndarray] | None = None  # of files: whether each decodes, then its grey levels
    render: Callable[[Any], Picture] = Depth().render
    depths: np.ndarray | None = None  # the `storage` and `peak` of each, if they come from a user
    draw: Callable[[np.ndarray], np.ndarray] | None = None  # many rows at once, where that needs no decoding
    vectors: Vectors | None = None  # if they are all that there is of each picture

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.kind, self.ids)

    def open(self, row: int) -> Picture:
        return self.render(self.read(row))

    def only(self, rows: np.ndarray) -> Self:
        """Just those rows, numbered from 0."""

        def by_new_row(function: Any) -> Any:
            return function and (lambda row: function(rows[row]))

        functions = {name: by_new_row(getattr(self, name)) for name in ("name", "read", "draw")}
        if of_all := self.thumbnails:
            functions["thumbnails"] = lambda: of_all()[rows]
        depths = None if self.depths is None else self.depths[rows]
        return replace(self, ids=self.ids[rows], sizes=self.sizes[rows], depths=depths, **functions)

    def deep(self, rows: np.ndarray) -> np.ndarray:
        """The `storage` and `peak` of those rows that have more than 8 bits."""
        depths = np.zeros((0, 2), np.int64) if self.depths is None else self.depths[rows]
        return depths[depths[:, 0] != SHALLOW]

    def at_depth(self, depth: Depth, white: int, rows: np.ndarray) -> Self:
        """As a task of that depth sees them. Where that changes none of `rows`, the fingerprint stays too."""
        storage = self.deep(rows)[:, 0]
        if not depth.deep_channels and (not len(storage) or (white == FULL and (storage == PLAIN_GREY).all())):
            return self
        kind = fingerprint(self.kind, white, depth.deep_channels and (depth.white, depth.deep_channels))
        return replace(self, kind=kind, render=partial(depth.render, white=white))


def drawn(
    kind: str, ids: np.ndarray, side: int, draw: Callable[[np.ndarray], np.ndarray], name: Callable[[Any], str]
) -> Originals:
    """Square pictures that `draw` makes from their ids."""
    return Originals(
        kind=kind,
        ids=ids,
        sizes=np.broadcast_to(side, (len(ids), 2)),
        read=lambda row: Image.fromarray(draw(ids[row : row + 1])[0]),
        name=lambda row: name(ids[row]),
        draw=lambda rows: draw(ids[rows]),
    )


def from_files(paths: Sequence[str], upright: bool = True, compared: bool = False) -> Originals:
    """Image files, identified by their content. They are read again only when one of them has been touched.

    If they are to be `compared` in search of duplicates, their thumbnails are made while each is open anyway.
    """
    return _encoded(
        stamp(paths), len(paths), lambda row: _content(paths[row]), lambda row: printable(paths[row]), upright, compared
    )


def _content(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path is slow)
        return file.read()


def from_packed(images: Sequence[Packed | str]) -> Originals:
    """The images of a Parquet file, some of which it may hold only the path of."""
    places = [(image.file, image.start) if isinstance(image, Packed) else None for image in images]

    def content(row: int) -> bytes:
        return image.read() if isinstance(image := images[row], Packed) else _content(image)

    def name(row: int) -> str:
        return image.name if isinstance(image := images[row], Packed) else printable(image)

    key = fingerprint(places, stamp([image for image in images if isinstance(image, str)]))
    return _encoded(key, len(images), content, name)


def from_bytes(contents: Sequence[bytes]) -> Originals:
    """The contents of image files."""
    return _encoded(fingerprint(list(map(_digest, contents))), len(contents), contents.__getitem__, _numbered)


def _encoded(
    key: str,
    n: int,
    content_of: Callable[[int], bytes],
    name: Callable[[int], str],
    upright: bool = True,
    compared: bool = True,
) -> Originals:
    def inspect(with_thumbnail: bool, row: int) -> np.ndarray:
        """The digest and the header; then perhaps whether there is a thumbnail, and its bytes, eight to a number."""
        content = content_of(row)
        header, small = read_header(BytesIO(content), with_thumbnail)
        if not with_thumbnail:
            return np.array([_digest(content), *header], np.int64)
        levels = np.frombuffer(small or bytes(THUMBNAIL_BYTES), np.int64)
        return np.concatenate([np.array([_digest(content), *header, bool(small)], np.int64), levels])

    def with_thumbnails() -> np.ndarray:
        return cached_table(f"thumbnails-of-{key}", "Reading images", partial(inspect, True), n, zero_if_broken=5)

    def thumbnails() -> np.ndarray:
        table = index if compared else with_thumbnails()
        return np.column_stack([table[:, 5].astype(np.uint8), table[:, 6:].copy().view(np.uint8)])

    def read(row: int) -> Image.Image | DeepImage:
        content = content_of(row)
        if _digest(content) != index[row, 0]:  # its pixels would be cached under the old content's key
            raise InputError(f"{name(row)} changed while it was in use. Start again.")
        return read_stored(BytesIO(content), upright)

    if compared:
        index = with_thumbnails()
    else:
        index = cached_table(f"files-{key}", "Reading images", partial(inspect, False), n, zero_if_broken=1)
    return Originals(
        kind=FILES if upright else f"{FILES} as stored",
        ids=index[:, 0],
        sizes=index[:, 1:3],
        depths=index[:, 3:5],
        read=read,
        thumbnails=thumbnails,
        name=name,
    )


def from_arrays(images: Sequence[Any]) -> Originals:
    """Pictures in memory, identified by their content."""
    arrays = [np.asarray(image) for image in images]
    for array in arrays:
        is_image = array.ndim > 1 and array.shape[2:] in ((), (1,), (3,)) and array.size
        if array.dtype not in (np.uint8, np.uint16) or not is_image:
            wanted = "Give paths alone, or uint8 or uint16 arrays of height x width or height x width x 3"
            raise InputError(f"An image is an array of {array.dtype} with the shape {array.shape}. {wanted}.")

    def read(row: int) -> Image.Image | DeepImage:
        levels = np.atleast_3d(arrays[row])
        return (
            DeepImage(levels) if levels.dtype == np.uint16 else Image.fromarray(levels.repeat(3 // levels.shape[2], 2))
        )

    deep = {row: DeepImage(np.atleast_3d(array)) for row, array in enumerate(arrays) if array.dtype == np.uint16}
    return Originals(
        kind="arrays",
        ids=np.array([_digest(repr(array.shape).encode() + array.tobytes()) for array in arrays], np.int64),
        sizes=np.array([array.shape[:2] for array in arrays], np.int64),
        depths=np.array([(deep[i].storage, deep[i].peak) if i in deep else (SHALLOW, 0) for i in range(len(arrays))]),
        read=read,
        name=_numbered,
    )


def from_vectors(images: Sequence[VectorRow]) -> Originals:
    """Rows of one file of embeddings. Each counts as a picture of one pixel."""
    vectors, rows = images[0].vectors, [image.row for image in images]
    if len(rows) < len(vectors.values):
        vectors = replace(vectors, values=vectors.values[rows])

    def read(row: int) -> None:
        raise InputError("Stored embeddings have no images to look at.")

    return Originals(
        kind=fingerprint("vectors", vectors.n_features, vectors.head),
        ids=np.array([_digest(values.tobytes()) for values in vectors.values], np.int64),
        sizes=np.broadcast_to(1, (len(rows), 2)),
        read=read,
        name=lambda row: f"row {rows[row] + 1}",
        vectors=vectors,
    )


def _numbered(row: int) -> str:
    return f"image {row + 1}"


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
        raise InputError(
            f"Missing {len(missing)} of {len(paths)} image files: {listing(map(printable, missing))}. Check the paths."
        )
    return digest.hexdigest()[:32]
