"""Deviations of Gram matrices (Sastry and Oore, 2020)."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from empirical.detectors.detector import Detector, Pass, Passes, number
from empirical.detectors.gram_rows import gram_rows
from empirical.detectors.outputs import Outputs
from empirical.detectors.subject import Subject
from theory.errors import listing


class Gram(Detector):
    """How far the row sums of each tap's Gram matrices, of orders 1 to `powers`, leave their range in training.

    Ranges are kept for each predicted class. A tap's deviation is divided by the top softmax probability, and by its
    mean on validation images; the score is minus the sum over taps.
    """

    needs = ("train", "val", "taps")

    def __init__(self, powers: int = 10) -> None:
        self.powers = number("powers", powers, whole=True)

    def taps(self, subject: Subject) -> Sequence[str]:
        return subject.gram_taps

    def passes(self, subject: Subject) -> Passes:
        self.low = self.high = torch.empty(0)
        labels = torch.cat((yield Pass("train", partial(self._widen, False)))).unique()
        unseen = self.low[:, 0].isinf()
        if unpredicted := labels[unseen[labels]].tolist():
            message = f"No training image is predicted as class {listing(unpredicted)}; gram takes its range by label."
            warnings.warn(message, stacklevel=2)
            low, high, self.low = self.low, self.high, torch.empty(0)
            yield Pass("train", partial(self._widen, True))
            self.low, self.high = self.low.where(unseen[:, None], low), self.high.where(unseen[:, None], high)
        absent = self.low[:, 0].isinf()  # from the training set altogether
        self.low[absent], self.high[absent] = self.low.amin(0), self.high.amax(0)
        val = torch.cat((yield Pass("val", self._deviations)))
        self.weights = -1 / (val.mean(0) + 1e-7)
        return val @ self.weights

    def score(self, out: Outputs) -> Tensor:
        return self._deviations(out) @ self.weights

    def _rows(self, out: Outputs) -> Iterator[tuple[str, Tensor]]:
        for tap in dict.fromkeys(out.subject.gram_taps):
            yield tap, gram_rows(out.taps[tap], self.powers).flatten(1)

    def _widen(self, by_label: bool, out: Outputs) -> Tensor:
        rows = torch.cat([v for _, v in self._rows(out)], 1)
        if not self.low.numel():
            self.low = rows.new_full((out.logits.shape[1], rows.shape[1]), torch.inf)
            self.high = -self.low
        index = (out.y if by_label else out.logits.argmax(1))[:, None].expand_as(rows)
        self.low.scatter_reduce_(0, index, rows, "amin")
        self.high.scatter_reduce_(0, index, rows, "amax")
        return out.y

    def _deviations(self, out: Outputs) -> Tensor:
        """(n, taps)"""
        confidence, predicted = out.logits.double().softmax(1).max(1)
        deviations, start = {}, 0
        for tap, v in self._rows(out):
            low, high = (bound[:, start : start + v.shape[1]][predicted] for bound in (self.low, self.high))
            nearest = v.clamp(low, high)
            deviations[tap] = (v - nearest).div_(nearest.add_(1e-6)).abs_().sum(1)
            start += v.shape[1]
        return torch.stack([deviations[tap] for tap in out.subject.gram_taps], 1) / confidence[:, None]
