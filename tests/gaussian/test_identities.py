"""Identities that hold on every well-conditioned model."""

from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import null_space
from scipy.special import expit, logsumexp
from scipy.stats import norm, ortho_group

from theory.checks import both_risks, with_projection
from theory.classifiers import LinearClassifier, bayes_classifiers, bayes_weights, invariant_classifiers
from theory.logits import detection, magnitude, zero_one_risks
from theory.mahalanobis import ExactMahalanobis
from theory.model import OOD_KINDS, GaussianModel
from theory.neyman_pearson import NeymanPearson, auroc_ceiling, fpr95_floor
from theory.sampling import Sample, sample
from theory.second_routes import log_odds
from theory.shortcut import along_shortcut, confident_environment, find_shortcut

quick = settings(derandomize=True, deadline=None, max_examples=30)
slow = settings(quick, max_examples=10)
seeds = st.integers(0, 2**16)
scales = st.floats(-3, 3).map(lambda power: 10**power)
sigmas = st.floats(0.5, 2)


@st.composite
def any_models(draw):
    rng, envs = np.random.default_rng(draw(seeds)), draw(st.integers(1, 3))
    direction = rng.normal(size=draw(st.integers(1, 4)))
    return GaussianModel(
        mu_inv=draw(st.floats(0.2, 3)) * direction / np.linalg.norm(direction),
        sigma_inv=draw(sigmas),
        mu_env=draw(st.floats(0.2, 2)) * rng.normal(size=(envs, envs + draw(st.integers(0, 2)))),
        sigma_env=[draw(sigmas) for _ in range(envs)],
        env_weights=rng.dirichlet(np.ones(envs)),
        eta=draw(st.floats(0.02, 0.98)),
        sigma_out=draw(sigmas),
    )


models = any_models().filter(lambda model: np.linalg.cond(model.mu_env / model.sigma_env[:, None] ** 2) < 1e4)


def summary(model, shortcut=None, kinds=OOD_KINDS):
    """Every risk and rate of the short-cut features."""
    shortcut = shortcut or find_shortcut(model)
    classifier = invariant_classifiers(model, shortcut)["shortcut"]
    rates = [*astuple(detection(model, classifier))[1:], ExactMahalanobis(model, shortcut).rates()[1]]
    by_kind = [rate[kind] for rate in rates for kind in kinds]
    return np.r_[both_risks(model, classifier).ravel(), by_kind, NeymanPearson(model, shortcut).fpr95()]


def assert_binomial(events, rate):
    assert abs(events.mean() - rate) <= 5 * np.sqrt((rate * (1 - rate) + 1 / events.size) / events.size)


@quick
@given(models, seeds)
def test_lemma_1_gives_the_log_odds_however_features_are_repeated_or_mixed(model, seed):
    rng, inputs, s = np.random.default_rng(seed), sample(model, 20, seed=seed), model.mu_inv.size
    z = np.c_[inputs.z_inv, inputs.z_env]
    rows = rng.normal(size=(2, z.shape[1]))
    expected = log_odds(model, 0, rows[:, :s], rows[:, s:], z @ rows.T)
    for mixed in (rows, rows[[0, 1, 0]], rng.normal(size=(2, 2)) @ rows, rows * [[1e-12], [1e12]]):
        logit = z @ mixed.T @ bayes_weights(model, 0, mixed[:, :s], mixed[:, s:]) + model.k
        assert_allclose(logit, expected, 1e-7, 1e-7)


@quick
@given(models, seeds, st.floats(0.05, 1))
def test_lemma_2(model, seed, c):
    shortcut, v = find_shortcut(model), model.mu_env / model.sigma_env[:, None] ** 2
    assert_allclose(np.linalg.norm(shortcut.p), 1)
    assert_allclose(v @ shortcut.p, shortcut.beta)
    for env in range(model.n_envs):
        weights = bayes_weights(model, env, *with_projection(model, shortcut))
        assert_allclose(weights, np.r_[2 * model.mu_inv / model.sigma_inv**2, 2 * shortcut.beta], atol=1e-12)
    assert shortcut.beta <= np.linalg.norm(v, axis=1).min() * (1 + 1e-12)
    if (null := null_space(v)).size:  # every other short-cut is p turned towards this space, and is weaker
        away = null @ np.random.default_rng(seed).normal(size=null.shape[1])
        assert_allclose(null.T @ shortcut.p, 0, atol=1e-10)
        assert_allclose(v @ (c * shortcut.p + np.sqrt(1 - c**2) * away / np.linalg.norm(away)), c * shortcut.beta)
    fewer = model.changed(mu_env=model.mu_env[:1], sigma_env=model.sigma_env[:1], env_weights=None)
    assert shortcut.beta <= find_shortcut(fewer).beta * (1 + 1e-12)


@quick
@given(models, st.floats(1e-6, 1 - 1e-6), st.sampled_from(["spurious_perp", "spurious_iso"]))
def test_theorem_1_reaches_any_confidence(model, c, kind):
    shortcut, start = find_shortcut(model), sample(model, 10, kind)
    inputs = Sample(
        start.y, start.env, start.z_inv, confident_environment(model, shortcut, c, start.z_inv, start.z_env)
    )
    features = np.c_[inputs.z_inv, inputs.z_env @ shortcut.p]
    assert_allclose(expit(invariant_classifiers(model, shortcut)["shortcut"].logit(inputs)), c)
    assert_allclose(expit(log_odds(model, 0, *with_projection(model, shortcut), features)), c, 1e-6)


