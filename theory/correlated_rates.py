"""Exact accuracies and detection rates of the correlated model's Bayes classifier."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit, ndtr

from .correlated import CorrelatedModel
from .logits import Magnitude, magnitude_auroc
from .metrics import TPR, Floats
from .quadrature import normal_density, probability, root
from .support.errors import InputError
from .top_two import TopTwo, top_two_auroc

SIGNS = np.array([-1.0, 1.0])  # of classes and environments 0 and 1


@dataclass(frozen=True)
class CorrelatedRates:
    """Inputs are ranked by the gap between the top two logits, which for two classes is MSP's and energy's ranking."""

    fpr95: float
    auroc: float
    follow_rate: float  # the share of spurious OOD that is given its environment's class
    accuracy: float
    worst_group_accuracy: float
    group_accuracies: list[list[float]]  # classes x environments


def exact_rates(model: CorrelatedModel) -> CorrelatedRates:
    """Closed forms for two classes with g seen exactly; otherwise integrals in one dimension.

    >>> round(exact_rates(CorrelatedModel(a=2, rho=0.5)).fpr95, 3)
    0.671
    """
    if model.classes > 2:
        return many_class_rates(model)
    return _bayes_logit(model).rates()


def exact_fpr95(model: CorrelatedModel) -> float:
    """The same alone, which spares the AUROC's work."""
    return exact_rates(model).fpr95 if model.classes > 2 else _bayes_logit(model).fpr95()


@dataclass(frozen=True, eq=False)
class TwoClassLogit:
    """It is N(+-a + shift, 1) on ID inputs, and N(shift, tau^2) on OOD."""

    model: CorrelatedModel
    a: float
    tau: float
    shifts: Floats
    given_env: Floats  # the chance of each shift in each environment

    def fpr95(self) -> float:
        inside, outside = self._magnitudes()
        return outside.reaching(root(lambda threshold: inside.reaching(threshold) - TPR, 0, inside.mean.max()))

    def rates(self) -> CorrelatedRates:
        second_class = self.given_env @ (ndtr(self.shifts / self.tau) if self.tau else np.heaviside(self.shifts, 0))
        follow_rate = self.model.test_groups.sum(axis=0) @ [1 - second_class[0], second_class[1]]
        accuracies = ndtr(self.a + SIGNS[:, None] * self.shifts) @ self.given_env.T
        return _rates(self.model, self.fpr95(), magnitude_auroc(*self._magnitudes()), follow_rate, accuracies)

    def _magnitudes(self) -> tuple[Magnitude, Magnitude]:
        weights, means = self.model.test_groups @ self.given_env, self.a * SIGNS[:, None] + self.shifts
        inside = Magnitude(weights.ravel(), np.abs(means).ravel(), np.ones(means.size))
        return inside, Magnitude(weights.sum(axis=0), np.abs(self.shifts), np.full(self.shifts.size, self.tau))


def many_class_rates(model: CorrelatedModel) -> CorrelatedRates:
    """For any number of classes, with g seen exactly."""
    if model.b is not None:
        raise InputError(f"An environment seen through noise is solved for two classes, not {model.classes}. Omit b.")
    lead = np.full(model.classes, np.sqrt(2) * model.a)
    weight, shift = model.test_groups.T, np.log(model.training_groups.T) / lead[0]
    inside, outside = TopTwo(weight, shift, lead), TopTwo(weight, shift, np.zeros_like(lead), model.tau)
    threshold = root(lambda value: inside.reaching(value) - TPR, 0, inside.widest, rtol=1e-12)
    accuracies, _ = TopTwo(np.ones_like(weight), shift, lead).wins()
    follow_rate = np.trace(np.add(*outside.wins()))
    return _rates(model, outside.reaching(threshold), top_two_auroc(inside, outside), follow_rate, accuracies.T)


def _bayes_logit(model: CorrelatedModel) -> TwoClassLogit:
    """In units of its standard deviation, 2a."""
    evidence, given_env = (SIGNS * logit(model.rho), np.eye(2)) if model.b is None else _noisy_evidence(model, model.b)
    return TwoClassLogit(model, model.a, model.tau, (logit(model.priors[1]) + evidence) / (2 * model.a), given_env)


def _noisy_evidence(model: CorrelatedModel, b: float) -> tuple[Floats, Floats]:
    """The log-odds 2 artanh((2 rho - 1) tanh(b z_e)) on a grid of z_e ~ N(+-b, 1), and each point's share in each g.

    The grid is fine enough for the steepest function that is averaged over it.
    """
    step = 0.35 * min(1, model.a, model.a * model.tau, b or 1) / (b or 1)
    z = np.arange(-b - 7.5, b + 7.5, step)
    agree, differ = model.rho * np.exp(SIGNS[:, None] * b * z), (1 - model.rho) * np.exp(-SIGNS[:, None] * b * z)
    first, second = np.log(agree + differ)
    return second - first, step * normal_density(z - b * SIGNS[:, None])


def _rates(model: CorrelatedModel, fpr95: float, auroc: float, follow: float, accuracies: Floats) -> CorrelatedRates:
    accuracies = accuracies.clip(0, 1)
    accuracy = probability(np.sum(model.test_groups * accuracies))
    return CorrelatedRates(fpr95, auroc, probability(follow), accuracy, float(accuracies.min()), accuracies.tolist())
