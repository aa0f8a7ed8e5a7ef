"""Exact accuracies and detection rates of the correlated model's Bayes classifier."""

from collections.abc import Callable
from dataclasses import dataclass, replace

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


@dataclass(frozen=True)
class ThresholdCosts:
    """What three thresholds do, each of which keeps 95% of something. Inputs are ranked as in `CorrelatedRates`."""

    worst_group_rejected: float  # at FPR95's, which keeps 95% of the test set
    skewed_fpr95: float  # spurious OOD accepted while 95% of inputs that are as correlated as training are kept
    skewed_worst_group_rejected: float
    per_group_fpr95: float  # while at least 95% of every group are kept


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


def threshold_costs(model: CorrelatedModel) -> ThresholdCosts:
    """Where logit(r) is a^2, a rare group's scores are those of spurious OOD, and to keep it is to accept that.

    >>> round(threshold_costs(CorrelatedModel(a=2, rho=1 / (1 + np.exp(-4)))).per_group_fpr95, 9)
    0.95
    """
    if model.classes > 2:
        inside, outside = _top_two(model)
        groups = replace(inside, weight=np.ones_like(inside.weight))
        return _costs(model, lambda gap: groups.reaching_by_group(gap).T, outside.reaching, inside.widest)
    return _bayes_logit(model).costs()


def _costs(
    model: CorrelatedModel, kept: Callable[[float], Floats], accepted: Callable[[float], float], highest: float
) -> ThresholdCosts:
    """At a threshold, `kept` gives each group's share, as classes x environments, and `accepted` spurious OOD's."""

    def keeping(summary: Callable[[Floats], float]) -> float:
        return root(lambda threshold: summary(kept(threshold)) - TPR, 0, highest, rtol=1e-12)

    test = keeping(lambda shares: np.sum(model.test_groups * shares))
    skewed = keeping(lambda shares: np.sum(model.training_groups * shares))
    return ThresholdCosts(
        worst_group_rejected=probability(1 - kept(test).min()),
        skewed_fpr95=accepted(skewed),
        skewed_worst_group_rejected=probability(1 - kept(skewed).min()),
        per_group_fpr95=accepted(keeping(np.min)),
    )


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

    def costs(self) -> ThresholdCosts:
        means = self.a * SIGNS[:, None] + self.shifts

        def kept(threshold: float) -> Floats:
            return (ndtr(means - threshold) + ndtr(-means - threshold)) @ self.given_env.T

        return _costs(self.model, kept, self._magnitudes()[1].reaching, np.abs(means).max())

    def _magnitudes(self) -> tuple[Magnitude, Magnitude]:
        weights, means = self.model.test_groups @ self.given_env, self.a * SIGNS[:, None] + self.shifts
        inside = Magnitude(weights.ravel(), np.abs(means).ravel(), np.ones(means.size))
        return inside, Magnitude(weights.sum(axis=0), np.abs(self.shifts), np.full(self.shifts.size, self.tau))


def many_class_rates(model: CorrelatedModel) -> CorrelatedRates:
    """For any number of classes, with g seen exactly."""
    inside, outside = _top_two(model)
    threshold = root(lambda value: inside.reaching(value) - TPR, 0, inside.widest, rtol=1e-12)
    accuracies, _ = replace(inside, weight=np.ones_like(inside.weight)).wins()
    follow_rate = np.trace(np.add(*outside.wins()))
    return _rates(model, outside.reaching(threshold), top_two_auroc(inside, outside), follow_rate, accuracies.T)


def _top_two(model: CorrelatedModel) -> tuple[TopTwo, TopTwo]:
    """The logits of the test set, and of spurious OOD."""
    if model.b is not None:
        raise InputError(f"An environment seen through noise is solved for two classes, not {model.classes}. Omit b.")
    lead = np.full(model.classes, np.sqrt(2) * model.a)
    weight, shift = model.test_groups.T, np.log(model.training_groups.T) / lead[0]
    return TopTwo(weight, shift, lead), TopTwo(weight, shift, np.zeros_like(lead), model.tau)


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
