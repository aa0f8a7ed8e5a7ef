"""Each statement about the correlated model, checked by two independent routes."""

from collections.abc import Iterator
from dataclasses import astuple

import numpy as np
from scipy.special import logit, ndtri
from sklearn.linear_model import LogisticRegression

from .checks import STANDARD_ERRORS, Check, relative, worst
from .correlated import CorrelatedModel, CorrelatedSample, bayes_logits, sample_correlated
from .correlated_rates import SIGNS, CorrelatedRates, exact_fpr95, exact_rates, many_class_rates, threshold_costs
from .finite import FittedWeights, Regression, expected_weights
from .metrics import TPR, Floats, auroc, fpr95, threshold
from .model import generator
from .practice import accuracy_needed, best_fpr95, best_score, effective_share, reweighted_rates
from .sweep import shortcut_curve
from .top_two import top_two_gap

SAMPLES = 10_000
FINITE_TOLERANCE = 0.3  # relative; about four standard deviations of one fit to 2,000 points


def verify_correlated(seed: int = 0) -> list[Check]:
    """On random models with uneven classes."""
    rng = generator(seed)
    a, rho, tau, eta = rng.uniform([1.2, 0.75, 0.8, 0.35], [2, 0.95, 1.3, 0.65]).tolist()
    model = CorrelatedModel(a, rho, tau, priors=(1 - eta, eta))
    return [*_exact(model, rng), *_limits(model), *_practice(model, rng), _finite(rng), _per_group(model, rng)]


def _exact(model: CorrelatedModel, rng: np.random.Generator) -> Iterator[Check]:
    inputs = sample_correlated(model, 50, "test", rng)
    z, logits = np.diff(inputs.z).ravel() / np.sqrt(2), np.diff(bayes_logits(model, inputs)).ravel()
    error = relative(2 * model.a * z + SIGNS[inputs.g] * logit(model.rho) + logit(model.priors[1]), logits)
    yield Check("Bayes logit", "l = 2 a z + g logit(r) + k", "Bayes' rule", error)
    claim = "FPR95, AUROC, follow rate, accuracies"
    yield Check("Exact rates", claim, "quadrature", _apart(exact_rates(model), many_class_rates(model)))
    for name, each in (
        ("Exact rates", model),
        ("Noisy environment", model.changed(b=rng.uniform(0.7, 1.5))),
        ("K classes", model.changed(priors=tuple(rng.dirichlet([20] * 3).tolist()))),
    ):
        yield Check(name, claim, "sampling", sampled_gap(each, rng, SAMPLES), STANDARD_ERRORS)


def _limits(model: CorrelatedModel) -> Iterator[Check]:
    even, b = model.changed(tau=1.0), model.rho
    rates, paper = exact_rates(even.changed(rho=1.0, test_rho=1.0, b=b)), shortcut_curve(even.a, b, even.priors[1])
    expected = [paper.fpr95["spurious_iso"], paper.auroc["spurious_iso"], 1 - paper.zero_one_risk]
    error = relative([rates.fpr95, rates.auroc, rates.accuracy], expected)
    yield Check("Noisy environment", "r = 1 gives the paper's short-cut", "its formulas", error)
    error = relative(exact_fpr95(even.changed(b=7.0)), exact_fpr95(even))
    yield Check("Noisy environment", "a large b gives the FPR95 of g seen exactly", "closed forms", error)


def _practice(model: CorrelatedModel, rng: np.random.Generator) -> Iterator[Check]:
    name, best = "Best detector", best_fpr95(model)
    inside, outside = (best_score(model, sample_correlated(model, SAMPLES, kind, rng)) for kind in ("test", "spurious"))
    yield Check(name, "its FPR95 is right", "sampling", _fpr95_gap(inside, outside, best), STANDARD_ERRORS)
    yield Check(name, "MSP is no better", "exact rates", max(best - exact_rates(model).fpr95, 0))
    unit = model.changed(tau=1.0)
    error = relative(reweighted_rates(unit).fpr95, best_fpr95(unit))
    yield Check("Reweighting", "at tau = 1, MSP becomes the best detector", "exact rates", error)

    train = sample_correlated(model, SAMPLES, "train", rng)
    weights = Regression(SAMPLES, reweight=True).weights(model)[train.y, train.g]
    error = abs(np.mean(weights**2) - 1 / effective_share(model)) / np.sqrt(np.var(weights**2) / SAMPLES)
    yield Check("Reweighting", "the effective share of the sample is right", "sampling", error, STANDARD_ERRORS)

    even = CorrelatedModel(1.0, model.rho)
    a = float(ndtri(accuracy_needed(even, 0.3) or np.nan))
    error = relative(many_class_rates(even.changed(a=a)).fpr95, 0.3)
    yield Check("Accuracy needed", "it brings FPR95 to the target", "quadrature", error)


