"""Ways to reach the closed forms' answers that use none of the closed forms."""

import numpy as np
from scipy.special import expit
from scipy.stats import multivariate_normal
from sklearn.linear_model import LogisticRegression

from .metrics import Floats
from .model import GaussianModel
from .sampling import Sample, measure

SAMPLES = 40_000


def log_odds(model: GaussianModel, env: int, m_inv: Floats, m_env: Floats, features: Floats) -> Floats:
    """Bayes' rule on the two classes' densities of f = M_inv z_inv + M_e z_e, in one environment."""
    mean = m_inv @ model.mu_inv + m_env @ model.mu_env[env]
    covariance = model.sigma_inv**2 * m_inv @ m_inv.T + model.sigma_env[env] ** 2 * m_env @ m_env.T
    unit = np.sqrt(np.diag(covariance))
    positive, negative = (
        multivariate_normal.logpdf(features / unit, y * mean / unit, covariance / np.outer(unit, unit), True)
        for y in (1, -1)
    )
    return np.asarray(positive + np.log(model.eta) - negative - np.log(1 - model.eta))


def regression_gap(model: GaussianModel, m_inv: Floats, m_env: Floats, weights: Floats, seed: int) -> float:
    """How many standard errors lie between (weights, k) and a logistic regression fitted to sampled features."""

    def labelled(inputs: Sample) -> Floats:
        return np.c_[inputs.y, inputs.z_inv @ m_inv.T + inputs.z_env @ m_env.T]

    table = measure(model, SAMPLES, "id", seed, labelled)
    unit = table[:, 1:].std(axis=0)
    design = np.c_[table[:, 1:] / unit, np.ones(SAMPLES)]
    fit = LogisticRegression(C=np.inf, fit_intercept=False, solver="newton-cholesky", tol=1e-6)
    fit.fit(design, table[:, 0])
    chance = expit(design @ fit.coef_[0])
    errors = np.sqrt(np.diag(np.linalg.inv((design.T * chance * (1 - chance)) @ design)))
    return float(np.max(np.abs(fit.coef_[0] - np.r_[weights * unit, model.k]) / errors))


def standard_errors(losses: Floats, expected: float) -> float:
    """How far a sample's mean is from `expected`. The floor on the spread allows for losses too rare to be drawn."""
    return float(abs(losses.mean() - expected) / np.sqrt((losses.var() + 16 / losses.size) / losses.size))


def nearest_in_hull(points: Floats) -> Floats:
    """The point of the rows' affine hull that is nearest to the origin."""
    start = points[np.linalg.norm(points, axis=1).argmin()]
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    _, singular, directions = np.linalg.svd((points - start) / lengths, full_matrices=False)
    span = directions[singular > max(points.shape) * np.finfo(float).eps]
    return start - span.T @ (span @ start)
