"""What a detector is shown: one forward pass over a batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from theory.errors import InputError

if TYPE_CHECKING:
    from empirical.detectors.subject import Subject

NO_HEAD = "it reads the penultimate feature, and the model's last layer is not known: name it as `head`"


@dataclass(frozen=True)
class Outputs:
    """Every tensor has one row per image and lies on the model's device. Detectors share them, so write to none."""

    subject: "Subject"  # the network that gave `features` and `taps`
    x: Tensor  # the normalised images
    logits: Tensor  # (n, classes); always the classifier's, also for a detector on the frozen backbone
    penultimate: Tensor  # `features`, but with no columns if the head is not known
    taps: dict[str, Tensor] = field(default_factory=dict)  # (n, channels, height, width); tokens fill one column
    y: Tensor = field(default_factory=lambda: torch.empty(0))  # class indices, while fitting
    env: Tensor = field(default_factory=lambda: torch.empty(0))  # environment indices, or zeros, while fitting
    attached: "Outputs | None" = None  # the same with autograd's graph, if a detector asked for gradients

    @property
    def features(self) -> Tensor:
        """The head's input, (n, dim)."""
        if self.subject.head is None:
            raise InputError(f"A detector cannot run: {NO_HEAD}.")
        return self.penultimate

    def ascend(self, objective: Callable[["Outputs"], Tensor], step: float) -> Tensor:
        """Move each pixel by `step`, in units before normalisation, the way that raises the image's `objective`."""
        if self.attached is None:
            raise InputError("A detector that perturbs images must list 'gradient' in its `needs`.")
        with torch.enable_grad():
            total = objective(self.attached).sum()
        if not total.requires_grad:
            raise InputError("No gradient reaches the model's input. Leave out odin and mahalanobis, which need one.")
        (gradient,) = torch.autograd.grad(total, self.attached.x, retain_graph=True)
        return torch.addcdiv(self.x, gradient.sign(), self.subject.channel_std(self.x), value=step)

    def summary(self) -> "Outputs":
        """Without the images and maps: small enough to keep for a whole set."""
        return replace(self, x=self.x.new_empty(len(self.x), 0), taps={}, attached=None)


def joined(summaries: Sequence[Outputs]) -> Outputs:
    """The summaries of several batches as one."""
    names = ("x", "logits", "penultimate", "y", "env")
    columns = {name: torch.cat([getattr(summary, name) for summary in summaries]) for name in names}
    return Outputs(summaries[0].subject, taps={}, attached=None, **columns)


def pooled(maps: Tensor) -> Tensor:
    """Average over space, or over tokens: (n, channels)."""
    return maps.mean((2, 3))
