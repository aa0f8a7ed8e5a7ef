"""A network, with what is known about its layers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from empirical.models import resnets
from empirical.models.taps import INPUT
from theory.support.errors import InputError, listing


class Prediction(NamedTuple):
    logits: Tensor
    features: Tensor


class Network(nn.Module):
    """A classifier cut before its last layer. Whatever the body computes in, objectives see float32."""

    def __init__(self, body: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.body, self.head = body, head

    def forward(self, x: Tensor) -> Prediction:
        features = self.body(x).float()
        return Prediction(self.head(features), features)


class StandardisedHead(nn.Linear):
    """ASCOOD's last layer, which first gives each feature vector mean 0 and standard deviation 0.5."""

    def forward(self, features: Tensor) -> Tensor:
        std, mean = torch.std_mean(features, dim=1, keepdim=True)
        return super().forward(0.5 * (features - mean) / (std + 1e-6))


@dataclass(frozen=True)
class Classifier:
    model: nn.Module  # from normalised images to logits
    head: str | None = None  # the layer whose input is the penultimate feature
    taps: tuple[str, ...] = ()  # the layers that feature detectors read
    gram_taps: tuple[str, ...] = ()  # those that `gram` reads

    @classmethod
    def of(cls, model: nn.Module) -> Self:
        """The layers are built in for ResNets, and never guessed for anything else."""
        if not isinstance(model, nn.Module):
            raise InputError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
        if resnets.is_resnet(model):
            return cls(model, resnets.HEAD, resnets.TAPS, resnets.gram_taps(model))
        return cls(model)

    def with_layers(self, taps: Sequence[str] | None, head: str | None) -> Self:
        """The layers that a user names replace those that are known."""
        taps = (taps,) if isinstance(taps, str) else tuple(taps or ())
        layers = [name for name, _ in self.model.named_modules(remove_duplicate=False) if name]
        for name in [tap.removesuffix(INPUT) for tap in taps] + ([head] if head else []):
            if name not in layers:
                shown = listing(sorted(layers, key=lambda layer: layer.count(".")), most=200)
                raise InputError(f"The model has no layer {name!r}. Its layers are: {shown}.")
        return replace(self, head=head or self.head, taps=taps or self.taps, gram_taps=taps or self.gram_taps)

    @property
    def last_linear(self) -> str:
        """The layer that training treats as the head."""
        linear = [name for name, module in self.model.named_modules() if isinstance(module, nn.Linear)]
        if not linear:
            keys = listing(self.model.state_dict())
            raise InputError(f"To be trained, a network must end in a linear layer. It has: {keys}.")
        return linear[-1]

    @property
    def last_weight(self) -> Tensor:
        """Of that layer: classes x features."""
        return self.model.get_parameter(f"{self.last_linear}.weight")

    def standardise_head(self) -> None:
        classes, features = self.last_weight.shape
        self.model.set_submodule(self.last_linear, StandardisedHead(features, classes, device=self.last_weight.device))

    @contextmanager
    def cut(self, example: Tensor) -> Iterator[Network]:
        """Lend the model out as a body and a head."""
        model, name, width = self.model, self.last_linear, self.last_weight.shape[1:]
        head = model.get_submodule(name)
        with torch.no_grad():
            logits = model.eval()(example)
            model.set_submodule(name, nn.Identity())
            features = model(example)
            if features.shape[1:] != width or not head(features).allclose(logits):
                raise InputError(f"To be trained, a network must return the output of its last linear layer, {name}.")
        yield Network(model, head)
        model.set_submodule(name, head)
