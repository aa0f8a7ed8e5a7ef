"""Lemma 2's short-cut direction, and Theorem 1's OOD inputs."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .metrics import Floats
from .model import GaussianModel
from .support.errors import InputError

LEAST_MEAN = 1e-30  # in standard deviations; the squares of 1 / beta must stay finite
_EPS = np.finfo(float).eps


class NoShortcutError(InputError):
    """No direction has the same Bayes weight in every environment."""


@dataclass(frozen=True, eq=False)
class Shortcut:
    """A unit vector p with p . mu_e / sigma_e^2 = beta in every environment."""

    p: Floats
    beta: float
    accuracy: float = 0.0  # the relative error to expect in p and beta


def find_shortcut(model: GaussianModel) -> Shortcut:
    """The short-cut with the largest beta, which has the lowest risk.

    V has rows mu_e / sigma_e^2 and q is the shortest solution of V q = 1; then p = q / |q| and beta = 1 / |q|. (The
    paper's proof calls q itself p.) One exists whenever that system is solvable, even with more environments than
    dimensions. It is solved by SVD, because V V' would square the condition number.

    >>> round(find_shortcut(GaussianModel(mu_inv=[1], mu_env=[[1], [4]], sigma_env=[1, 2])).beta, 9)
    1.0
    """
    sizes = np.abs(model.mu_env).max(axis=1) / model.sigma_env
    if (least := sizes[model.mu_env.any(axis=1)].min(initial=1)) < LEAST_MEAN:
        raise InputError(
            f"A row of mu_env is only {least:.3g} times its sigma_env. Use at least {LEAST_MEAN:g} times, or 0."
        )
    v = model.mu_env / model.sigma_env[:, None] ** 2
    lengths = np.linalg.norm(v, axis=1)
    lengths[lengths == 0] = 1
    q, _, rank, singular = np.linalg.lstsq(v / lengths[:, None], 1 / lengths)  # unit rows: scale is not rank
    q[np.abs(v * q).max(axis=0) < 4 * _EPS] = 0  # rounding noise, which a large beta would magnify
    if (miss := np.abs(v @ q - 1).max()) > 1e-6:
        raise NoShortcutError(
            f"This model has no short-cut: no direction p makes p . mu_e / sigma_e^2 equal and positive in all "
            f"{model.n_envs} environments. Use linearly independent rows in mu_env."
        )
    if (condition := singular[0] / singular[rank - 1]) > 1e6:
        warnings.warn(
            f"The environments' means are nearly collinear (condition number {condition:.1e}), "
            "so a tiny change in them can change beta greatly.",
            stacklevel=2,
        )
    length = np.linalg.norm(q)
    return Shortcut(q / length, float(1 / length), float(max(miss, condition * _EPS)))


def along_shortcut(model: GaussianModel, beta: float) -> tuple[GaussianModel, Shortcut]:
    """The model of the features [z_inv, t], t = p . z_e, once every mu_e is scaled to give `beta`; and its short-cut.

    The means are scaled and the noise is not, since scaling both only changes units. beta = 0 is the limit.
    """
    if not 0 <= beta < np.inf:
        raise InputError(f"beta must be finite and not negative, but is {beta:g}.")
    return model.changed(mu_env=beta * model.sigma_env[:, None] ** 2), Shortcut(np.ones(1), beta)


def confident_projection(model: GaussianModel, shortcut: Shortcut, c: float) -> float:
    """Theorem 1: the t = p . z_e at which the short-cut classifier outputs c, if z_out is perpendicular to mu_inv."""
    if not 0 < c < 1:
        raise InputError(f"The confidence must lie strictly between 0 and 1, not {c:g}.")
    if shortcut.beta == 0:
        raise InputError("At beta = 0 the classifier ignores z_e, so no z_e sets its confidence. Use a positive beta.")
    return float((np.log(c / (1 - c)) - model.k) / (2 * shortcut.beta))


def confident_environment(
    model: GaussianModel, shortcut: Shortcut, c: float, z_out: ArrayLike, z_env: ArrayLike = 0.0
) -> Floats:
    """Slide `z_env` (..., d) along p until the short-cut classifier gives class +1 probability c on (z_out, z_env).

    `z_out` (..., s) may be anything: a component along mu_inv, which the paper's Remark overlooks, is cancelled.
    """
    start = np.zeros_like(shortcut.p) + np.asarray(z_env, float)
    offset = np.asarray(z_out, float) @ model.mu_inv / model.sigma_inv**2
    target = confident_projection(model, shortcut, c) - offset / shortcut.beta
    return start + (target - start @ shortcut.p)[..., None] * shortcut.p
