"""Deviations of Gram matrices (Sastry and Oore, 2020)."""

import warnings
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from empirical.detectors.detector import Detector, Pass, Passes
from empirical.detectors.gaussians import membership
from empirical.detectors.gram_rows import gram_rows
from empirical.detectors.subject import Outputs, Subject
from theory.support.errors import listing

Ranges = dict[str, Tensor]  # for each tap, the least and the greatest values: (2, classes, orders x channels)


class Gram(Detector):
    """How far the row sums of each tap's Gram matrices, of orders 1 to 10, leave their range in training.

    Ranges are kept for each predicted class. A tap's deviation is divided by the top softmax probability, and by its
    mean on validation images; the score is minus the sum over taps.
    """

    needs = ("train", "val", "taps")

    def taps(self, subject: Subject) -> Sequence[str]:
        return subject.gram_taps

    def passes(self, subject: Subject) -> Passes:
        self.ranges: Ranges = {}
        counts = yield Pass("train", partial(_widen, self.ranges, False))
        predicted, labelled = torch.stack(counts).sum(0) > 0
        if unpredicted := (labelled & ~predicted).nonzero().flatten().tolist():
            message = f"No training image is predicted as class {listing(unpredicted)}; gram takes its range by label."
            warnings.warn(message, stacklevel=2)
            by_label: Ranges = {}
            yield Pass("train", partial(_widen, by_label, True))
            for tap, bounds in self.ranges.items():
                bounds[:, unpredicted] = by_label[tap][:, unpredicted]
        if absent := (~labelled & ~predicted).nonzero().flatten().tolist():
            for low, high in self.ranges.values():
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
            low, high = (bound.index_select(0, predicted) for bound in bounds)
            nearest = torch.clamp(v, low, high, out=low)
            deviations[tap] = v.sub_(nearest).div_(nearest.add_(1e-6).abs_().clamp_(min=1e-13)).abs_().sum(1)
        return torch.stack([deviations[tap] for tap in out.subject.gram_taps], 1) / confidence[:, None]


def _widen(ranges: Ranges, by_label: bool, out: Outputs) -> Tensor:
    """Stretch the ranges over a batch, and count its images by predicted class and by label."""
    classes, predicted = out.logits.shape[1], out.logits.argmax(1)
    for tap in dict.fromkeys(out.subject.gram_taps):
        v = gram_rows(out.taps[tap]).flatten(1)
        if tap not in ranges:
            empty = v.new_full((classes, v.shape[1]), torch.inf)
            ranges[tap] = torch.stack([empty, -empty])
        index = (out.y if by_label else predicted)[:, None].expand_as(v)
        ranges[tap][0].scatter_reduce_(0, index, v, "amin")
        ranges[tap][1].scatter_reduce_(0, index, v, "amax")
    return torch.stack([membership(each, classes).sum(0) for each in (predicted, out.y)])
