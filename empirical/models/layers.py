"""Finding a network's head and stages, from what its layers give in one forward pass."""

from collections import Counter
from collections.abc import Iterator
from itertools import count

import torch
from torch import Tensor, nn

from empirical.models.examining import call, named_layers
from empirical.models.layouts import FIRST
from empirical.models.modes import uncompiled
from empirical.models.randomness import RandomStream
from empirical.models.readout import Readout
from empirical.models.taps import INPUT, recording

LIBRARIES = ("torchvision.models.", "timm.models.", "transformers.models.")
MOST_TAPS = 4


@torch.no_grad()
def find_head(model: nn.Module, readout: Readout, x: Tensor) -> str | None:
    """The linear layer that runs once, and whose output is the logits."""
    linear = [name for name, layer in named_layers(model).items() if isinstance(layer, nn.Linear)]
    taps = [*linear, *(name + INPUT for name in linear), *readout.taps]

    def if_vectors(value: Tensor) -> Tensor | None:
        return value.clone() if value.numel() == len(x) * max(value.shape[1:], default=1) else None

    with RandomStream(0).drawing(), uncompiled(), recording(model, taps, if_vectors) as recorded:
        logits = readout.logits(call(model, x), recorded, len(x))
    for name in reversed(linear):
        seen = recorded[name] + recorded[name + INPUT]
        on_vectors = len(seen) == 2 and all(isinstance(each, Tensor) for each in seen)
        if on_vectors and torch.equal(Readout().logits(seen[0], {}, len(x)), logits):
            return name
    return None


@torch.no_grad()
def find_taps(model: nn.Module, readout: Readout, x: Tensor) -> tuple[str, ...]:
    """The end of each of the last stages; or, if the resolution never changes, of each quarter of the blocks.

    That describes the networks of torchvision, timm and transformers. Of any other, nothing is assumed.
    """
    if not any(type(layer).__module__.startswith(LIBRARIES) for layer in model.modules()):
        return ()
    layers, clock = named_layers(model), count()
    with (
        RandomStream(0).drawing(),
        uncompiled(),
        recording(model, list(layers), lambda v: (next(clock), v.shape)) as seen,
    ):
        call(model, x)
    once = {name: calls[0] for name, calls in seen.items() if len(calls) == 1 and isinstance(calls[0], tuple)}
    positions = {
        name: shape[1:].numel() // shape[readout.channel_axes.get(name, FIRST)]
        for name, (_, shape) in once.items()
        if len(shape) in (3, 4) and shape[0] == len(x) and shape[1:].numel() > max(shape[1:])  # no mere vector
    }
    parts = [name for name in _parts(model, "", model, set(filter(seen.get, seen))) if positions.get(name, 0) > 1]
    parts.sort(key=lambda name: once[name][0])
    stage_ends = {positions[name]: name for name in parts}
    if len(stage_ends) > 2 or not parts:
        return tuple(sorted(stage_ends.values(), key=parts.index))[-MOST_TAPS:]
    kinds = {name: (type(layers[name]), name.rpartition(".")[0]) for name in parts if any(layers[name].children())}
    commonest = Counter(reversed(kinds.values())).most_common(1)
    blocks = [name for name, kind in kinds.items() if kind == commonest[0][0]] or parts
    return tuple(dict.fromkeys(blocks[-(-len(blocks) * (i + 1) // MOST_TAPS) - 1] for i in range(MOST_TAPS)))


def _parts(layer: nn.Module, prefix: str, model: nn.Module, called: set[str]) -> Iterator[str]:
    """The layer's children; and those of any child that is a mere list, or holds most of the model."""
    for own_name, child in layer.named_children():
        name = prefix + own_name
        if name not in called or 2 * len(list(child.modules())) > len(list(model.modules())):
            yield from _parts(child, f"{name}.", model, called)
        yield name
