"""What the detectors that look for an object in one feature map share."""

import math
from collections.abc import Mapping, Sequence

from torch import Tensor

from empirical.detectors.detector import Detector
from empirical.detectors.subject import Subject
from theory.support.errors import listing

LEAST_CELLS = 25


class OneMap(Detector):
    """Reads the tap that was asked for. Otherwise it is shown all of them, until its fit sets `tap`."""

    needs = ("train", "taps")

    def __init__(self, tap: str | None) -> None:
        self.asked_tap, self.tap = tap, tap

    def ruled_out(self, subject: Subject, has_train: bool, has_val: bool, train_size: int | None = None) -> str | None:
        taps = (self.network(subject) if self.frozen_backbone and subject.mean else subject).taps
        if taps and self.asked_tap not in (None, *taps):
            return f"its tap must be one of {listing(taps)}, not {self.asked_tap!r}"
        return super().ruled_out(subject, has_train, has_val, train_size)

    def taps(self, subject: Subject) -> Sequence[str]:
        return subject.taps if self.tap is None else (self.tap,)


def deepest(maps: Mapping[str, Tensor], taps: Sequence[str]) -> str:
    """The last tap with cells enough to tell an object from its surroundings; failing that, with the most."""
    return max(reversed(taps), key=lambda tap: min(maps[tap].shape[2:].numel(), LEAST_CELLS))


def as_grid(maps: Tensor, x: Tensor) -> Tensor:
    """A column of tokens becomes the grid of the patches of `x`. The class and register tokens, which come first, go.

    >>> import torch
    >>> as_grid(torch.zeros(1, 8, 1 + 14 * 10, 1), torch.zeros(1, 3, 224, 160)).shape
    torch.Size([1, 8, 14, 10])
    """
    if maps.shape[3] > 1 or x.ndim < 4:
        return maps
    tokens, (height, width) = maps.shape[2], x.shape[2:]
    rows, columns = math.isqrt(tokens * height // width), math.isqrt(tokens * width // height)
    return maps[:, :, -rows * columns :, 0].unflatten(2, (rows, columns)) if rows and columns else maps
