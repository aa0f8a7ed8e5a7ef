"""pytorch-ood's post-hoc detectors, run on the features of the shared forward pass."""

import copy
import importlib
import inspect
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from empirical.detectors.detector import Detector, Pass, Passes, number
from empirical.detectors.knn import too_few
from empirical.detectors.subject import Outputs, Subject, joined
from empirical.models.taps import Unsuitable
from theory.support.errors import InputError, choose


class Borrowed(Detector):
    """Adapts the class of the same name in `pytorch_ood.detector`, whose scores point the other way."""

    defaults: ClassVar[dict[str, Any]] = {}  # the options, under pytorch-ood's names
    linear = False  # whether it reads the head's weights
    freezable = False
    unsaved = ("_original", "_peer", "_subject")

    def __init__(self, **options: Any) -> None:
        try:
            self._original = getattr(importlib.import_module("pytorch_ood.detector"), type(self).__name__)
        except ImportError as error:
            raise InputError("it needs pytorch-ood. Install that: pip install pytorch-ood") from error
        for name, value in options.items():
            if not self.defaults:
                raise InputError(f"it has no options, so {name!r} is unknown.")
            default = self.defaults[choose("option", name, self.defaults)]
            if name == "variant":
                choose(name, value, self._original.variants)
            elif number(name, value, whole=not isinstance(default, float)) >= 1 and isinstance(default, float):
                raise InputError(f"{name} must be a fraction below 1, not {value}.")
        self.options = self.defaults | options
        self.needs = ("head", "train") if self._original.requires_fit else ("head",)
        self.learned: dict[str, Any] = {}
        self._subject: Subject | None = None

    @property
    def learns(self) -> bool:
        return "train" in self.needs

    def ruled_out(self, subject: Subject, has_train: bool, has_val: bool, train_size: int | None = None) -> str | None:
        if self.linear and subject.head and type(subject.model.get_submodule(subject.head)) is not nn.Linear:
            return f"it reads the weights of a plain linear head, which {subject.head!r} is not"
        return super().ruled_out(subject, has_train, has_val) or too_few(self.options.get("k"), train_size)

    def passes(self, subject: Subject) -> Passes:
        if self.learns:
            train = joined((yield Pass("train", Outputs.summary)))
            self.learned, self._subject = {}, None
            try:
                self._call("fit", train, train.y)
            except Unsuitable:
                raise
            except (ValueError, AssertionError) as error:
                reason = str(error) or "it needs training images of every class"
                raise InputError(f"pytorch-ood cannot fit {type(self).__name__}: {reason}") from error
            self.learned = {k: v for k, v in vars(self._peer).items() if isinstance(v, Tensor | int | float)}
        return None

    def score(self, out: Outputs) -> Tensor:
        return -self._call("predict", out)

    def _call(self, verb: str, out: Outputs, *labels: Tensor) -> Any:
        z = out.features.float()
        if self._subject is not out.subject:
            self._peer, self._subject = self._construct(out), out.subject
        vars(self._peer).update(self.learned)
        if hasattr(self._peer, "predict_feature_maps"):  # as in their papers, these shape the pooled feature
            return getattr(self._peer, f"{verb}_feature_maps")(z[:, :, None, None], *labels)
        return getattr(self._peer, f"{verb}_features")(z, *labels)

    def _construct(self, out: Outputs) -> Any:
        arguments = {"encoder": None, "backbone": None} | self._resolved(out.features.shape[1])
        if not self.freezable:
            head = _head(out)
            arguments["head"] = head if self.linear else nn.Sequential(nn.Flatten(), head)
            if self.linear:
                arguments |= {"w": head.weight, "b": head.weight[:, 0] * 0 if head.bias is None else head.bias}
        accepted = inspect.signature(self._original).parameters
        return self._original(**{k: v for k, v in arguments.items() if k in accepted}).to(out.logits.device)

    def _resolved(self, dim: int) -> dict[str, Any]:
        return self.options


def _head(out: Outputs) -> Any:
    """The head in float32, once it is seen to turn the features into the logits."""
    assert out.subject.head is not None
    head = out.subject.model.get_submodule(out.subject.head)
    if any((each.dtype, each.device) != (torch.float32, out.logits.device) for each in head.parameters()):
        head = copy.deepcopy(head).to(out.logits.device, torch.float32)
    features, logits = out.features[:64].float(), out.logits[:64].float()
    try:
        torch.testing.assert_close(head(features), logits, rtol=0, atol=0.02 * float(logits.abs().max()))
    except (AssertionError, RuntimeError, ValueError) as error:
        name = out.subject.head
        raise Unsuitable(f"Layer {name!r} does not turn its input into the logits. Name the last as `head`.") from error
    return head


class ViM(Borrowed):
    """Virtual-logit matching (Wang et al., 2022). `d` is the principal subspace's size: half the feature's if unset."""

    defaults: ClassVar = {"d": None}
    linear = True

    def _resolved(self, dim: int) -> dict[str, Any]:
        if (d := self.options["d"] or dim // 2) >= dim:
            raise Unsuitable(f"vim's d must be below the feature's {dim} dimensions, not {d}.")
        return {"d": d}


class ReAct(Borrowed):
    """Energy after clipping high activations (Sun, Guo and Li, 2021)."""

    defaults: ClassVar = {"percentile": 0.9}


class ASH(Borrowed):
    """Energy after pruning low activations (Djurisic et al., 2023)."""

    defaults: ClassVar = {"percentile": 0.65, "variant": "ash-s"}


class SCALE(Borrowed):
    """Energy after scaling the feature by how spread out its activations are (Xu et al., 2024)."""

    defaults: ClassVar = {"percentile": 0.65}


class NNGuide(Borrowed):
    """Energy times the similarity to confident training neighbours (Park, Jung and Teoh, 2023)."""

    defaults: ClassVar = {"k": 10}
    keeps_features = True


class DICE(Borrowed):
    """Energy of a sparsified head (Sun and Li, 2022)."""

    defaults: ClassVar = {"p": 0.7}
    linear = True


class VRA(Borrowed):
    """Energy after clipping each activation from both sides (Xu et al., 2023)."""


class LTS(Borrowed):
    """Energy of logits scaled by how spread out the activations are (Djurisic et al., 2025)."""

    defaults: ClassVar = {"p": 0.05}


class SHE(Borrowed):
    """Inner product with the predicted class's mean feature (Zhang et al., 2023)."""


class fDBD(Borrowed):
    """Mean distance to the decision boundaries, relative to that from the mean feature (Liu and Qin, 2024)."""

    linear = True


class NCI(Borrowed):
    """Alignment of the centred feature with the predicted class's weights (Liu and Qin, 2025)."""

    linear = True


class GMM(Borrowed):
    """Log-likelihood under one Gaussian for each class, each with its own covariance."""

    defaults: ClassVar = {"reg": 1e-6}
    freezable = True
