"""One detector on one model in memory: fitted, calibrated, saved and loaded."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save
from torch import Tensor, nn

from empirical.detectors.detector import Detector, build
from empirical.detectors.engine import BatchSource, fit, score
from empirical.detectors.subject import Subject
from theory.conformal import Calibration, calibrate, sources_needed
from theory.metrics import TPR
from theory.support.errors import InputError
from theory.support.files import atomic

FORMAT = 1
SAVED_OPTIONS = ("std", "mean", "taps", "head", "fast")


class Judged(NamedTuple):
    """One entry for each image."""

    score: np.ndarray
    p_value: np.ndarray
    accepted: np.ndarray


class Scorer:
    """One detector on one model. `options` are those of `Subject`.

    >>> import torch
    >>> Scorer("energy", nn.Flatten()).score(torch.zeros(1, 2)).round(3)
    array([0.693])
    """

    def __init__(self, detector: str | Detector, model: nn.Module, **options: Any) -> None:
        self.spec = detector if isinstance(detector, str) else None
        self.name = self.spec or type(detector).__name__
        self.detector = build(detector) if isinstance(detector, str) else detector
        self.subject, self.options = Subject(model, **options), options
        self.calibration: Calibration | None = None

    def fit(self, train: BatchSource | None = None, val: BatchSource | None = None) -> Self:
        self.calibration = None
        fit({self.name: self.detector}, self.subject, train, val)
        return self

    def score(self, images: BatchSource | Tensor) -> np.ndarray:
        """Score one batch, or a loader's."""
        return score({self.name: self.detector}, self.subject, images).scores[self.name]

    def calibrate(self, val: BatchSource | Tensor, keep: float = TPR) -> Self:
        """Set the threshold that keeps this share of each class in each environment.

        A batch is (images, labels, environments, sources), or only the first few of those.
        """
        sources_needed(keep)
        rows: list[tuple[Any, ...]] = []

        def images() -> Iterator[Tensor]:
            """The labels are taken in the same pass, since a loader may shuffle."""
            for batch in [val] if isinstance(val, Tensor) else val:
                x, *columns = (batch,) if isinstance(batch, Tensor) else batch
                rows.extend(zip(*(np.ravel(c.cpu() if isinstance(c, Tensor) else c) for c in columns), strict=True))
                yield x

        scores = self.score(images())
        groups = ["class " + " in environment ".join(map(str, row[:2])) for row in rows]
        sources = [row[2] for row in rows if len(row) > 2]
        self.calibration = calibrate(scores, groups or None, sources or None, keep)
        if "val" in self.detector.needs:
            self.calibration = replace(
                self.calibration, caveat="If it was fitted on these images, this is approximate."
            )
        return self

    def judge(self, images: BatchSource | Tensor) -> Judged:
        if self.calibration is None:
            raise InputError("This scorer has no threshold yet. Call `calibrate` with validation images.")
        scores = self.score(images)
        return Judged(scores, self.calibration.p_values(scores), scores >= self.calibration.threshold)

    def save(self, path: str | Path) -> None:
        """A safetensors file of the detector and its threshold, without the model."""
        options = {name: np.asarray(self.options[name]).tolist() for name in SAVED_OPTIONS if name in self.options}
        notes = {
            "format": FORMAT,
            "spec": self.spec,
            "class": type(self.detector).__name__,
            "options": options,
            "checksum": self._checksum(),
            "calibration": self.calibration and self.calibration.to_json(),
        }
        with atomic(Path(path)) as partial:
            partial.write_bytes(save(self.detector.state(), {"scorer": json.dumps(notes)}))

    @classmethod
    def load(cls, path: str | Path, model: nn.Module, detector: str | Detector | None = None, **options: Any) -> Self:
        """Nothing that a file names is imported or fetched, so give again a detector or `frozen` of your own."""
        try:
            notes, state = json.loads(safe_open(path, "numpy").metadata()["scorer"]), load_file(path)
            if notes["format"] > FORMAT:
                raise InputError(f"{path} has format {notes['format']}; this spood reads {FORMAT}. Upgrade it.")
            if detector is None and (notes["spec"] is None or ":" in notes["spec"]):
                raise InputError(f"{path} was saved from {notes['spec'] or notes['class']}. Give that as `detector`.")
            saved_options, checksum, kind = dict(notes["options"]), float(notes["checksum"]), notes["class"]
            calibration = notes["calibration"] and Calibration.from_json(notes["calibration"])
        except InputError:
            raise
        except (OSError, SafetensorError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"{path} is missing, damaged or no saved scorer.") from error
        scorer = cls(detector or notes["spec"], model, **saved_options | options)
        if type(scorer.detector).__name__ != kind:
            raise InputError(f"{path} was saved from a {kind}, not from {scorer.name}.")
        if not math.isclose(scorer._checksum(), checksum, rel_tol=1e-9):
            raise InputError(f"{path} was saved with other weights than this model has. Load them, or fit it again.")
        scorer.detector.load_state(state, scorer.subject.device)
        scorer.calibration = calibration
        return scorer

    def _checksum(self) -> float:
        return sum(float(each.detach().cpu().double().abs().sum()) for each in self.subject.model.parameters())
