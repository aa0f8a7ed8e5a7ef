"""Deviations of Gram matrices (Sastry and Oore, 2020)."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from empirical.detectors.detector import Detector, Pass, Passes
from empirical.detectors.gaussians import membership
from empirical.detectors.gram_rows import gram_rows
from empirical.detectors.subject import Outputs, Subject
from theory.support.errors import listing

MOST_CLASSES_IN_FULL = 100  # with more, the ranges are rounded to bfloat16: ResNet-18's take 0.84 MB for each class


class Gram(Detector):
    """How far the row sums of each tap's Gram matrices, of orders 1 to 10, leave their range in training.

    Ranges are kept for each predicted class. A tap's deviation is divided by the top softmax probability, and by its
    mean on validation images; the score is minus the sum over taps.
    """

    needs = ("train", "val", "taps")

    def taps(self, subject: Subject) -> Sequence[str]:
        return subject.gram_taps

    def passes(self, subject: Subject) -> Passes:
        self.ranges: dict[str, Tensor] = {}  # each tap's least and greatest values: (2, classes, orders x channels)
        counts = yield Pass("train", self._widen_by_prediction)
        predicted, labelled = torch.stack(counts).sum(0) > 0
        if unpredicted := (labelled & ~predicted).nonzero().flatten().tolist():
            message = f"No training image is predicted as class {listing(unpredicted)}; gram takes its range by label."
            warnings.warn(message, stacklevel=2)
            yield Pass("train", lambda out: self._widen(out, out.y, ~predicted[out.y]))
        if absent := (~labelled & ~predicted).nonzero().flatten().tolist():
            for low, high in map(_as_floats, self.ranges.values()):
                low[absent], high[absent] = low.amin(0), high.amax(0)
        val = torch.cat((yield Pass("val", self._deviations)))
        self.weights = -1 / (val.mean(0) + 1e-7)
        return val @ self.weights

    def score(self, out: Outputs) -> Tensor:
        return self._deviations(out) @ self.weights

    def _deviations(self, out: Outputs) -> Tensor:
        """(n, taps)"""
        confidence, predicted = out.logits.double().softmax(1).max(1)
        deviations = {}
        for tap, bounds in self.ranges.items():
            v = gram_rows(out.taps[tap]).flatten(1)
            low, high = (bound.index_select(0, predicted).to(v.dtype) for bound in _as_floats(bounds))
            nearest = torch.clamp(v, low, high, out=low)
            deviations[tap] = v.sub_(nearest).div_(nearest.add_(1e-6).abs_().clamp_(min=1e-13)).abs_().sum(1)
        return torch.stack([deviations[tap] for tap in out.subject.gram_taps], 1) / confidence[:, None]

    def _widen_by_prediction(self, out: Outputs) -> Tensor:
        """Returns the number of the batch's images in each class, by prediction and by label."""
        predicted = out.logits.argmax(1)
        self._widen(out, predicted)
        return torch.stack([membership(each, out.logits.shape[1]).sum(0) for each in (predicted, out.y)])

    def _widen(self, out: Outputs, class_of: Tensor, images: Tensor | slice = slice(None)) -> None:
        """Stretch the range of each of those images' class until it holds the image."""
        for tap in dict.fromkeys(out.subject.gram_taps):
            v = gram_rows(out.taps[tap]).flatten(1)[images]
            if tap not in self.ranges:
                self.ranges[tap] = _empty_ranges(v, out.logits.shape[1])
            low, high = _as_floats(self.ranges[tap])
            v, index = v.to(low.dtype), class_of[images, None].expand_as(v)
            low.scatter_reduce_(0, index, v, "amin")
            high.scatter_reduce_(0, index, v, "amax")


def _empty_ranges(v: Tensor, classes: int) -> Tensor:
    rounded = classes > MOST_CLASSES_IN_FULL
    bounds = v.new_full((2, classes, v.shape[1]), torch.inf, dtype=torch.bfloat16 if rounded else v.dtype)
    bounds[1] = -torch.inf
    return bounds.view(torch.int16) if rounded else bounds


def _as_floats(bounds: Tensor) -> Tensor:
    """A view. Rounded ranges are held as their bits, since they are saved through NumPy, which has no bfloat16."""
    return bounds.view(torch.bfloat16) if bounds.dtype == torch.int16 else bounds
