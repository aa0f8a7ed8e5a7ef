"""What every task gives: labelled image sets and named OOD sets, described at once and decoded on demand."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from empirical.data.groups import count_groups
from empirical.data.image_sets import UNKNOWN, ImageSet
from empirical.data.preprocessing import Preprocessing
from empirical.data.resolution import Resolution
from empirical.data.vectors import Vectors
from empirical.fingerprint import fingerprint


@dataclass(frozen=True, kw_only=True)
class OODSet:
    type: str  # "spurious" or "nonspurious"
    spec: str  # the name or absolute folder that asks for this set again
    data: ImageSet
    control: ImageSet  # ID test images put through this set's sizes and resizing
    resolution: Resolution  # as the network sees it, against the ID test images'
    reduced: ImageSet | None  # under `controlled`, if its resolution is higher: its images at the ID images' sizes


@dataclass(frozen=True, kw_only=True)
class Description:
    """What a task says of its data."""

    variant: str  # enough that a stand-in cannot pass for the paper's data
    origin: str  # fingerprint of the data that the splits are drawn from; the same for every r and seed
    classes: tuple[str, ...]
    envs: tuple[str, ...]
    favours: tuple[int, ...]  # per environment, the class that it points to, or UNKNOWN
    attributes: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the values that each one can take
    regions: Callable[[], dict[str, Any]] = dict  # reads the mask or box of each image that has one, by its name
    as_in_paper: bool = False
    public: bool = False  # may its pictures appear in a report unasked?


@dataclass(frozen=True, kw_only=True)
class TaskData(Description):
    name: str
    dataset: str  # the `--dataset` that names it from any folder
    r: float | None  # as asked for, or the task's default
    realised_r: float | None  # as counted in the training set
    preprocessing: Preprocessing
    pretrained: bool  # does training start from ImageNet weights by default?
    train: ImageSet | None  # an audit may have test rows alone
    val: ImageSet | None
    test: ImageSet
    ood: dict[str, OODSet]
    swaps: dict[str, ImageSet] = field(default_factory=dict)  # "id", "spurious": each source in every environment

    @property
    def vectors(self) -> Vectors | None:
        """The stored features and logits, if the task has those in place of images."""
        return self.test.images.originals.vectors

    @property
    def train_counts(self) -> np.ndarray:
        """Training images in each group, `classes x envs`."""
        assert self.train
        return count_groups(self.train.y, self.train.env, len(self.classes), len(self.envs))

    @property
    def train_without_env(self) -> int:
        return int(np.sum(self.train.env == UNKNOWN)) if self.train else 0

    @property
    def training_fingerprint(self) -> str:
        """Of all that training and fitting may read, which the attributes are no part of."""
        sets = (self.train, self.val)
        return fingerprint([images and replace(images, attributes={}).fingerprint for images in sets])
