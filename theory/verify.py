"""Each statement of the paper, checked by two independent routes."""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from .checks import ROUNDING, STANDARD_ERRORS, Check, both_risks, relative, sampled_risks, with_projection, worst
from .classifiers import LinearClassifier, bayes_weights, invariant_classifiers
from .counterexamples import counterexamples
from .metrics import Floats
from .model import GaussianModel, generator
from .sampling import Sample, sample
from .second_routes import log_odds, nearest_in_hull, regression_gap
from .shortcut import NoShortcutError, Shortcut, confident_environment, find_shortcut
from .solve import CONFIDENCES

_ONE_ROUNDING = 1e-15  # relative
_POINTS = 50  # at which two formulas are compared
_NOISE_DIMENSIONS = 8  # dimensions kept beyond the span of the means


def verify(model: GaussianModel, seed: int = 0) -> list[Check]:
    """Check the statements, as corrected, on `model`. The counterexamples bring their own models."""
    model = model.changed(
        mu_inv=_rotated(model.mu_inv[None])[0], mu_env=_rotated(model.mu_env), sigma_out=model.sigma_inv
    )
    checks = [*_lemma_1(model, seed), *_proposition_1(model, seed)]
    try:
        shortcut = find_shortcut(model)
    except NoShortcutError:
        names = ("Lemma 2", "Theorem 1", "Remark on Theorem 1", "Remark on Lemma 3", "Lemma 3")
        checks += [Check(name, "needs a short-cut, and this model has none", "", None) for name in names]
    else:
        for statement in (_lemma_2, _theorem_1, _lemma_3):
            checks += statement(model, shortcut, seed)
    checks += counterexamples(seed)
    order = list(dict.fromkeys(check.statement for check in checks))
    return sorted(checks, key=lambda check: order.index(check.statement))


def _lemma_1(model: GaussianModel, seed: int) -> Iterator[Check]:
    rng, s, d = generator(seed), model.mu_inv.size, model.mu_env.shape[1]
    n = min(s + d, 4)  # features
    orthonormal = np.linalg.qr(rng.normal(size=(s + d, n)))[0].T
    mixing = (np.eye(n) + rng.uniform(0, 0.2, (n, n))) @ orthonormal  # correlated, yet well-conditioned
    inputs = sample(model, _POINTS, seed=rng)

    def matrices(rows: Floats, env: int) -> tuple[Floats, Floats]:
        return rows[:, :s] / model.sigma_inv, rows[:, s:] / model.sigma_env[env]

    def gap(rows: Floats, env: int) -> float:
        m_inv, m_env = matrices(rows, env)
        features = _features(_moved_to(model, inputs, env), m_inv, m_env)
        logit = features @ bayes_weights(model, env, m_inv, m_env) + model.k
        return relative(logit, log_odds(model, env, m_inv, m_env, features))

    for claim, rows in (
        ("w = 2 Sigma^-1 mu in each environment", mixing),
        ("if Sigma is singular, Sigma w = 2 mu", mixing[[0, *range(len(mixing))]]),
    ):
        yield Check("Lemma 1", claim, "densities", worst(gap(rows, env) for env in range(model.n_envs)))
    first = _overlapping(model.changed(mu_env=model.mu_env[:1], sigma_env=model.sigma_env[:1], env_weights=[1]))
    m_inv, m_env = matrices(mixing, 0)
    yield _fitted("Lemma 1", first, m_inv, m_env, bayes_weights(first, 0, m_inv, m_env), seed)


def _proposition_1(model: GaussianModel, seed: int) -> Iterator[Check]:
    s, d = model.mu_inv.size, model.mu_env.shape[1]
    m_inv, m_env, overlapping = np.eye(s), np.zeros((s, d)), _overlapping(model)
    error = _density_gap(model, invariant_classifiers(model, None)["invariant"], m_inv, m_env, seed)
    yield Check("Proposition 1", "on z_inv, w = 2 mu_inv / sigma_inv^2", "densities", error)
    weights = invariant_classifiers(overlapping, None)["invariant"].w_inv
    yield _fitted("Proposition 1", overlapping, m_inv, m_env, weights, seed)


def _lemma_2(model: GaussianModel, shortcut: Shortcut, seed: int) -> Iterator[Check]:
    name, tolerance, classifiers = "Lemma 2", _tolerance(shortcut), invariant_classifiers(model, shortcut)
    v = model.mu_env / model.sigma_env[:, None] ** 2
    error = worst([abs(np.linalg.norm(shortcut.p) - 1), *np.abs(v @ shortcut.p / shortcut.beta - 1)])
    yield Check(name, "|p| = 1 and p . mu_e / sigma_e^2 = beta", "definition", error, tolerance)
    error = float(np.linalg.norm(nearest_in_hull(v) / shortcut.beta - shortcut.p))
    yield Check(name, "no short-cut has a larger beta", "projection", error, tolerance)
    m_inv, m_env = with_projection(model, shortcut)
    error = _density_gap(model, classifiers["shortcut"], m_inv, m_env, seed)
    yield Check(name, "on [z_inv, t], t always weighs 2 beta", "densities", error, tolerance)

    overlapping = _overlapping(model)
    scale = float(np.linalg.norm(overlapping.mu_env) / np.linalg.norm(model.mu_env))
    found = invariant_classifiers(overlapping, Shortcut(shortcut.p, scale * shortcut.beta))["shortcut"]
    yield _fitted(name, overlapping, m_inv, m_env, np.r_[found.w_inv, found.w_env @ shortcut.p], seed)
    rise = both_risks(model, classifiers["shortcut"]) - both_risks(model, classifiers["invariant"])
    yield Check(name, "the short-cut never raises either risk", "exact risks", worst([0, *rise.flat]))
    yield sampled_risks(name, model, [classifiers["shortcut"], classifiers["invariant"]], seed)


