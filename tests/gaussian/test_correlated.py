"""The correlated model: exact rates by other routes, its identities, and finite samples."""

from dataclasses import astuple, replace

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import brentq
from scipy.special import logit, ndtr, ndtri

from theory import correlated_checks, correlated_rates, finite, practice
from theory.correlated import CorrelatedModel, bayes_logits, sample_correlated, shares
from theory.correlated_checks import fitted_weights, sampled_gap, verify_correlated
from theory.correlated_rates import exact_rates, many_class_rates
from theory.finite import Regression, expected_weights, finite_rates
from theory.metrics import fpr95
from theory.practice import accuracy_needed, best_fpr95, best_score, reweighted_rates
from theory.support.errors import InputError
from theory.sweep import shortcut_curve

SEEDS = range(6)
COLORMNIST = CorrelatedModel(a=3.19, rho=0.998)  # at its r = 0.499


def drawn(seed, classes=2):
    rng = np.random.default_rng(seed)
    a, rho, tau = rng.uniform([0.6, 0.5, 0.5], [3.5, 0.999, 2])
    return CorrelatedModel(a, rho, tau, priors=shares(rng.uniform(1, 4, classes)))


def headline(rates):
    return astuple(rates)[:5]


def normal_mean(function, mean=0.0, sd=1.0, kinks=()):
    def integrand(x):
        return function(x) * np.exp(-(((x - mean) / sd) ** 2) / 2) / (sd * np.sqrt(2 * np.pi))

    return quad(integrand, mean - 9 * sd, mean + 9 * sd, points=kinks or None, epsabs=1e-12, epsrel=1e-12, limit=200)[0]


@pytest.mark.parametrize("seed", SEEDS)
def test_closed_forms_agree_with_quadrature(seed):
    model = drawn(seed).changed(test_rho=[None, 0.8][seed % 2])
    closed, integrated = exact_rates(model), many_class_rates(model)
    np.testing.assert_allclose(headline(closed), headline(integrated), atol=1e-9, rtol=0)
    np.testing.assert_allclose(closed.group_accuracies, integrated.group_accuracies, atol=1e-9, rtol=0)


@pytest.mark.parametrize(("seed", "b"), [(0, 0.3), (1, 1.0), (2, 3.0)])
def test_a_noisy_environment_agrees_with_adaptive_quadrature(seed, b):
    model = drawn(seed).changed(b=b)
    a, tau, (first, second) = model.a, model.tau, model.priors

    def over_env(function, g):
        """The mean of a function of the logit's shift, in units of 2a."""
        return normal_mean(
            lambda z: function((logit(second) + 2 * np.arctanh((2 * model.rho - 1) * np.tanh(b * z))) / (2 * a)), g * b
        )

    def accepted(t, mean, sd):
        return sum(over_env(lambda c: ndtr((mean + c - t) / sd) + ndtr((-mean - c - t) / sd), g) for g in (-1, 1)) / 2

    t = brentq(lambda t: first * accepted(t, -a, 1) + second * accepted(t, a, 1) - 0.95, 0, 10, xtol=1e-13)
    rates = exact_rates(model)
    assert rates.fpr95 == pytest.approx(accepted(t, 0, tau), abs=1e-9)
    follow = (over_env(lambda c: ndtr(c / tau), 1) + over_env(lambda c: ndtr(-c / tau), -1)) / 2
    assert rates.follow_rate == pytest.approx(follow, abs=1e-9)
    assert rates.group_accuracies[1][0] == pytest.approx(over_env(lambda c: ndtr(a + c), -1), abs=1e-9)


@pytest.mark.parametrize("classes", [3, 6])
def test_many_classes_agree_with_adaptive_quadrature(classes):
    model = drawn(classes, classes)
    lead = np.sqrt(2) * model.a
    shifts, groups = np.log(model.training_groups.T) / lead, model.test_groups

    def wins(means, k, gap, sd):
        return normal_mean(lambda x: ndtr((x - gap - np.delete(means, k)) / sd).prod(), means[k], sd)

    def accepted(gap, lead, sd):
        return sum(
            share * wins(shifts[g] + lead * np.eye(classes)[y], k, gap, sd)
            for (y, g), share in np.ndenumerate(groups)
            for k in range(classes)
        )

    rates = exact_rates(model)
    follow = np.mean([wins(shifts[g], g, 0, model.tau) for g in range(classes)])
    assert rates.follow_rate == pytest.approx(follow, abs=1e-9)
    assert rates.group_accuracies[1][0] == pytest.approx(wins(shifts[0] + lead * np.eye(classes)[1], 1, 0, 1), abs=1e-9)
    if classes == 3:
        gap = brentq(lambda gap: accepted(gap, lead, 1) - 0.95, 0, 5, xtol=1e-12)
        assert rates.fpr95 == pytest.approx(accepted(gap, 0, model.tau), abs=1e-9)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["exact", "noisy", "five classes", "a correlated test set"])
