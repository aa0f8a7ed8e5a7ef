"""The Mahalanobis detector on [z_inv, t], t = p . z_e, with the population's class means and tied covariance.

Whiten the features, and let x1 be the coordinate along mu_inv and x2 that of t. The class means become +-(a, b), and
the squared distance to the nearer is that in the (x1, x2) plane plus a chi-squared term Q from the other coordinates.
Given Q, the accepted region is two discs: x1 is integrated in closed form, x2 and Q numerically.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, gammaln, ndtr, xlogy

from .metrics import TPR, Floats
from .model import OOD_KINDS, GaussianModel
from .quadrature import NORMAL_CUTS, integrate, normal_density, probability, root
from .sampling import Sample
from .shortcut import Shortcut


@dataclass(frozen=True, eq=False)
class ExactMahalanobis:
    model: GaussianModel
    shortcut: Shortcut

    def score(self, inputs: Sample) -> Floats:
        """Minus the squared distance to the nearer class mean."""
        tau, b = self._whitening()
        x, mean = inputs.z_inv / self.model.sigma_inv, self.model.mu_inv / self.model.sigma_inv
        x2 = inputs.z_env @ self.shortcut.p / tau
        nearer = np.where(x @ mean + b * x2 > 0, 1.0, -1.0)
        offset = x - nearer[:, None] * mean
        return -np.einsum("ns,ns->n", offset, offset) - (x2 - nearer * b) ** 2

    def rates(self) -> tuple[float, dict[str, float]]:
        """The squared distance that keeps 95% of ID inputs, and the FPR there for each kind of OOD input."""
        # Markov's inequality gives the upper end, since the mean squared distance to the true class is s + 1.
        s = self.model.mu_inv.size
        low, high = chdtri(s - 1, 1 - TPR) if s > 1 else 1e-3, (s + 1) / (1 - TPR)
        threshold = root(lambda value: self.accepted("id", value) - TPR, low, high, rtol=1e-11)
        return threshold, {kind: self.accepted(kind, threshold) for kind in OOD_KINDS}

    def accepted(self, kind: str, threshold: float) -> float:
        """The share of one kind of input whose squared distance is at most `threshold`."""
        model, (tau, b) = self.model, self._whitening()
        kappa = 1.0 if kind == "id" else model.sigma_out / model.sigma_inv
        m1 = model.a if kind == "id" else 0.0
        s1 = 0.0 if kind.endswith("perp") else kappa
        if kind.startswith("nonspurious"):
            parts = [(1.0, 0.0, model.sigma_out / tau)]
        else:
            parts = [
                (model.env_weights[model.sigma_env == sigma].sum(), self.shortcut.beta * sigma**2 / tau, sigma / tau)
                for sigma in np.unique(model.sigma_env)
            ]
        total = 0.0
        for weight, m2, s2 in parts:
            plane = _Plane(model.a, b, m1, max(s1, 1e-100), m2, max(s2, 1e-7))  # narrower is a point to rounding
            total += weight * plane.within(threshold, kappa, model.mu_inv.size - 1)
        return probability(total)

    def _whitening(self) -> tuple[float, float]:
        """tau, the standard deviation of t within a class, and b, its class mean in units of tau."""
        weights, variances, beta = self.model.env_weights, self.model.sigma_env**2, self.shortcut.beta
        mean = weights @ variances
        tau = np.sqrt(mean + beta**2 * (weights @ (variances - mean) ** 2))
        return float(tau), float(beta * mean / tau)


@dataclass(frozen=True)
class _Plane:
    """Independent x1 ~ N(m1, s1^2) and x2 ~ N(m2, s2^2), and discs around +-(a, b)."""

    a: float
    b: float
    m1: float
    s1: float
    m2: float
    s2: float

    def within(self, threshold: float, kappa: float, freedom: int) -> float:
        """P(squared distance in the plane + (kappa chi)^2 <= threshold), chi having `freedom` degrees of freedom."""
        if freedom == 0:
            return float(self._in_discs(np.sqrt([threshold]))[0])

        def integrand(chi: Floats) -> Floats:
            log_density = xlogy(freedom - 1, chi) - chi**2 / 2 - (freedom / 2 - 1) * np.log(2) - gammaln(freedom / 2)
            radius = np.sqrt(np.maximum(threshold - (kappa * chi) ** 2, 1e-200))
            return np.exp(log_density) * self._in_discs(radius.ravel()).reshape(chi.shape)

        bulk = np.sqrt(freedom) + 0.9 * NORMAL_CUTS
        bends = np.sqrt(np.maximum(threshold - self._critical_radii() ** 2, 0)) / kappa
        low, high = max(bulk[0], 0), min(bulk[-1], np.sqrt(threshold) / kappa)
        return float(integrate(integrand, low, high, np.r_[bulk, bends][None])[0])

    def _critical_radii(self) -> Floats:
        """Radii at which the discs touch each other or sweep over the distribution."""
        radii = [np.hypot([self.a], self.b)]
        for sign in (1, -1):
            gap1, gap2 = abs(self.a - sign * self.m1), abs(self.b - sign * self.m2)
            radii.append(np.hypot(gap1, np.maximum(gap2 + self.s2 * NORMAL_CUTS, 0)))
            radii.append(np.hypot(np.maximum(gap1 + self.s1 * NORMAL_CUTS, 0), gap2))
        return np.concatenate(radii)

    def _in_discs(self, radius: Floats) -> Floats:
        """The part nearer to -(a, b) is the mirrored distribution's part nearer to (a, b)."""
        if self.m1 == self.m2 == 0:
            return 2 * self._in_half(radius, 0, 0)
        return self._in_half(radius, self.m1, self.m2) + self._in_half(radius, -self.m1, -self.m2)

    def _in_half(self, radius: Floats, m1: float, m2: float) -> Floats:
        """P(in the disc around (a, b), and a x1 + b x2 >= 0), integrated over x2 = b + radius sin(angle)."""
        a, b, s1, s2, r = self.a, self.b, self.s1, self.s2, radius[:, None]

        def integrand(angle: Floats, r: Floats) -> Floats:
            rise, half_chord = r * np.sin(angle), r * np.cos(angle)
            left = np.maximum(a - half_chord, -b * (b + rise) / a)
            inside = np.maximum(ndtr((a + half_chord - m1) / s1) - ndtr((left - m1) / s1), 0)
            return inside * normal_density((b - m2 + rise) / s2) / s2 * half_chord

        def angle_at(rise: Floats) -> Floats:
            return np.arcsin((rise / r).clip(-1, 1))

        x1 = m1 + s1 * NORMAL_CUTS
        bulk = angle_at(m2 - b + s2 * NORMAL_CUTS)
        rim = np.arccos(np.minimum(np.abs(x1 - a) / r, 1))
        reach = a * np.sqrt(np.maximum(r**2 / (a**2 + b**2) - 1, 0))  # the circles cross at x2 = +-reach
        border = angle_at(np.r_[-np.inf, -a * x1 / max(b, 1e-100), np.inf].clip(-reach, reach) - b)
        return integrate(integrand, bulk[:, 0], bulk[:, -1], np.hstack([bulk, rim, -rim, border]), radius)
