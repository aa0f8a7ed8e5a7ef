"""Which axis of each layer's values holds the channels. A shape alone does not tell: 8 x 16 x 32 could be either."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from empirical.models.taps import INPUT

FIRST, LAST = 1, -1
CHANNELS_FIRST = (nn.Conv1d, nn.Conv2d, nn.BatchNorm1d, nn.BatchNorm2d, nn.GroupNorm)


@dataclass(frozen=True)
class Layout:
    """What is kept of the tokens or maps of one layer."""

    shape: torch.Size  # for one image
    varies_more_along_last: bool  # than along the first axis

    @classmethod
    def of(cls, value: Tensor) -> Self:
        """The first image must be noise. Then one row looks like the next, whereas channels differ."""
        first, last = (value[0].movedim(axis, 0).flatten(1).float().mean(1).var(correction=0) for axis in (0, -1))
        return cls(value.shape[1:], bool(last > first))


def channel_axes(model: nn.Module, recorded: Mapping[str, list[Any]], image: torch.Size) -> dict[str, int]:
    """A value is laid out as those of the same shape are, that some convolution or some linear layer works on."""
    layouts = {tap: calls[0] for tap, calls in recorded.items() if calls and isinstance(calls[0], Layout)}
    first: set[tuple[int, ...]] = set()
    last: set[tuple[int, ...]] = set()
    for tap, layout in layouts.items():
        layer, shape = model.get_submodule(tap.removesuffix(INPUT)), layout.shape
        if isinstance(layer, CHANNELS_FIRST):
            first |= {shape, (shape[0], shape[1:].numel())}  # also once it is flattened
        elif isinstance(layer, nn.Linear) or type(layer) is nn.LayerNorm:  # its subclasses may work on the first axis
            last.add(shape)

    def is_last(layout: Layout) -> bool:
        shape = layout.shape
        if (shape in first) != (shape in last):
            return shape in last
        if len(shape) == 2:  # tokens
            return True
        if shape in first:
            return layout.varies_more_along_last
        (a, b, c), height, width = shape, image[-2], image[-1]
        return a * width == b * height and b * width != c * height

    return {tap: LAST if is_last(layout) else FIRST for tap, layout in layouts.items()}
