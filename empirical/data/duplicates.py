"""Finding the images that show one picture: exact copies, and those that were resized, compressed or retouched."""

import hashlib
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from empirical.data.cache import cached, cached_table, in_parallel
from empirical.data.depth import DeepImage
from empirical.data.originals import Originals
from empirical.data.reading import THUMBNAIL_SIDE as SIDE
from empirical.data.reading import BrokenImage, thumbnail
from empirical.data.sampling import generator
from empirical.data.vectors import DISTINCTIVE
from empirical.fingerprint import fingerprint

SMALLEST = 8  # side of an image, below which chance makes near-duplicates
FARTHEST = 0.05  # one minus the correlation of two near-duplicates' detail
CROWD = 32  # so many alike are a kind of image, not copies of one
CLOSER = 0.1  # near-duplicates lie this much closer to each other than to the crowd around them
LEAF, TREES = 512, 6  # images that are all compared with each other, and how often they are dealt out anew


def find_duplicates(sets: list[Originals]) -> tuple[np.ndarray, np.ndarray]:
    """For each image of the sets in turn: the first with the same pixels, and the first of its near-duplicates."""
    if vectors := sets[0].vectors:
        same = first_equal(sets[0].ids) if vectors.n_features >= DISTINCTIVE else np.arange(len(sets[0]))
        return same, same
    thumbnails = np.concatenate([_thumbnails(originals) for originals in sets])
    near = np.array(cached(f"near-{fingerprint(thumbnails)}", lambda path: _save_near(path, thumbnails)))
    alike = join(near, first_equal(thumbnails.view(f"V{SIDE * SIDE + 1}")[:, 0]))
    suspects = (np.bincount(alike)[alike] > 1) & thumbnails[:, -1].astype(bool)
    by_set = np.split(suspects, np.cumsum([len(originals) for originals in sets[:-1]]).astype(int))
    digests = [_pixel_digests(each, np.flatnonzero(marked)) for each, marked in zip(sets, by_set, strict=True)]
    same, rows = np.arange(len(near)), np.flatnonzero(suspects)
    same[rows] = rows[first_equal(np.concatenate(digests))]
    return same, join(same, near)


def tell_of_near_duplicates(originals: Originals, same: np.ndarray, near: np.ndarray) -> None:
    if len(rows := np.flatnonzero(same != near)):
        pair = f"{originals.name(rows[0])} and {originals.name(near[rows[0]])}"
        message = f"{len(rows):,} image(s) are near-duplicates of others, such as {pair}. Each group is one source."
        warnings.warn(message, stacklevel=2)


def first_equal(values: np.ndarray) -> np.ndarray:
    """For each value, where it first occurs.

    >>> first_equal(np.array([7, 3, 7]))
    array([0, 1, 0])
    """
    _, first, index = np.unique(values, return_index=True, return_inverse=True)
    return first[index]


def join(*groupings: np.ndarray) -> np.ndarray:
    """Each grouping links every row to another. For each row, the first that any chain of links leads to.

    >>> join(np.array([0, 0, 2, 3]), np.array([0, 1, 1, 3]))
    array([0, 0, 0, 3])
    """
    rows = np.arange(len(groupings[0]))
    return _linked(len(rows), np.tile(rows, len(groupings)), np.concatenate(groupings))


def _linked(n: int, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    first = np.arange(n)
    while (first[left] != first[right]).any():
        ends = np.sort([first[left], first[right]], axis=0)
        np.minimum.at(first, ends[1], ends[0])
        while (first[first] != first).any():
            first = first[first]
    return first


def _thumbnails(originals: Originals) -> np.ndarray:
    """Each in grey, and then its shorter side up to `SMALLEST`; or zeros if it is broken."""
    if originals.thumbnails:
        table = originals.thumbnails()
    else:
        rows = in_parallel(lambda row: b"\1" + thumbnail(originals.read(row)), len(originals))
        table = np.frombuffer(b"".join(rows), np.uint8).reshape(len(rows), -1)
    shorter = np.minimum(originals.sizes.min(axis=1), SMALLEST).astype(np.uint8)
    return np.column_stack([table[:, 1:], table[:, 0] * shorter])


def _pixel_digests(originals: Originals, rows: np.ndarray) -> np.ndarray:
    """The file's own id stands in for the digest of a broken one."""

    def digest(index: int) -> np.ndarray:
        try:
            image = originals.read(rows[index])
        except BrokenImage:
            return np.zeros(1, np.int64)
        pixels = image.levels if isinstance(image, DeepImage) else np.asarray(image)
        return np.frombuffer(hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).digest()[:8], np.int64)

    if not len(rows):
        return np.zeros(0, np.int64)
    key = fingerprint(originals.fingerprint, rows)
    digests = cached_table(f"digests-{key}", "Comparing pixels", digest, len(rows), 0)[:, 0]
    return np.where(digests == 0, originals.ids[rows], digests)


