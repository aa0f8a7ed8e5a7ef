"""What it costs to keep every group, in the correlated model."""

from dataclasses import astuple

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import logit, ndtr

from theory.conformal import calibrate
from theory.correlated import CorrelatedModel, bayes_logits, sample_correlated, shares
from theory.correlated_rates import exact_fpr95, threshold_costs
from theory.correlated_sweep import sweep_r
from theory.metrics import threshold
from theory.top_two import top_two_gap


@pytest.mark.parametrize(("a", "rho", "tau"), [(3.19, 0.998, 1), (2, 0.9, 0.5), (0.8, 0.99, 2)])
def test_two_even_classes_follow_the_formula(a, rho, tau):
    def reaching(t, mean, sd=1):
        return ndtr((mean - t) / sd) + ndtr((-mean - t) / sd)

    c = logit(rho) / (2 * a)
    t = brentq(lambda t: reaching(t, a - c) - 0.95, 0, 20, xtol=1e-14)
    assert threshold_costs(CorrelatedModel(a, rho, tau)).per_group_fpr95 == pytest.approx(reaching(t, c, tau), abs=1e-9)


@pytest.mark.parametrize(
    "more", [{}, {"b": 1.2}, {"priors": shares([3, 1])}, {"priors": shares([3, 2, 2]), "tau": 1.3}]
)
def test_calibrating_on_samples_gives_the_exact_costs(more):
    """The tolerance is about four standard errors."""
    model, rng = CorrelatedModel(2.5, 0.95, **more), np.random.default_rng(0)
    drawn = [sample_correlated(model, 120_000, kind, rng) for kind in ("test", "train", "spurious")]
    inside, skewed, outside = (top_two_gap(bayes_logits(model, inputs)) for inputs in drawn)
    group = drawn[0].y * model.classes + drawn[0].g

    def worst_rejected(least):
        return (np.bincount(group, inside < least) / np.bincount(group)).max()

    per_group = calibrate(inside, group).threshold
    sampled = worst_rejected(threshold(inside)), np.mean(outside >= threshold(skewed))
    sampled += worst_rejected(threshold(skewed)), np.mean(outside >= per_group)
    assert astuple(threshold_costs(model)) == pytest.approx(sampled, abs=0.025)


def test_it_costs_nothing_without_correlation_and_ever_more_with_it():
    rows = sweep_r(CorrelatedModel(3.19), [0.5, 0.7, 0.9, 0.98, 0.998])
    costs = [row["per_group_fpr95"] - row["fpr95"] for row in rows]
    assert costs[0] == pytest.approx(0, abs=1e-9) and costs == sorted(costs)
    three = CorrelatedModel(2, 1 / 3, priors=shares([3]))
    fpr95 = exact_fpr95(three)
    assert astuple(threshold_costs(three)) == pytest.approx((0.05, fpr95, 0.05, fpr95), abs=1e-9)
