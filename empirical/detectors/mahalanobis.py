"""The Mahalanobis detector (Lee, Lee, Lee and Shin, 2018)."""

from collections import defaultdict
from functools import partial

import numpy as np
import torch
from torch import Tensor

from empirical.detectors.detector import Detector, Pass, Passes, flag, number
from empirical.detectors.gaussians import RIDGE, Moments, closeness
from empirical.detectors.msp import log_odds
from empirical.detectors.subject import Outputs, Subject
from empirical.models.taps import pooled

FGSM_STEP = 0.05
EPS_CHOICES = (0.0, 0.0005, 0.001, 0.0014, 0.002, 0.005, 0.01)


class Mahalanobis(Detector):
    """At each tap, minus half the squared distance to the nearest class mean under a shared covariance.

    A logistic regression joins the taps; it learns to tell validation images from their FGSM copies. With `eps`, the
    image first takes a step towards the nearest mean, separately for each tap; "auto" picks the step with which the
    regression fits best. `last` reads the penultimate feature alone, and so needs no validation images.

    The regression's weights are kept at 0 or above. As published (`monotone=False`) a tap may get a negative one, and
    then an image far enough from the training set looks in-distribution.
    """

    def __init__(self, last: bool = False, eps: float | str = 0.0, monotone: bool = True, ridge: float = RIDGE) -> None:
        self.last, self.monotone = flag("last", last), flag("monotone", monotone)
        self.ridge = number("ridge", ridge, zero=True)
        self.choices = EPS_CHOICES if eps == "auto" else (number("eps", eps, zero=True),)
        self.needs = ("train", "head" if last else "taps")
        if not last or eps == "auto":
            self.needs += ("val",)
        if any(self.choices):
            self.needs += ("gradient",)

    def passes(self, subject: Subject) -> Passes:
        moments: dict[int, Moments] = defaultdict(Moments)

        def add(out: Outputs) -> None:
            for i, features in enumerate(self._layers(out)):
                moments[i].add(features, out.y, out.logits.shape[1])

        yield Pass("train", add)
        self.gaussians = [layer.gaussians(self.ridge) for layer in moments.values()]
        if "val" not in self.needs:
            self.eps = self.choices[0]
            return None
        val = torch.cat((yield Pass("val", partial(self._clean_and_attacked, subject), gradient=True)))
        fits = [_regression(choice, self.monotone) for choice in val.cpu().numpy().transpose(1, 2, 0, 3)]
        best = min(range(len(fits)), key=lambda i: fits[i][0])
        self.eps, self.weights, self.bias = self.choices[best], val.new_tensor(fits[best][1]), fits[best][2]
        return self._join(val[:, best, 0])

    def score(self, out: Outputs) -> Tensor:
        return self._join(self._per_layer(out, (self.eps,))[:, 0])

    def _join(self, layers: Tensor) -> Tensor:
        return layers[:, 0] if layers.shape[1] == 1 else layers @ self.weights + self.bias

    def _layers(self, out: Outputs) -> list[Tensor]:
        return [out.features] if self.last else [pooled(out.taps[tap]) for tap in out.subject.taps]

    def _layer(self, i: int, out: Outputs) -> Tensor:
        return closeness(out.features if self.last else pooled(out.taps[out.subject.taps[i]]), *self.gaussians[i])

    def _per_layer(self, out: Outputs, steps: tuple[float, ...]) -> Tensor:
        """(n, steps, layers)"""
        columns, taps = [], self.taps(out.subject)
        for i in range(len(self.gaussians)):
            direction = out.ascend(partial(self._layer, i), 1.0) - out.x if any(steps) else 0
            moved = (out.subject.forward(out.x + eps * direction, taps[i : i + 1]) if eps else out for eps in steps)
            columns.append(torch.stack([self._layer(i, each) for each in moved], 1))
        return torch.stack(columns, 2)

    def _clean_and_attacked(self, classifier: Subject, out: Outputs) -> Tensor:
        """(n, steps, 2, layers). The attack is on the classifier, even if the taps are the frozen backbone's."""
        target = out if out.subject is classifier else classifier.forward(out.x, gradient=True)
        x = target.ascend(lambda each: -log_odds(each.logits, out.y), FGSM_STEP)
        attacked = out.subject.forward(x, self.taps(out.subject), gradient=any(self.choices))
        return torch.stack([self._per_layer(each, self.choices) for each in (out, attacked)], 2)


def _regression(scores: np.ndarray, monotone: bool) -> tuple[float, np.ndarray, float]:
    """The loss, weights and bias that tell `scores[0]` from `scores[1]`, each (n, layers).

    The layers are standardised and their weights have a unit L2 penalty, so a fit exists even if the sets separate.
    """
    from scipy.optimize import minimize

    x, sign = np.concatenate(scores), np.repeat([1, -1], scores.shape[1])
    centre, spread = x.mean(0), np.where(x.std(0) > 0, x.std(0), 1)
    signed = sign[:, None] * np.c_[(x - centre) / spread, np.ones(len(x))]

    def objective(w: np.ndarray) -> tuple[float, np.ndarray]:
        losses, penalised = np.logaddexp(0, -signed @ w), np.r_[w[:-1], 0]
        return losses.sum() + penalised @ penalised / 2, np.expm1(-losses) @ signed + penalised

    bounds = [(0 if monotone else None, None)] * x.shape[1] + [(None, None)]
    best = minimize(objective, np.zeros(len(bounds)), jac=True, bounds=bounds, tol=1e-15)
    weights = best.x[:-1] / spread
    if not weights.any():  # no layer tells the sets apart; equal weights at least still rank by distance
        weights = 1 / spread
    return best.fun, weights, float(best.x[-1] - centre @ weights)
