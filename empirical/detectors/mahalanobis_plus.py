"""Mahalanobis++ (Müller and Hein, 2025)."""

from torch import Tensor

from empirical.detectors.detector import Detector, Pass, Passes, number
from empirical.detectors.gaussians import RIDGE, Moments, closeness, unit
from empirical.detectors.subject import Outputs, Subject


class MahalanobisPlus(Detector):
    """Minus half the squared Mahalanobis distance from the normalised feature to the nearest class mean."""

    needs = ("train", "head")

    def __init__(self, ridge: float = RIDGE) -> None:
        self.ridge = number("ridge", ridge, zero=True)

    def passes(self, subject: Subject) -> Passes:
        moments = Moments()
        yield Pass("train", lambda out: moments.add(unit(out.features), out.y, out.logits.shape[1]))
        self.gaussians = moments.gaussians(self.ridge)
        return None

    def score(self, out: Outputs) -> Tensor:
        return closeness(unit(out.features), *self.gaussians)
