"""Images that are described at once and decoded on demand, and the labels beside them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from empirical.fingerprint import fingerprint

UNKNOWN = -1  # the label of an OOD image, or an environment that is not known


class Pixels(Protocol):
    """An array, or rows of one on disk. Indexing by a slice or an index array gives a NumPy array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def nbytes(self) -> int: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: Any, /) -> np.ndarray: ...


class Images(ABC):
    """Pictures that can be counted and fingerprinted without being decoded."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Changes whenever `pixels()` would, and does not depend on where the files lie."""

    @abstractmethod
    def pixels(self) -> Pixels:
        """Resized uint8 RGB, `n x height x width x 3`, perhaps memory-mapped. float32 after a user's transform."""

    @abstractmethod
    def sizes(self) -> np.ndarray:
        """Height and width before resizing, `n x 2`."""

    @abstractmethod
    def names(self) -> list[str]:
        """What to call each image in a message or a report."""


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
