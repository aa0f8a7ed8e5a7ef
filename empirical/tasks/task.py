"""What every task gives: labelled image sets and named OOD sets, described at once and decoded on demand."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from empirical.fingerprint import fingerprint

UNKNOWN = -1  # the label of an OOD image, or an environment that is not known


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """A random resized crop and a horizontal flip."""

    area: tuple[float, float] = (0.7, 1.0)
    aspect: tuple[float, float] = (3 / 4, 4 / 3)  # width over height, in the original image's pixels


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """From an image file to a network's input. Resizing happens once, on decoding; the rest on the device."""

    resize: tuple[int, int] | int  # (height, width), or the shorter side, after which the centre square is kept
    crop: int | None = None  # side of the centre crop that the network sees
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    augmentation: Augmentation | None = None  # replaces the centre crop in training
    transform: str | None = None  # `module:function` from a PIL image to a tensor; replaces all of the above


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

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.images.fingerprint, self.y, self.env, self.weight, self.source)


@dataclass(frozen=True, kw_only=True)
class OODSet:
    type: str  # "spurious" or "nonspurious"
    spec: str  # the name or absolute folder that asks for this set again
    data: ImageSet
    control: ImageSet  # ID test images put through this set's sizes and resizing


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    variant: str  # enough that a stand-in cannot pass for the paper's data
    as_in_paper: bool
    origin: str  # fingerprint of the data that the splits are drawn from; the same for every r and seed
    public: bool  # may its pictures appear in a report unasked?
    classes: tuple[str, ...]
    envs: tuple[str, ...]
    favours: tuple[int, ...]  # per environment, the class that it points to, or UNKNOWN
    r: float | None  # as asked for, or the task's default
    realised_r: float | None  # as counted in the training set
    preprocessing: Preprocessing
    pretrained: bool  # does training start from ImageNet weights by default?
    train: ImageSet | None  # an audit may have test rows alone
    val: ImageSet | None
    test: ImageSet
    ood: dict[str, OODSet]
    swaps: dict[str, ImageSet] = field(default_factory=dict)  # "id", "spurious": each source in every environment