@quick
@given(models)
def test_risks_are_ordered_and_lemma_3_needs_one_condition(model):
    shortcut = find_shortcut(model)
    classifiers = invariant_classifiers(model, shortcut) | bayes_classifiers(model)
    risks = {name: both_risks(model, classifier) for name, classifier in classifiers.items()}
    for env in range(model.n_envs):
        assert_allclose(risks[f"bayes_{env}"][:, env], risks["bayes_oracle"][:, env])
    assert (risks["bayes_oracle"] <= risks["shortcut"] + 1e-12).all()
    assert (risks["shortcut"] <= np.minimum(risks["invariant"], risks["env_only"]) + 1e-12).all()
    assert (
        (risks["invariant"] - risks["env_only"]) * np.sign(shortcut.beta * model.sigma_env - model.a) > -1e-12
    ).all()


@slow
@given(models, scales)
def test_rescaling(model, c):
    beta, spurious = find_shortcut(model).beta, OOD_KINDS[:2]
    assert_allclose(find_shortcut(model.changed(sigma_env=c * model.sigma_env)).beta, beta / c**2)
    other_units = model.changed(mu_env=c * model.mu_env, sigma_env=c * model.sigma_env)
    assert_allclose(find_shortcut(other_units).beta, beta / c)
    assert_allclose(summary(other_units, kinds=spurious), summary(model, kinds=spurious), atol=1e-7)
    stronger = model.changed(mu_env=c * model.mu_env)
    assert_allclose(find_shortcut(stronger).p, find_shortcut(model).p, atol=1e-10)
    assert_allclose(summary(stronger), summary(*along_shortcut(model, c * beta)), atol=1e-7)


@slow
@given(models, seeds)
def test_rotating_features_or_swapping_classes_changes_nothing(model, seed):
    first, second = (ortho_group.rvs(size, random_state=seed) for size in (model.mu_inv.size, model.mu_env.shape[1]))
    expected = summary(model)
    assert_allclose(
        summary(model.changed(mu_inv=model.mu_inv @ first, mu_env=model.mu_env @ second)), expected, atol=1e-7
    )
    assert_allclose(summary(model.changed(eta=1 - model.eta)), expected, atol=1e-7)


@quick
@given(models)
def test_no_detector_beats_neyman_pearson_or_the_floor(model):
    model, shortcut = model.changed(sigma_out=None), find_shortcut(model)
    msp = detection(model, invariant_classifiers(model, shortcut)["shortcut"])
    others = min(msp.fpr95["spurious_iso"], ExactMahalanobis(model, shortcut).rates()[1]["spurious_iso"])
    assert fpr95_floor(model) - 1e-9 <= NeymanPearson(model, shortcut).fpr95() <= others + 1e-9
    assert msp.auroc["spurious_iso"] <= auroc_ceiling(model)


@slow
@given(models, seeds)
def test_sampled_rates_match_exact_ones_at_the_exact_threshold(model, seed):
    shortcut, rng = find_shortcut(model), np.random.default_rng(seed)
    drawn = {kind: sample(model, 20_000, kind, rng) for kind in ("id", *OOD_KINDS)}
    arbitrary = LinearClassifier(rng.normal(size=model.mu_inv.size), rng.normal(size=shortcut.p.size), 0.3)
    for classifier in (arbitrary, *(invariant_classifiers(model, shortcut) | bayes_classifiers(model)).values()):
        exact, logit = detection(model, classifier), classifier.logit(drawn["id"])
        assert_binomial(logit * drawn["id"].y < 0, model.env_weights @ zero_one_risks(model, classifier))
        for kind, rate in {"id": 0.95, **exact.fpr95}.items():
            assert_binomial(np.abs(classifier.logit(drawn[kind])) >= exact.threshold, rate)
        for kind, area in exact.auroc.items():
            assert_binomial(np.abs(logit) > np.abs(classifier.logit(drawn[kind])), area)
    detector = ExactMahalanobis(model, shortcut)
    threshold, rates = detector.rates()
    for kind, rate in {"id": 0.95, **rates}.items():
        assert_binomial(detector.score(drawn[kind]) >= -threshold, rate)


@quick
@given(models)
def test_the_neyman_pearson_score_is_the_log_density_ratio(model):
    shortcut, inputs = find_shortcut(model), sample(model, 20)
    y, t, sigma = np.array([1, -1])[:, None], inputs.z_env @ shortcut.p, model.sigma_env[:, None, None]
    weights = np.outer(model.env_weights, model.priors)[..., None]
    log_t = norm.logpdf(t, y * (model.mu_env @ shortcut.p)[:, None, None], sigma) + np.log(weights)
    log_inv = norm.logpdf(inputs.z_inv, y[..., None] * model.mu_inv, model.sigma_inv).sum(-1)
    log_out = norm.logpdf(inputs.z_inv, 0, model.sigma_out).sum(-1)
    expected = logsumexp(log_t + log_inv, (0, 1)) - logsumexp(log_t, (0, 1)) - log_out
    assert NeymanPearson(model, shortcut).score(inputs) == pytest.approx(expected, abs=1e-8)


def test_an_empty_environment_has_no_say_in_the_rates():
    both = GaussianModel(mu_inv=[1], mu_env=[[1], [50]], env_weights=[1, 0])
    assert magnitude(both, bayes_classifiers(both)["bayes_0"], "id").mean.tolist() == [4]
