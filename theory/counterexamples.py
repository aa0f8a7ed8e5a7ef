"""Small models on which a printed statement is false, or a condition of it needless."""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from .checks import STANDARD_ERRORS, Check, both_risks, relative, sampled_risks, with_projection
from .classifiers import bayes_weights, invariant_classifiers
from .model import GaussianModel, default_model
from .sampling import Sample
from .second_routes import log_odds
from .shortcut import find_shortcut

_UNIT = GaussianModel(mu_inv=[1], mu_env=[[1]])


def counterexamples(seed: int) -> Iterator[Check]:
    one, zero, twice = np.ones((1, 1)), np.zeros((1, 1)), np.ones((2, 1))
    logit = bayes_weights(_UNIT, 0, twice, 0 * twice).sum()
    claim = f"M_inv = [1; 1], M_e = 0: Sigma has no inverse, yet the logit at f = (1, 1) is {logit:.3g}"
    error = relative(logit, log_odds(_UNIT, 0, twice, 0 * twice, twice.T))
    yield Check("Lemma 1", claim, "densities", error, contradicts=bool(np.linalg.matrix_rank(twice @ twice.T) < 2))

    skewed = _UNIT.changed(eta=0.9)
    printed, right = expit(skewed.k), expit(-skewed.k)
    claim = f"eta = 0.9, f = 0: P(y = -1) is {right:.1f}, but the proof's sigmoid(y w . f + k) gives {printed:.1f}"
    error = relative(right, expit(-log_odds(skewed, 0, one, zero, zero)))
    yield Check("Lemma 1", claim, "densities", error, contradicts=bool(abs(printed - right) > 0.1))

    wide = _UNIT.changed(mu_env=[[2, 0]])
    printed = np.linalg.norm(wide.mu_env.T @ np.linalg.solve(wide.mu_env @ wide.mu_env.T, wide.sigma_env**2))
    claim = f"mu_e = (2, 0): the proof's p has length {printed:g}; it is p / beta"
    error = relative(printed, 1 / find_shortcut(wide).beta)
    yield Check("Lemma 2", claim, "normal equations", error, contradicts=bool(abs(printed - 1) > 0.1))

    crowded = GaussianModel(mu_inv=[1], mu_env=[[1], [4]], sigma_env=[1, 2])
    beta = find_shortcut(crowded).beta
    claim = f"E <= d_e is needless: mu_e = 1, 4 with sigma_e = 1, 2 has beta = {beta:.3g}"
    error = relative([log_odds(crowded, env, zero, one, one) for env in (0, 1)], 2 * beta)
    yield Check("Lemma 2", claim, "densities", error, contradicts=crowded.n_envs > crowded.mu_env.shape[1])

    shortcut, point = find_shortcut(_UNIT), Sample(np.zeros(1, int), np.zeros(1, int), one, zero)
    (output,) = expit(invariant_classifiers(_UNIT, shortcut)["shortcut"].logit(point))
    claim = f"a = beta = 1, z_out = 1, t = 0: the classifier outputs {output:.3f}, not 0.5"
    error = relative(output, expit(log_odds(_UNIT, 0, *with_projection(_UNIT, shortcut), np.c_[one, zero])))
    yield Check("Remark on Theorem 1", claim, "densities", error, contradicts=bool(abs(output - 0.5) > 0.1))

    two, m_inv, m_env = default_model(), np.zeros((3, 2)), np.eye(3)
    weights = np.array([bayes_weights(two, env, m_inv, m_env) for env in (0, 1)])
    claim = f"mu_e = (1, 1, 0), (1, -1, 0): on all of z_e, weight two is {weights[0, 1]:.3g}, then {weights[1, 1]:.3g}"
    error = relative(weights, [log_odds(two, env, m_inv, m_env, m_env) for env in (0, 1)])
    yield Check("Remark on Lemma 3", claim, "densities", error, contradicts=not np.allclose(*weights))

    weak = _UNIT.changed(mu_inv=[0.5], eta=0.9)
    pair = [invariant_classifiers(weak, find_shortcut(weak))[name] for name in ("env_only", "invariant")]
    risks = np.array([both_risks(weak, classifier)[:, 0] for classifier in pair])
    claim = f"a = 0.5, b = 1, eta = 0.9 breaks the second condition, yet risk {risks[0, 0]:.3f} < {risks[1, 0]:.3f}"
    needless = bool(2 * weak.a < abs(weak.k) and (risks[0] < risks[1]).all())
    yield Check("Lemma 3", claim, "sampling", sampled_risks("", weak, pair, seed).error, STANDARD_ERRORS, needless)
