"""A network, with what is known about its layers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from empirical.models import resnets
from empirical.models.taps import INPUT
from theory.support.errors import InputError, listing

WRAPPED = re.compile(r"^((module|_orig_mod)\.)+")  # before the layers' names, under DataParallel and torch.compile


class Prediction(NamedTuple):
    logits: Tensor
    features: Tensor


class Network(nn.Module):
    """A classifier cut before its last layer. Whatever the body computes in, objectives see float32."""

    def __init__(self, body: nn.Module, head: nn.Module, channels_last: bool = True) -> None:
        super().__init__()
        self.body, self.head, self.channels_last = body, head, channels_last

    def forward(self, x: Tensor) -> Prediction:
        features = self.body(self.laid_out(x)).float()
        return Prediction(self.head(features), features)

    def laid_out(self, x: Tensor) -> Tensor:
        """Batches come channels-last, which is faster, but not every network takes that."""
        return x if self.channels_last else x.contiguous()


class StandardisedHead(nn.Linear):
    """ASCOOD's last layer, which first gives each feature vector mean 0 and standard deviation 0.5."""

    def forward(self, features: Tensor) -> Tensor:
        std, mean = torch.std_mean(features, dim=1, keepdim=True)
        return super().forward(0.5 * (features - mean) / (std + 1e-6))


@dataclass(frozen=True)
class Classifier:
    model: nn.Module  # from normalised images to logits, or to something that holds them
    head: str | None = None  # the layer whose input is the penultimate feature
    taps: tuple[str, ...] = ()  # the layers that feature detectors read
    gram_taps: tuple[str, ...] = ()  # those that `gram` reads
    n_classes: int | None = None  # that it should tell apart, if that is known
    lacks: Mapping[str, str] = field(default_factory=dict)  # why its format may not meet each of a detector's `needs`

    @classmethod
    def of(cls, model: nn.Module, n_classes: int | None = None) -> Self:
        """The layers are built in for ResNets. Those of other networks are found once there are images to try."""
        if not isinstance(model, nn.Module):
            raise InputError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
        model = _unwrapped(model)
        if resnets.is_resnet(model):
            return cls(model, resnets.HEAD, resnets.TAPS, resnets.gram_taps(model), n_classes)
        return cls(model, n_classes=n_classes)

    def with_layers(self, taps: Sequence[str] | None, head: str | None) -> Self:
        """The layers that a user names replace those that are known."""
        layers = [name for name, _ in self.model.named_modules(remove_duplicate=False) if name]

        def found(tap: str) -> str:
            for each in tap, WRAPPED.sub("", tap):
                if each.removesuffix(INPUT) in layers:
                    return each
            shown = listing(sorted(layers, key=lambda layer: layer.count(".")), most=200)
            raise InputError(f"The model has no layer {tap.removesuffix(INPUT)!r}. Its layers are: {shown}.")

        taps = tuple(map(found, [taps] if isinstance(taps, str) else taps or ()))
        head = found(head) if head else self.head
        return replace(self, head=head, taps=taps or self.taps, gram_taps=taps or self.gram_taps)

    @property
    def last_linear(self) -> str:
        """The layer that training treats as the head: the last that has an output for each class, and is no extra."""
        linear = {name: layer for name, layer in self.model.named_modules() if isinstance(layer, nn.Linear)}
        if not linear:
            keys = listing(self.model.state_dict())
            raise InputError(f"For this, a network must have a linear layer as its head. It has: {keys}.")

        def likelihood(name: str) -> tuple[bool, bool, bool]:
            width = linear[name].out_features
            return max(width, 2) == self.n_classes, "aux" not in name.lower(), width > 1

        return max(reversed(linear), key=likelihood)

    @property
    def last_weight(self) -> Tensor:
        """Of that layer: classes x features."""
        return self.model.get_parameter(f"{self.last_linear}.weight")

    def keep_logits(self, logits: Sequence[int]) -> None:
        """Drop the head's other rows, and those of any layer of the same shape, such as a distillation head."""
        shape = self.last_weight.shape
        if max(logits) >= shape[0]:
            raise InputError(f"The network has {shape[0]} logits, so none has the index {max(logits)}.")
        for layer in self.model.modules():
            if isinstance(layer, nn.Linear) and layer.weight.shape == shape:
                for name, value in list(layer.named_parameters()):
                    setattr(layer, name, nn.Parameter(value.detach()[list(logits)]))
                layer.out_features = len(logits)

    def standardise_head(self) -> None:
        classes, features = self.last_weight.shape
        self.model.set_submodule(self.last_linear, StandardisedHead(features, classes, device=self.last_weight.device))


def _unwrapped(model: nn.Module) -> nn.Module:
    """Without DataParallel and torch.compile, which change no output but keep the layers from being read."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    compiled = dict(model.named_children()).get("_orig_mod")
    return model if compiled is None else _unwrapped(compiled)