def test_exact_rates_agree_with_sampling(seed, kind):
    changes = {"noisy": {"b": 1.2}, "a correlated test set": {"test_rho": 0.9}}.get(kind, {})
    model = drawn(seed, 5 if kind == "five classes" else 2).changed(**changes)
    assert sampled_gap(model, np.random.default_rng(seed), 100_000) < 4.5


@pytest.mark.parametrize("seed", SEEDS)
def test_the_papers_short_cut_is_the_case_r_1(seed):
    model, b = drawn(seed), 0.5 + seed / 2
    rates = exact_rates(model.changed(rho=1, test_rho=1, b=b, tau=1))
    paper = shortcut_curve(model.a, b, model.priors[1])
    expected = paper.fpr95["spurious_iso"], paper.auroc["spurious_iso"], 1 - paper.zero_one_risk
    np.testing.assert_allclose((rates.fpr95, rates.auroc, rates.accuracy), expected, atol=1e-9, rtol=0)


@pytest.mark.parametrize("seed", SEEDS)
def test_identities(seed):
    model = drawn(seed)
    rates = headline(exact_rates(model))

    def same(other, expected=rates):
        np.testing.assert_allclose(headline(exact_rates(other)), expected, atol=1e-9, rtol=0)

    same(model.changed(b=7.5))
    same(model.changed(priors=model.priors[::-1]))
    same(model.changed(rho=1 - model.rho), (*rates[:2], 1 - rates[2], *rates[3:]))
    same(model.changed(b=0), headline(reweighted_rates(model)))
    many = drawn(seed, 4)
    same(many.changed(priors=many.priors[::-1]), headline(exact_rates(many)))
    assert reweighted_rates(many).follow_rate == pytest.approx(1 / 4, abs=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_even_classes_have_simple_formulas_and_only_lose_from_correlation(seed):
    model = drawn(seed).changed(priors=(0.5, 0.5))
    rates, a, c = exact_rates(model), model.a, logit(model.rho) / (2 * model.a)
    expected = ndtr(c / model.tau), (ndtr(a + c) + ndtr(a - c)) / 2, ndtr(a - c)
    np.testing.assert_allclose(headline(rates)[2:], expected, atol=1e-12)
    assert reweighted_rates(model).worst_group_accuracy == pytest.approx(ndtr(a))
    unit = model.changed(tau=1)
    assert ndtr(ndtri(0.95) - a) < reweighted_rates(unit).fpr95 <= exact_rates(unit).fpr95


def test_an_input_without_evidence_follows_its_environment():
    rates = exact_rates(CorrelatedModel(a=1, rho=0.9, tau=0))
    assert (rates.follow_rate, rates.fpr95) == (1, 1)
    assert exact_rates(CorrelatedModel(a=3, rho=0.9, tau=0)).fpr95 == 0


def test_the_bayes_logits_are_calibrated_on_training_data():
    model = CorrelatedModel(0.7, 0.8, b=1.0, priors=(0.2, 0.3, 0.5))
    train = sample_correlated(model, 200_000, "train")
    chances = np.exp(bayes_logits(model, train))
    chances /= chances.sum(axis=1, keepdims=True)
    surprises = np.eye(3)[train.y] - chances
    np.testing.assert_allclose(surprises.T @ np.c_[chances, train.z_env] / len(surprises), 0, atol=0.005)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_score_beats_the_best_detector(seed):
    model = drawn(seed)
    best, test, ood = (
        best_fpr95(model),
        sample_correlated(model, 200_000),
        sample_correlated(model, 200_000, "spurious", 1),
    )
    assert fpr95(best_score(model, test), best_score(model, ood)) == pytest.approx(best, abs=0.01)
    assert best <= min(exact_rates(model).fpr95, reweighted_rates(model).fpr95) + 1e-9
    assert best_fpr95(model.changed(tau=1)) == pytest.approx(reweighted_rates(model.changed(tau=1)).fpr95, abs=1e-9)


@pytest.mark.parametrize("rho", [0.5, 0.9, 0.998])
def test_the_accuracy_needed_reaches_the_target(rho):
    model = CorrelatedModel(1, rho)
    assert exact_rates(model.changed(a=ndtri(accuracy_needed(model, 0.2)))).fpr95 == pytest.approx(0.2, abs=1e-9)
    assert accuracy_needed(model.changed(tau=10), 0.01) is None


@pytest.mark.parametrize(
    ("model", "regression"),
    [
        (CorrelatedModel(1.5, 0.9), Regression(1500, 300, 0.003)),
        (CorrelatedModel(1.0, 0.8, priors=(0.7, 0.3)), Regression(800, 900, 0.03, env_scale=1)),
        (CorrelatedModel(1.5, 0.9), Regression(1500, 100, 0.01, env_scale=2, reweight=True)),
    ],
)
def test_the_finite_sample_equations_give_what_regressions_find(model, regression):
    rng = np.random.default_rng(0)
    fits = np.array([fitted_weights(model, regression, rng) for _ in range(12)])
    errors = np.abs(fits.mean(axis=0) - expected_weights(model, regression))
    assert (errors < 4 * fits.std(axis=0) / np.sqrt(len(fits))).all()


@pytest.mark.parametrize("seed", range(3))
def test_endless_data_gives_the_bayes_classifier(seed):
    model, plenty = drawn(seed).changed(a=1.5), Regression(10**10, weight_decay=1e-5)
    np.testing.assert_allclose(headline(finite_rates(model, plenty)), headline(exact_rates(model)), atol=2e-3)
    reweighted = finite_rates(model, replace(plenty, reweight=True))
    np.testing.assert_allclose(headline(reweighted), headline(reweighted_rates(model)), atol=2e-3)


@pytest.mark.parametrize("a", [1.29, 5])
@pytest.mark.parametrize("rho", [0.5, 0.9, 0.998])
@pytest.mark.parametrize("options", [{"env_scale": 1}, {"env_scale": 2, "reweight": True}])
def test_the_equations_are_solved_with_more_directions_than_points(a, rho, options):
    fit = expected_weights(CorrelatedModel(a, rho), Regression(1500, 2048, **options))
    assert fit.bias == pytest.approx(0, abs=1e-6)
    assert fit.env > 0.01 if rho > 0.5 else fit.env == pytest.approx(0, abs=1e-6)


def test_a_finite_sample_comes_nearer_to_colormnists_collapse():
    measured = 0.885
    bayes, limited = exact_rates(COLORMNIST).fpr95, finite_rates(COLORMNIST, Regression(20264)).fpr95
    assert bayes == pytest.approx(0.543, abs=1e-3)
    assert abs(limited - measured) < abs(bayes - measured) / 2


@pytest.mark.parametrize("seed", range(3))
def test_verify_passes(seed):
    assert [check for check in verify_correlated(seed) if check.verdict != "holds"] == []


@pytest.mark.parametrize(
    ("owner", "name", "broken", "statement"),
    [
        (correlated_rates, "logit", lambda p: logit(p) / 2, "Exact rates"),
        (correlated_rates, "normal_density", lambda z: np.exp(-np.abs(z)) / 2, "Noisy environment"),
        (correlated_rates, "top_two_auroc", lambda inside, outside: 0.5, "K classes"),
        (practice, "TPR", 0.9, "Best detector"),
        (correlated_checks, "reweighted_rates", exact_rates, "Reweighting"),
        (correlated_checks, "accuracy_needed", lambda model, target: 0.99, "Accuracy needed"),
        (finite, "_put_back", lambda left_out, gamma: left_out, "Finite sample"),
    ],
)
def test_verify_fails_when_a_formula_is_broken(monkeypatch, owner, name, broken, statement):
    monkeypatch.setattr(owner, name, broken)
    assert statement in {check.statement for check in verify_correlated() if not check.passed}


def test_what_is_not_solved_is_refused():
    three = CorrelatedModel(2, priors=shares([3]))
    for attempt in (
        lambda: exact_rates(three.changed(b=1)),
        lambda: best_fpr95(three),
        lambda: finite_rates(three, Regression(1000)),
        lambda: CorrelatedModel(2, priors=(0.5, 0.6)),
    ):
        with pytest.raises(InputError):
            attempt()
