"""Exact risks, and exact detection rates of MSP and energy. All follow from the logit being a mixture of normals.

With class logits +l/2 and -l/2, MSP and energy both rise with |l|, so they share one ROC curve. Rates are computed
on |l|, where nothing saturates.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, owens_t

from .classifiers import LinearClassifier
from .metrics import TPR, Floats
from .model import OOD_KINDS, GaussianModel
from .quadrature import NORMAL_CUTS, integrate, normal_density, probability, root
from .support.errors import choose

LABELS = np.array([1.0, -1.0])
_SOFTPLUS_CUTS = np.array([-40.0, -14, -4, 0, 4, 14, 40])


@dataclass(frozen=True, eq=False)
class Magnitude:
    """The distribution of |l|, where l is a mixture of normals. A component with sd 0 is a point."""

    weight: Floats
    mean: Floats  # not negative
    sd: Floats

    def reaching(self, threshold: float) -> float:
        """P(|l| >= threshold)."""
        return probability(self.weight @ _tails(self.mean, self.sd, threshold))


@dataclass(frozen=True)
class Detection:
    """Accepting |logit| >= threshold keeps 95% of ID inputs. The rates are keyed by kind of OOD input."""

    threshold: float
    fpr95: dict[str, float]
    auroc: dict[str, float]


def zero_one_risks(model: GaussianModel, classifier: LinearClassifier) -> Floats:
    """The error rate in each environment."""
    mean, sd = _logit(model, classifier, "id")
    with np.errstate(divide="ignore", invalid="ignore"):
        wrong = np.where(sd > 0, ndtr(-LABELS * mean / sd), (mean > 0) != (LABELS > 0))
    return wrong @ model.priors


def logistic_risks(model: GaussianModel, classifier: LinearClassifier) -> Floats:
    """The expected cross-entropy in each environment, in nats."""
    mean, sd = _logit(model, classifier, "id")
    margin, spread = (LABELS * mean).ravel(), np.maximum(sd, 1e-100).ravel()
    bends = (_SOFTPLUS_CUTS - margin[:, None]) / spread[:, None]
    cuts = np.hstack([bends, np.tile(NORMAL_CUTS, (margin.size, 1))])
    losses = integrate(lambda z, m, s: np.logaddexp(0, -m - s * z) * normal_density(z), -38, 38, cuts, margin, spread)
    return losses.reshape(mean.shape) @ model.priors


def detection(model: GaussianModel, classifier: LinearClassifier) -> Detection | None:
    """MSP's and energy's rates, or None if the logit is constant to within rounding."""
    inside = magnitude(model, classifier, "id")
    if (inside.sd <= 1e-9 * inside.mean).any() or inside.sd.min() < 1e-100:
        return None
    threshold = root(lambda value: inside.reaching(value) - TPR, 0, (inside.mean + inside.sd).max())
    outside = {kind: magnitude(model, classifier, kind) for kind in OOD_KINDS}
    return Detection(
        threshold,
        fpr95={kind: scores.reaching(threshold) for kind, scores in outside.items()},
        auroc={kind: magnitude_auroc(inside, scores) for kind, scores in outside.items()},
    )


def magnitude(model: GaussianModel, classifier: LinearClassifier, kind: str) -> Magnitude:
    """|logit| on ID inputs or on one kind of OOD input. Equal components are merged."""
    mean, sd = _logit(model, classifier, kind)
    weight = np.outer(model.env_weights, model.priors)
    pairs = (np.abs(mean) + 1j * sd)[weight > 0]  # as complex numbers, which `unique` sorts far faster than rows
    distinct, which = np.unique(pairs, return_inverse=True)
    return Magnitude(np.bincount(which, weight[weight > 0]).astype(np.float64), distinct.real, distinct.imag)


def _logit(model: GaussianModel, classifier: LinearClassifier, kind: str) -> tuple[Floats, Floats]:
    """The logit's mean and standard deviation given the environment and the (hidden) label, as (envs, 2)."""
    w_inv, w_env = classifier.w_inv, classifier.w_env
    inv_norm, env_norm = float(np.linalg.norm(w_inv)), np.linalg.norm(w_env, axis=-1)
    if kind == "id":
        inv_shift, inv_sd = float(w_inv @ model.mu_inv), model.sigma_inv * inv_norm
    elif choose("kind of OOD input", kind, OOD_KINDS).endswith("iso"):
        inv_shift, inv_sd = 0.0, model.sigma_out * inv_norm
    else:
        across = float(np.linalg.norm(model.across(w_inv)))
        inv_shift, inv_sd = 0.0, model.sigma_out * across if across > 1e-12 * inv_norm else 0.0  # less is rounding
    if kind.startswith("nonspurious"):
        env_shift, env_sd = np.zeros(model.n_envs), np.full(model.n_envs, model.sigma_out) * env_norm
    else:
        env_shift, env_sd = np.einsum("...d,...d->...", model.mu_env, w_env), model.sigma_env * env_norm
    mean = classifier.bias + np.outer(inv_shift + env_shift, LABELS)
    return mean, np.broadcast_to(np.hypot(inv_sd, env_sd)[:, None], mean.shape)


def _tails(mean: Floats, sd: Floats, threshold: float | Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(sd > 0, ndtr((mean - threshold) / sd) + ndtr((-mean - threshold) / sd), mean >= threshold)


def magnitude_auroc(inside: Magnitude, outside: Magnitude) -> float:
    """P(|X| > |Y|) is the chance that X - Y and X + Y share a sign: two bivariate normal orthants, by Owen's T."""
    m1, s1, m2, s2 = inside.mean[:, None], inside.sd[:, None], outside.mean, outside.sd
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        spread, ratio = np.hypot(s1, s2), s2 / s1
        near = owens_t((m1 - m2) / spread, (m1 * ratio + m2 / ratio) / (m1 - m2))
        far = owens_t((m1 + m2) / spread, (m1 * ratio - m2 / ratio) / (m1 + m2))
    wins = np.select(
        [s2 < 1e-100 * s1, m1 + m2 == 0],
        [_tails(m1, s1, m2), 2 / np.pi * np.arctan2(s1, s2)],
        (m1 >= m2) - 2 * near - 2 * far,
    )
    return probability(inside.weight @ wins @ outside.weight)
