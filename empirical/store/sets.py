"""The image sets of a finished run."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from empirical.data.resolution import Resolution
from empirical.store.folder import Folder
from empirical.store.schema import FittedDetector, SetOutputs
from theory.metrics import effective_size


@dataclass(frozen=True)
class StoredSet:
    """Its arrays are read from the folder each time that they are asked for."""

    folder: Folder
    detectors: dict[str, FittedDetector]
    fingerprint: str

    @property
    def outputs(self) -> SetOutputs:
        return self.folder.outputs(self.fingerprint)

    @cached_property
    def effective_size(self) -> float:
        outputs = self.outputs
        return effective_size(outputs.weight, outputs.source)

    def scores(self, detector: str) -> np.ndarray:
        return self.folder.read_scores(self.detectors[detector].key, self.fingerprint)

    def accepted(self, detector: str, threshold: float) -> float:
        """The share of the set whose score reaches the threshold."""
        return float(np.average(self.scores(detector) >= threshold, weights=self.outputs.weight))

    def has_scores(self, detector: str) -> bool:
        return self.folder.scores_file(self.detectors[detector].key, self.fingerprint).exists()


@dataclass(frozen=True, kw_only=True)
class StoredOOD(StoredSet):
    type: str  # "spurious" or "nonspurious"
    spec: str  # the name or folder that asks for this set again
    native_size: list[int]
    resolution: Resolution  # as the network sees it, against the ID images'
    control: StoredSet  # ID test images put through this set's sizes and resizing
    reduced: StoredSet | None  # if its resolution is higher, its images at the ID images' sizes
