"""Images that are described at once and decoded on demand, and the labels beside them."""

import math
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from empirical.data.decoding import decode, describe_broken, refusal
from empirical.data.originals import Originals
from empirical.data.preprocessing import Resizer
from empirical.fingerprint import fingerprint

UNKNOWN = -1  # the label of an OOD image, or an environment that is not known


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
class Images:
    """Some originals as a resizer gives them. They are counted and fingerprinted without being decoded."""

    originals: Originals
    rows: np.ndarray
    resizer: Resizer

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever `pixels()` would, and does not depend on where the files lie."""
        return fingerprint(self.originals.kind, self.originals.ids[self.rows], self.resizer.key)

    def pixels(self) -> np.ndarray | Rows:
        """uint8 RGB, `n x height x width x 3`; or floats, from a user's transform or stored embeddings."""
        originals, resizer = self.originals, self.resizer
        if originals.vectors:
            return Rows(originals.vectors.values[:, None, None], self.rows)
        if originals.draw and not resizer.is_transform and tuple(originals.sizes[0]) == resizer.shape[:2]:
            return _drawn(self)
        return self._rows

    def sizes(self) -> np.ndarray:
        """Height and width before resizing, `n x 2`."""
        return self.originals.sizes[self.rows]

    def names(self) -> list[str]:
        return [self.originals.name(row) for row in self.rows]

    @cached_property
    def _rows(self) -> Rows:
        array, broken = decode(self.originals, self.resizer)
        if broken[self.rows].any():
            raise refusal(
                describe_broken(self.originals, np.flatnonzero(broken)), ", or leave them out with --skip-broken"
            )
        return Rows(array, self.rows)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Images) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)


@lru_cache(maxsize=16)
def _drawn(images: Images) -> np.ndarray:
    """Kept for a while, since the runs of a sweep share most sets; but not for all of a long sweep."""
    assert images.originals.draw
    return images.originals.draw(images.rows)


@dataclass(frozen=True, kw_only=True, eq=False)
class ImageSet:
    images: Images
    y: np.ndarray  # index into the task's classes
    env: np.ndarray  # index into the task's environments
    weight: np.ndarray  # what each image counts for in a metric
    source: np.ndarray  # equal for renderings of one original, which are split and resampled together
    attributes: dict[str, np.ndarray] = field(default_factory=dict)  # more labels, each an index like `env`

    def __len__(self) -> int:
        return len(self.y)

    @property
    def labels(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("y", "env", "weight", "source", "attributes")}

    @cached_property
    def fingerprint(self) -> str:
        labels = self.y, self.env, self.weight, self.source
        return fingerprint(self.images.fingerprint, *labels, *sorted(self.attributes.items()))

    @property
    def native_size(self) -> list[int]:
        """The median height and width before resizing."""
        return np.median(self.images.sizes(), axis=0).astype(int).tolist()
