"""A network that was exported as a graph, made to look like any other."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from empirical.models.loader import channels_come_last
from theory.support.errors import InputError

Graph = Callable[[Tensor], dict[str, Tensor]]  # from a batch to the outputs, by name


class Exported(nn.Module):
    """`shape` is that of the graph's input, with None where it takes any size.

    If it ends in a linear layer, that is given as `head`, and the graph's one output is the head's input.
    """

    def __init__(self, graph: Graph, shape: Sequence[int | None], head: nn.Linear | None) -> None:
        super().__init__()
        self.graph, self.shape, self.head = graph, tuple(shape), head

    def forward(self, x: Tensor) -> Tensor | dict[str, Tensor]:
        x, batch = self._laid_out(x), self.shape[0]
        parts = [self._run(part, batch) for part in x.split(batch)] if batch else [self._run(x, len(x))]
        outputs = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        if self.head is None:
            return outputs
        (features,) = outputs.values()
        return self.head(features.to(self.head.weight))

    def _laid_out(self, x: Tensor) -> Tensor:
        x = x.permute(0, 2, 3, 1) if channels_come_last(self.shape) else x
        if any(wanted not in (None, size) for wanted, size in zip(self.shape[1:], x.shape[1:], strict=True)):
            wanted, given = (" x ".join(str(size or "any") for size in each[1:]) for each in (self.shape, x.shape))
            raise InputError(
                f"The model takes images of {wanted}, not {given}. Check --input-size, or give --transform."
            )
        return x

    def _run(self, x: Tensor, batch: int) -> dict[str, Tensor]:
        """A batch that is too short is filled up with its last image."""
        full = torch.cat([x, x[-1:].expand(batch - len(x), *x.shape[1:])]) if len(x) < batch else x
        outputs = self.graph(full.contiguous())
        return {name: value[: len(x)] for name, value in outputs.items() if value.shape[:1] == (batch,)}


def linear_layer(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    """`weight` is classes x features."""
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.weight = nn.Parameter(weight.float().contiguous())
    layer.bias = nn.Parameter(layer.weight.detach()[:, 0] * 0 + (0 if bias is None else bias.float().flatten()))
    return layer