def _finite(rng: np.random.Generator) -> Check:
    model, regression = CorrelatedModel(1.0, 0.85), Regression(2000, 300, 0.01, env_scale=2.0)
    found, expected = fitted_weights(model, regression, rng), expected_weights(model, regression)
    error = worst(abs(getattr(found, name) / getattr(expected, name) - 1) for name in ("invariant", "env", "noise"))
    return Check("Finite sample", "the equations give the fitted weights", "regression", error, FINITE_TOLERANCE)


def _per_group(model: CorrelatedModel, rng: np.random.Generator) -> Check:
    test, ood = (sample_correlated(model, SAMPLES, kind, rng) for kind in ("test", "spurious"))
    inside, outside = (top_two_gap(bayes_logits(model, inputs)) for inputs in (test, ood))
    groups = [inside[(test.y == y) & (test.g == g)] for y, g in np.ndindex(2, 2)]
    error = _fpr95_gap(min(groups, key=threshold), outside, threshold_costs(model).per_group_fpr95)
    return Check("Keeping every group", "its FPR95 is right", "sampling", error, STANDARD_ERRORS)


def fitted_weights(model: CorrelatedModel, regression: Regression, rng: np.random.Generator) -> FittedWeights:
    """What scikit-learn finds on one sample."""
    train, scale = sample_correlated(model, regression.n, "train", rng), regression.env_scale or 30.0  # as good as free
    noise = rng.standard_normal((regression.n, regression.d))
    features = np.c_[np.diff(train.z) / np.sqrt(2), scale * SIGNS[train.g], noise]
    fit = LogisticRegression(C=1 / (regression.n * regression.weight_decay), max_iter=2000)
    (w,) = fit.fit(features, train.y, regression.weights(model)[train.y, train.g]).coef_
    return FittedWeights(w[0], scale * w[1], fit.intercept_[0], float(np.linalg.norm(w[2:])))


def sampled_gap(model: CorrelatedModel, rng: np.random.Generator, n: int) -> float:
    """How many standard errors lie, at most, between the exact rates and those of `bayes_logits` on samples."""
    exact = exact_rates(model)
    test, ood = (sample_correlated(model, n, kind, rng) for kind in ("test", "spurious"))
    on_test, on_ood = bayes_logits(model, test), bayes_logits(model, ood)
    inside, outside, right = top_two_gap(on_test), top_two_gap(on_ood), on_test.argmax(axis=1) == test.y
    return worst(
        [
            _fpr95_gap(inside, outside, exact.fpr95),
            abs(auroc(inside, outside) - exact.auroc) / np.sqrt(exact.auroc * (1 - exact.auroc) / n),
            _share_gap(on_ood.argmax(axis=1) == ood.g, exact.follow_rate),
            _share_gap(right, exact.accuracy),
            *_group_gaps(test, right, exact),
        ]
    )


def _group_gaps(test: CorrelatedSample, right: np.ndarray, exact: CorrelatedRates) -> Iterator[float]:
    for (y, g), accuracy in np.ndenumerate(exact.group_accuracies):
        yield _share_gap(right[(test.y == y) & (test.g == g)], accuracy)


def _share_gap(happened: np.ndarray, chance: float) -> float:
    """In standard errors. The floor on the variance allows for events too rare to be drawn."""
    n = happened.size
    return float(abs(happened.mean() - chance) / np.sqrt((chance * (1 - chance) + 16 / n) / n))


def _fpr95_gap(inside: Floats, outside: Floats, expected: float) -> float:
    """In standard errors, of which the threshold's part is the ID share's times the ROC curve's slope."""
    below, above = np.quantile(inside, [1 - TPR - 0.02, 1 - TPR + 0.02])
    slope = np.mean((below <= outside) & (outside < above)) / 0.04
    variance = expected * (1 - expected) / outside.size + slope**2 * TPR * (1 - TPR) / inside.size
    return float(abs(fpr95(inside, outside) - expected) / np.sqrt(variance))


def _apart(first: CorrelatedRates, second: CorrelatedRates) -> float:
    return worst(relative(*pair) for pair in zip(astuple(first), astuple(second), strict=True))
