"""The best possible detector of `spurious_iso` inputs on [z_inv, t], and the bound on every detector.

The exact rates and the bound take sigma_out = sigma_inv: any other spread gives OOD inputs away by their size alone.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from .classifiers import invariant_classifiers
from .logits import LABELS
from .metrics import TPR, Floats
from .model import GaussianModel
from .quadrature import NORMAL_CUTS, integrate, normal_density, probability, root
from .sampling import Sample
from .shortcut import Shortcut

_STEPS = np.r_[0, 3.0 ** np.arange(-10, 4)]  # distances from a kink at which an integral is split


@dataclass(frozen=True, eq=False)
class NeymanPearson:
    model: GaussianModel
    shortcut: Shortcut

    def score(self, inputs: Sample) -> Floats:
        """log p(ID) - log p(OOD): the short-cut classifier's energy minus the environment-only one's, less a^2 / 2."""
        model, classifiers = self.model, invariant_classifiers(self.model, self.shortcut)
        both, env_only = (_log_cosh(classifiers[name].logit(inputs) / 2) for name in ("shortcut", "env_only"))
        size = np.einsum("ns,ns->n", inputs.z_inv, inputs.z_inv) * (model.sigma_out**-2 - model.sigma_inv**-2) / 2
        return both - env_only - model.a**2 / 2 + size + model.mu_inv.size * np.log(model.sigma_out / model.sigma_inv)

    def fpr95(self) -> float:
        a = self.model.a
        level = root(lambda value: self._accepted(value, a) - TPR, -10 * a, a * (a + 10), rtol=1e-13)
        return self._accepted(level, 0.0)

    def _accepted(self, level: float, shift: float) -> float:
        """P(log cosh(a x + h) - log cosh(h) >= level), with x ~ N(y shift, 1) and h = beta t + k / 2."""
        model, a = self.model, self.model.a
        b, y = np.repeat(self.shortcut.beta * model.sigma_env, 2), np.tile(LABELS, model.n_envs)
        mean, sd = model.k / 2 + y * b**2, np.maximum(b, 1e-100)

        def rejected(z: Floats, mean: Floats, sd: Floats, y: Floats) -> Floats:
            h = mean + sd * z
            size, pull = np.abs(h), np.copysign(a * shift, h) * y
            excess = level + _log_cosh(h)
            beyond = level + _log_cosh_remainder(size) + _arccosh_remainder(np.maximum(excess, 0))  # boundary - |h|
            between = ndtr((beyond - pull) / a) - ndtr((-beyond - 2 * size - pull) / a)
            return np.where(excess > 0, between, 0) * normal_density(z)

        edge = -level + _arccosh_remainder(np.array(-level)) if level < 0 else 0.0  # all is accepted while |h| < edge
        bends = (np.r_[edge + _STEPS, -edge - _STEPS] - mean[:, None]) / sd[:, None]
        cuts = np.hstack([bends, np.tile(NORMAL_CUTS, (mean.size, 1))])
        shares = integrate(rejected, NORMAL_CUTS[0], NORMAL_CUTS[-1], cuts, mean, sd, y)
        return probability(1 - np.outer(model.env_weights, model.priors).ravel() @ shares)


def fpr95_floor(model: GaussianModel) -> float:
    """No detector does better: one that is told the hidden label faces two unit normals that are `a` apart."""
    return float(ndtr(ndtri(TPR) - model.a))


def auroc_ceiling(model: GaussianModel) -> float:
    """The AUROC of the detector behind `fpr95_floor`."""
    return float(ndtr(model.a / np.sqrt(2)))


def _log_cosh(x: Floats) -> Floats:
    return np.abs(x) + _log_cosh_remainder(np.abs(x))


def _log_cosh_remainder(x: Floats) -> Floats:
    """log cosh(x) - x, for x >= 0."""
    return np.log1p(np.expm1(-2 * x) / 2)


def _arccosh_remainder(x: Floats) -> Floats:
    """arccosh(exp(x)) - x, for x >= 0."""
    return np.log1p(np.sqrt(-np.expm1(-2 * x)))