def _theorem_1(model: GaussianModel, shortcut: Shortcut, seed: int) -> Iterator[Check]:
    classifiers, matrices = invariant_classifiers(model, shortcut), with_projection(model, shortcut)
    separation = _separation(model)
    tolerance = _tolerance(shortcut) * separation + _ONE_ROUNDING * separation**2
    for name, kind, claim in (
        ("Theorem 1", "spurious_perp", "perpendicular z_out: t_c gives output c"),
        ("Remark on Theorem 1", "spurious_iso", "any z_out: a shifted t_c gives output c"),
    ):
        start, by_weights, by_densities, farthest = sample(model, _POINTS, kind, seed), [], [], separation
        for index, c in enumerate(CONFIDENCES):
            z_env = confident_environment(model, shortcut, c, start.z_inv, start.z_env)
            farthest = max(farthest, np.abs(z_env @ shortcut.p).max() / model.sigma_env.min())
            inputs = Sample(start.y, start.env, start.z_inv, z_env)
            odds = log_odds(model, index % model.n_envs, *matrices, _features(inputs, *matrices))
            by_weights.append(relative(classifiers["shortcut"].logit(inputs), np.log(c / (1 - c))))
            by_densities.append(relative(odds, np.log(c / (1 - c))))
        yield Check(name, claim, "classifier", worst(by_weights), tolerance)
        # A small beta puts these inputs far out, where log densities are huge and so is their rounding error.
        yield Check(name, claim, "densities", worst(by_densities), tolerance + _ONE_ROUNDING * farthest**2)
    outputs = expit(classifiers["invariant"].logit(sample(model, _POINTS, "spurious_perp", seed)))
    claim = "the invariant classifier gives them eta"
    yield Check("Theorem 1", claim, "classifier", relative(outputs, model.eta), tolerance)


def _lemma_3(model: GaussianModel, shortcut: Shortcut, seed: int) -> Iterator[Check]:
    classifiers, tolerance = invariant_classifiers(model, shortcut), _tolerance(shortcut)
    m_inv, m_env = (matrix[-1:] for matrix in with_projection(model, shortcut))
    name, claim = "Remark on Lemma 3", "on [t] alone, t always weighs 2 beta"
    weights = np.ravel([bayes_weights(model, env, m_inv, m_env) for env in range(model.n_envs)])
    rounding = _ONE_ROUNDING * _separation(model) / (shortcut.beta * model.sigma_env.min())  # beside a tiny beta
    yield Check(name, claim, "Lemma 1", relative(weights / shortcut.beta, 2), tolerance + rounding)
    error = _density_gap(model, classifiers["env_only"], m_inv, m_env, seed)
    yield Check(name, claim, "densities", error, tolerance)

    gain = both_risks(model, classifiers["invariant"]) - both_risks(model, classifiers["env_only"])
    error = worst(np.maximum(-gain * np.sign(shortcut.beta * model.sigma_env - model.a), 0).flat)
    yield Check("Lemma 3", "[t] beats z_inv iff beta sigma_e > a", "exact risks", error, tolerance)
    yield sampled_risks("Lemma 3", model, [classifiers["env_only"], classifiers["invariant"]], seed)


def _rotated(means: Floats) -> Floats:
    """Long means in a basis that starts with their span. The noise is round, so the rest is noise alone."""
    if means.shape[1] <= len(means) + _NOISE_DIMENSIONS:
        return means
    return np.pad(np.linalg.qr(means.T).R.T, ((0, 0), (0, _NOISE_DIMENSIONS)))


def _overlapping(model: GaussianModel) -> GaussianModel:
    """The model with its means rescaled to one standard deviation: a regression on separable classes diverges."""
    widest = (np.linalg.norm(model.mu_env, axis=1) / model.sigma_env).max() or 1.0
    return model.changed(mu_inv=model.mu_inv / model.a, mu_env=model.mu_env / widest, eta=np.clip(model.eta, 0.1, 0.9))


def _fitted(name: str, model: GaussianModel, m_inv: Floats, m_env: Floats, weights: Floats, seed: int) -> Check:
    error = regression_gap(model, m_inv, m_env, weights, seed)
    return Check(name, "training on samples finds these weights", "regression", error, STANDARD_ERRORS)


def _density_gap(model: GaussianModel, classifier: LinearClassifier, m_inv: Floats, m_env: Floats, seed: int) -> float:
    inputs = sample(model, _POINTS, seed=seed)
    moved = (_moved_to(model, inputs, env) for env in range(model.n_envs))
    return worst(
        relative(classifier.logit(x), log_odds(model, env, m_inv, m_env, _features(x, m_inv, m_env)))
        for env, x in enumerate(moved)
    )


def _moved_to(model: GaussianModel, inputs: Sample, env: int) -> Sample:
    """The same draws, as environment `env` would have produced them."""
    y = inputs.y[:, None]
    noise = (inputs.z_env - y * model.mu_env[inputs.env]) / model.sigma_env[inputs.env, None]
    z_env = y * model.mu_env[env] + model.sigma_env[env] * noise
    return Sample(inputs.y, np.full_like(inputs.env, env), inputs.z_inv, z_env)


def _features(inputs: Sample, m_inv: Floats, m_env: Floats) -> Floats:
    return inputs.z_inv @ m_inv.T + inputs.z_env @ m_env.T


def _separation(model: GaussianModel) -> float:
    """The longest class mean, in standard deviations, or 1 if that is more."""
    return float(max(1, model.a, *np.linalg.norm(model.mu_env, axis=1) / model.sigma_env))


def _tolerance(shortcut: Shortcut) -> float:
    return ROUNDING + 100 * shortcut.accuracy
