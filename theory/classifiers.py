"""The paper's linear classifiers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .metrics import Floats
from .model import GaussianModel
from .sampling import Sample
from .shortcut import Shortcut
from .support.errors import InputError


@dataclass(frozen=True, eq=False)
class LinearClassifier:
    """P(y = 1) = sigmoid(w_inv . z_inv + w_env . z_e + bias)."""

    w_inv: Floats  # (s,)
    w_env: Floats  # (d,), or (envs, d) for a classifier that is told the environment
    bias: float

    def logit(self, inputs: Sample) -> Floats:
        w_env = self.w_env if self.w_env.ndim == 1 else self.w_env[inputs.env]
        return inputs.z_inv @ self.w_inv + np.einsum("...d,...d->...", inputs.z_env, w_env) + self.bias

    def margin(self, inputs: Sample) -> Floats:
        return inputs.y * self.logit(inputs)


def bayes_weights(model: GaussianModel, env: int, m_inv: ArrayLike, m_env: ArrayLike) -> Floats:
    """Lemma 1: in one environment, the log-odds given f = M_inv z_inv + M_e z_e are w . f + k, where Sigma w = 2 mu.

    The paper inverts Sigma, which redundant features make singular. Every solution gives the same logit; this one
    is found by least squares on a square root of Sigma.

    >>> bayes_weights(GaussianModel(mu_inv=[1], mu_env=[[1]]), 0, m_inv=[[1], [1]], m_env=[[0], [0]]).round(9)
    array([1., 1.])
    """
    first, second = np.asarray(m_inv, float), np.asarray(m_env, float)
    s, d = model.mu_inv.size, model.mu_env.shape[1]
    if first.shape[1:] != (s,) or second.shape != (len(first), d):
        raise InputError(f"M_inv and M_e must have shapes (n, {s}) and (n, {d}), not {first.shape} and {second.shape}.")
    root = np.hstack([model.sigma_inv * first, model.sigma_env[env] * second])
    spread = np.linalg.norm(root, axis=1)
    spread[spread == 0] = 1
    standard_mean = np.r_[model.mu_inv / model.sigma_inv, model.mu_env[env] / model.sigma_env[env]]
    return np.linalg.lstsq(root.T / spread, 2 * standard_mean)[0] / spread


def invariant_classifiers(model: GaussianModel, shortcut: Shortcut | None) -> dict[str, LinearClassifier]:
    """Those that are Bayes-optimal for their features in every environment.

    `invariant` sees z_inv (Proposition 1), `shortcut` also p . z_e (Lemma 2), and `env_only` only that (Lemma 3).
    """
    w_inv = _invariant_weights(model)
    found = {"invariant": LinearClassifier(w_inv, np.zeros(model.mu_env.shape[1]), model.k)}
    if shortcut is not None:
        w_env = 2 * shortcut.beta * shortcut.p
        found["shortcut"] = LinearClassifier(w_inv, w_env, model.k)
        found["env_only"] = LinearClassifier(np.zeros_like(w_inv), w_env, model.k)
    return found


def bayes_classifiers(model: GaussianModel) -> dict[str, LinearClassifier]:
    """`bayes_j` is optimal in environment j and used in all; `bayes_oracle` is told which one to use."""
    w_inv, w_env = _invariant_weights(model), 2 * model.mu_env / model.sigma_env[:, None] ** 2
    fixed = {f"bayes_{j}": LinearClassifier(w_inv, row, model.k) for j, row in enumerate(w_env)}
    return {**fixed, "bayes_oracle": LinearClassifier(w_inv, w_env, model.k)}


def _invariant_weights(model: GaussianModel) -> Floats:
    return 2 * model.mu_inv / model.sigma_inv**2