def _save_near(path: Path, thumbnails: np.ndarray) -> None:
    """Equal thumbnails are compared once, so that many exact copies are no crowd."""
    equal = first_equal(thumbnails.view(f"V{SIDE * SIDE + 1}")[:, 0])
    detail = _detail(thumbnails[:, :-1])
    has_detail = (np.abs(detail).mean(axis=1) > 9 / 2) & (thumbnails[:, -1] == SMALLEST)  # half a grey level
    rows = np.flatnonzero(has_detail & (equal == np.arange(len(equal))))
    near = np.arange(len(equal))
    if len(rows) > 2:
        near[rows] = rows[_near_duplicates(detail[rows].astype(np.float32))]
    np.save(path, np.where(has_detail, near[equal], near))


def _detail(thumbnails: np.ndarray) -> np.ndarray:
    """Nine times how far each inner pixel lies from the mean around it, which leaves out lighting and vignettes."""
    pixels, inner = thumbnails.reshape(-1, SIDE, SIDE).astype(np.int16), SIDE - 2
    around = sum(pixels[:, top : top + inner, left : left + inner] for top in range(3) for left in range(3))
    return (9 * pixels[:, 1:-1, 1:-1] - around).reshape(len(pixels), -1)


def _near_duplicates(detail: np.ndarray) -> np.ndarray:
    # Whole numbers this small multiply and add exactly, so every machine finds the same groups.
    vectors = np.rint(detail * (1000 / np.linalg.norm(detail.astype(float), axis=1, keepdims=True))).astype(np.float32)
    n, squares = len(vectors), np.square(vectors).sum(axis=1)
    crowd = int(np.clip(n // 4, 2, CROWD))
    trees = range(TREES if n > LEAF else 1)
    leaves = [rows for tree in trees for rows in _leaves(vectors, np.arange(n), generator("duplicates", tree))]
    has_neighbour = np.zeros(n, bool)  # most have none, and then their crowd is not needed
    for rows in leaves:
        leaf = vectors[rows]
        products = leaf @ leaf.T
        np.fill_diagonal(products, 0)
        has_neighbour[rows] |= products.max(axis=1) >= squares.min() - FARTHEST * 1e6
    to_crowd, found = np.full(n, np.inf), []
    for rows in leaves:
        some = rows[has_neighbour[rows]]
        distances = (squares[some, None] + squares[rows] - 2 * vectors[some] @ vectors[rows].T) / 2e6
        to_crowd[some] = np.minimum(to_crowd[some], np.partition(distances, crowd)[:, crowd])
        left, right = np.nonzero(distances < np.minimum(FARTHEST, CLOSER * to_crowd[some, None]))
        found.append((some[left], rows[right], distances[left, right]))
    left, right, distance = map(np.concatenate, zip(*found, strict=True))
    close = distance < CLOSER * np.minimum(to_crowd[left], to_crowd[right])
    first = _linked(n, left[close], right[close])
    return np.where(np.bincount(first)[first] > CROWD, np.arange(n), first)


def _leaves(vectors: np.ndarray, rows: np.ndarray, random: np.random.RandomState) -> Iterator[np.ndarray]:
    """Halve the rows along the line through two of them, again and again. Close ones mostly stay together."""
    if len(rows) <= LEAF:
        yield rows
        return
    one, other = vectors[random.choice(rows, 2)]
    for half in np.array_split(rows[np.argsort(vectors[rows] @ (one - other), kind="stable")], 2):
        yield from _leaves(vectors, half, random)
