"""Getting logits and feature maps from a network, whatever it returns. `examining.py` finds out how."""

from collections.abc import Mapping
from dataclasses import dataclass, field, is_dataclass
from typing import Any

import torch
from torch import Tensor

from empirical.models.layouts import FIRST
from empirical.models.taps import as_maps, widened


@dataclass(frozen=True)
class Readout:
    """The defaults suit a network that returns logits alone, and keeps channels first."""

    entry: str = ""  # which of the tensors that it returns tells the classes
    before_squashing: str | None = None  # the tap that gives the logits, if it ends in a softmax or the like
    channel_axes: Mapping[str, int] = field(default_factory=dict)  # by tap

    @property
    def taps(self) -> list[str]:
        """What must be recorded to get the logits."""
        return [self.before_squashing] if self.before_squashing else []

    def logits(self, output: Any, recorded: Mapping[str, list[Any]], n: int) -> Tensor:
        """(n, classes). One binary logit z becomes the pair (-z/2, z/2), whose softmax is its sigmoid."""
        value = recorded[self.before_squashing][0] if self.before_squashing else entries(output)[self.entry]
        z = widened(value).reshape(n, -1)
        return torch.cat([-z, z], 1) / 2 if z.shape[1] == 1 else z

    def maps(self, tap: str, recorded: Mapping[str, list[Any]], n: int) -> Tensor:
        return as_maps(tap, recorded[tap], n, self.channel_axes.get(tap, FIRST))


def entries(output: Any, name: str = "") -> dict[str, Tensor]:
    """The tensors that a network returns, by name.

    >>> list(entries(({"logits": torch.ones(1), "loss": None}, torch.ones(1))))
    ['[0][logits]', '[1]']
    """
    parts: Mapping[Any, Any] = {}
    if isinstance(output, Tensor):
        return {name: output}
    if hasattr(output, "logits"):
        parts = {"logits": output.logits}
    elif isinstance(output, Mapping):
        parts = output
    elif isinstance(output, tuple | list):
        parts = dict(enumerate(output))
    elif is_dataclass(output):
        parts = vars(output)
    return {path: value for key, part in parts.items() for path, value in entries(part, f"{name}[{key}]").items()}
