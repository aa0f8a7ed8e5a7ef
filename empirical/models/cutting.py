"""Lending a classifier out for training, as a `Network` that gives logits and features."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from empirical.models import resnets
from empirical.models.classifier import Classifier, Network, Prediction
from empirical.models.examining import examine
from empirical.models.modes import in_mode
from empirical.models.randomness import RandomStream
from empirical.models.readout import Readout
from empirical.models.taps import INPUT, pooled, recording


@contextmanager
def cut(classifier: Classifier, example: Tensor) -> Iterator[Network]:
    """A network that just returns its last linear layer's output is cut before that layer. Any other stays whole."""
    model, name = classifier.model, classifier.last_linear
    head, channels_last = model.get_submodule(name), _takes_channels_last(model, example)
    scoring, training = (
        examine(model, example, head=name, n_classes=classifier.n_classes, training=mode) for mode in (False, True)
    )
    if any(each.entry or each.taps for each in (scoring, training)) or not _ends_in(model, name, example):
        yield _WholeNetwork(_Reader(model, name, scoring, training), nn.Identity(), channels_last)
    else:
        with _without(model, name):
            yield Network(model, head, channels_last)


class _Reader(nn.Module):
    """Runs the whole model, and gives its logits and its head's input. Auxiliary outputs are dropped."""

    def __init__(self, model: nn.Module, head: str, scoring: Readout, training: Readout) -> None:
        super().__init__()
        self.model, self.tap, self.readouts = model, head + INPUT, {False: scoring, True: training}

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        readout = self.readouts[self.training]
        with recording(self.model, [self.tap, *readout.taps]) as recorded:
            output = self.model(x)
        return readout.logits(output, recorded, len(x)), pooled(readout.maps(self.tap, recorded, len(x)))


class _WholeNetwork(Network):
    def forward(self, x: Tensor) -> Prediction:
        return Prediction(*self.body(self.laid_out(x)))


@contextmanager
def _without(model: nn.Module, name: str) -> Iterator[None]:
    layer = model.get_submodule(name)
    model.set_submodule(name, nn.Identity())
    try:
        yield
    finally:
        model.set_submodule(name, layer)


@torch.no_grad()
def _ends_in(model: nn.Module, name: str, example: Tensor) -> bool:
    if resnets.is_plain(model):
        return True
    head = model.get_submodule(name)
    with RandomStream(0).drawing(), in_mode(model, training=False):
        logits = model(example.clone(memory_format=torch.contiguous_format))
        try:
            with _without(model, name):
                features = model(example.clone(memory_format=torch.contiguous_format))
            return logits.ndim == 2 and logits.shape[1] > 1 and torch.equal(head(features), logits)
        except (RuntimeError, AttributeError):  # it does more with that layer than to call it last
            return False


@torch.no_grad()
def _takes_channels_last(model: nn.Module, example: Tensor) -> bool:
    """`view` fails on maps in that layout."""
    if resnets.is_plain(model):
        return True
    kernels = {name: value for name, value in model.named_parameters() if value.ndim == 4}
    turned = {name: value.clone(memory_format=torch.channels_last) for name, value in kernels.items()}
    with RandomStream(0).drawing(), in_mode(model, training=True):
        try:
            torch.func.functional_call(model, turned, (example.clone(memory_format=torch.channels_last),))
        except Exception:  # any other cause shows again, with a message, when the network is examined
            return False
    return True
