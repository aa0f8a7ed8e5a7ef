"""The interface of a detector, and how one is built from its name."""

import math
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from empirical.detectors.state import pack, unpack
from empirical.detectors.subject import NO_HEAD, Outputs, Subject, joined
from empirical.models.backbones import backbone_identity, named_in
from empirical.models.randomness import RandomStream
from empirical.names import DETECTORS
from empirical.specs import Spec
from theory.support.errors import InputError

NO_TAPS = "it reads inner layers, and this model's are not known: name them as `taps`"
SEEDS = {"build": 1, "fit": 2, "score": 3, "batches": 4}  # of whatever random numbers are drawn in each


@dataclass(frozen=True)
class Pass:
    """A request to call `reduce` on every batch of a set. The answer is the list of what it returned."""

    split: Literal["train", "val"]
    reduce: Callable[[Outputs], Any]
    gradient: bool = False  # whether `reduce` calls `Outputs.ascend`


Passes = Generator[Pass, list[Any], Tensor | None]


class Detector:
    """Define `score`, and `fit` if there is something to learn. Options are the constructor's arguments.

    `needs` lists what the detector cannot do without: "train", "val", "head" (it reads `features`), "taps" and
    "gradient" (its `score` calls `Outputs.ascend`).
    """

    needs: tuple[str, ...] = ()
    freezable = True  # false if it makes no sense on another network's features
    unsaved: tuple[str, ...] = ()  # attributes that `state` leaves out
    keeps_features = False  # whether its state may hold features of single training images, which a guard then tells

    frozen = False
    frozen_backbone: tuple[str, str] | None = None  # the name and identity of the one that `@frozen=NAME` gives
    fitted = False

    def score(self, out: Outputs) -> Tensor:
        """One score for each image; higher means more in-distribution."""
        raise NotImplementedError

    def fit(self, train: Outputs) -> None:
        """Learn from the logits, features, labels and environments of the whole training set."""

    def passes(self, subject: Subject) -> Passes:
        """Override this instead of `fit` to reduce maps batch by batch, to use validation data or to look twice.

        Yield a `Pass` for each look at the data. Return the validation scores if they came about on the way.
        """
        if self._has("fit"):
            self.fit(joined((yield Pass("train", Outputs.summary))))
        return None

    def network(self, subject: Subject) -> Subject:
        """The network whose features and taps it reads."""
        if self.frozen_backbone:
            return subject.backbone(self.frozen_backbone[0])
        return subject.frozen if self.frozen else subject

    def taps(self, subject: Subject) -> Sequence[str]:
        """The layers whose maps it is shown."""
        return subject.taps if "taps" in self.needs else ()

    @property
    def learns(self) -> bool:
        return self._has("fit") or self._has("passes")

    def ruled_out(self, subject: Subject, has_train: bool, has_val: bool, train_size: int | None = None) -> str | None:
        """Why it cannot be fitted, if it cannot."""
        if not has_train and ("train" in self.needs or self._has("fit")):
            return "it is fitted on training images, and there are none"
        if self.frozen_backbone:
            if subject.mean is None:
                return "its backbone needs the pixels back, which takes `mean` and `std` in place of a transform"
            if "gradient" in self.needs:
                return "it perturbs the classifier's input, which a backbone of its own does not take"
        elif why := self.lacks_layers(subject):
            return why
        if "gradient" in self.needs and "gradient" in subject.lacks:
            return subject.lacks["gradient"]
        if "val" in self.needs and not has_val:
            return "it is calibrated on validation images, and there are none"
        if self.frozen and not (self.frozen_backbone or subject.has_frozen):
            return "it reads a frozen pretrained backbone, and this model did not start from one: give @frozen=resnet18"
        return None

    def lacks_layers(self, subject: Subject) -> str | None:
        if "head" in self.needs and subject.head is None:
            return subject.lacks.get("head", NO_HEAD)
        if "taps" in self.needs and not subject.taps:
            return subject.lacks.get("taps", NO_TAPS)
        return None

    def state(self) -> dict[str, np.ndarray]:
        """Its attributes as arrays. Raises `InputError` if one is neither tensors nor numbers."""
        try:
            return pack({name: value for name, value in vars(self).items() if name not in self.unsaved})
        except InputError as error:
            raise InputError(f"{type(self).__name__} cannot be saved: {error}.") from None

    def load_state(self, state: Mapping[str, np.ndarray], device: torch.device | str = "cpu") -> Self:
        """Restore what `state` gave, onto the model's device."""
        backbone, stored = self.frozen_backbone, unpack(state, device)
        if backbone and backbone[1] != stored.pop("frozen_backbone", backbone)[1]:
            raise InputError(f"{backbone[0]} is no longer the backbone that this detector was fitted on. Restore it.")
        vars(self).update(stored)
        return self

    def _has(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Detector, method)


def build(spec: str) -> Detector:
    """The detector that a name such as `knn@k=10@frozen` or `file.py:Class` stands for."""
    parsed = Spec.parse(spec)
    cls = parsed.find_class(DETECTORS, Detector)
    if cls.score is Detector.score:
        raise InputError(f"{parsed.name} is no detector yet: define `score`.")
    backbone = named_in(parsed)
    frozen = backbone or flag("frozen", parsed.options.get("frozen", False))
    if "frozen" in parsed.options and not cls.freezable:
        raise InputError(f"{parsed.name} depends on the classifier's own head, so it cannot be used with @frozen.")
    with RandomStream(SEEDS["build"]).drawing():
        detector: Detector = parsed.construct(cls, read_elsewhere=["frozen"] if cls.freezable else [])
    if frozen:
        detector.frozen = True
    if backbone:
        detector.frozen_backbone = backbone, backbone_identity(backbone)
    return detector


def number(name: str, value: Any, *, zero: bool = False, whole: bool = False) -> Any:
    """Check that an option is a positive number, or 0 if that is allowed."""
    numeric = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
    if not (numeric and (0 < value < math.inf or (zero and value == 0))):
        kind = "a positive whole number" if whole else "a positive number"
        raise InputError(f"{name} must be {kind}{' or 0' if zero else ''}, not {value!r}.")
    return value


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise InputError(f"{name} must be true or false, not {value!r}.")
    return bool(value)
