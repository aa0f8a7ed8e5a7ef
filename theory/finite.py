"""Logistic regression on a finite sample of the correlated model, with directions of pure noise beside the evidence.

When n and d are both large, the fitted weights stop depending on the sample. Leaving one point out shows that its
margin h is normal, and that putting it back moves the margin to the p for which p = h + gamma sigmoid(-p). Asking the
loss's gradient to vanish on average then gives five equations, whatever the size of the problem.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import expit, logit

from .correlated import CorrelatedModel, check_range
from .correlated_rates import SIGNS, CorrelatedRates, TwoClassLogit
from .metrics import Floats
from .quadrature import normal_density
from .support.errors import InputError

_Z, _STEP = np.linspace(-12, 8, 321, retstep=True)  # margins far below their mean carry the loss
_STRONG_DECAY = 10.0
_Y, _G = SIGNS[:, None, None], SIGNS[None, :, None]


@dataclass(frozen=True)
class Regression:
    """It minimises the mean logistic loss plus `weight_decay` |w|^2 / 2, on z, g and d unit normals, with a bias."""

    n: int
    d: int = 512  # the width of a ResNet-18's features
    weight_decay: float = 1e-3
    env_scale: float | None = None  # g enters as +- this. By default it is so plain to see that its weight is free.
    reweight: bool = False  # weigh each point by P(y) / P(y | g)

    def __post_init__(self) -> None:
        check_range("The training size n", self.n, 20, 1e12)
        check_range("The number of noise directions d", self.d, 0, 100 * self.n)
        check_range("The weight decay", self.weight_decay, 1e-5, 1)
        if self.env_scale is not None:
            check_range("The environment's scale", self.env_scale, 0.01, 1e6)

    def weights(self, model: CorrelatedModel) -> Floats:
        """Of the loss, by class and environment."""
        groups = model.training_groups
        return np.outer(groups.sum(axis=1), groups.sum(axis=0)) / groups if self.reweight else np.ones_like(groups)


class FittedWeights(NamedTuple):
    invariant: float
    env: float  # on g = +-1
    bias: float
    noise: float  # the length of the weights on the noise directions


def finite_rates(model: CorrelatedModel, regression: Regression) -> CorrelatedRates:
    """The rates to expect of the fitted classifier."""
    fit = expected_weights(model, regression)
    spread = float(np.hypot(fit.invariant, fit.noise))
    a, tau = model.a * fit.invariant / spread, float(np.hypot(model.tau * fit.invariant, fit.noise) / spread)
    return TwoClassLogit(model, a, tau, (fit.bias + SIGNS * fit.env) / spread, np.eye(2)).rates()


def expected_weights(model: CorrelatedModel, regression: Regression) -> FittedWeights:
    """Solve the equations under a strong weight decay, where they are easy, and follow the solution as it falls."""
    if model.classes > 2 or model.b is not None:
        raise InputError("Finite samples are solved for two classes and an environment that is seen exactly.")
    if (fewest := regression.n * model.training_groups.min()) < 1:
        raise InputError(f"At r = {model.rho:g} a group has {fewest:.2g} of the {regression.n} points. Use a larger n.")
    # While the weights on z are near 0, the classifier gives the classes' shares.
    state = np.array([np.log(model.a / _STRONG_DECAY / 4), 0, logit(model.priors[1]), np.log(_STRONG_DECAY), -2])
    for decay in np.geomspace(_STRONG_DECAY, regression.weight_decay, 3 + int(-np.log10(regression.weight_decay))):
        misses = partial(_misses, model=model, regression=regression, decay=decay)
        slopes = partial(optimize.approx_fprime, f=misses, epsilon=1e-7)  # the solver's own step vanishes near 0
        with np.errstate(all="ignore"):  # a trial step may overflow
            solution = optimize.root(misses, state, method="lm", jac=slopes, tol=1e-10)
        state = solution.x
    if not np.abs(solution.fun).max() < 1e-7:
        raise InputError(f"No fit was found at r = {model.rho:g}. Use a larger weight decay or n, or a smaller a.")
    return _weights(state, regression)


def _weights(state: Floats, regression: Regression) -> FittedWeights:
    """The state is log w_inv, w_env, the bias, and the logs of the loss's curvature and its mean squared slope."""
    invariant, curvature, squared_slope = np.exp(state[[0, 3, 4]])
    noise = np.sqrt(regression.d / regression.n * squared_slope) / curvature
    return FittedWeights(float(invariant), float(state[1]), float(state[2]), float(noise))


def _misses(state: Floats, model: CorrelatedModel, regression: Regression, decay: float) -> Floats:
    """How far each of the five equations is from holding, on a logarithmic scale."""
    fit, weights = _weights(state, regression), regression.weights(model)[..., None]
    share = model.training_groups[..., None] * normal_density(_Z) * _STEP
    left_out = fit.invariant * model.a + _Y * (fit.env * _G + fit.bias) + np.hypot(fit.invariant, fit.noise) * _Z
    gamma = regression.d / regression.n / np.exp(state[3])
    error = expit(-_put_back(left_out, gamma * weights))
    slope, bend = weights * error, weights * error * (1 - error)
    curvature = decay + np.sum(share * bend / (1 + gamma * bend))
    pull = np.sum(share * slope, axis=2)  # of each group on the weights
    env_decay = decay * fit.env / regression.env_scale**2 if regression.env_scale else 0.0
    agreeing, differing = pull[0, 0] + pull[1, 1], pull[0, 1] + pull[1, 0]
    return np.array(
        [
            np.log(model.a * pull.sum() / curvature / fit.invariant),
            np.arcsinh((agreeing - differing - env_decay) / np.sqrt(agreeing * differing)),
            np.log(pull[1].sum() / pull[0].sum()),
            np.log(curvature) - state[3],
            np.log(np.sum(share * slope**2)) - state[4],
        ]
    )


def _put_back(left_out: Floats, gamma: Floats) -> Floats:
    """Solve p = h + gamma sigmoid(-p). Newton's method cannot overshoot if it starts between 0 and the answer."""
    margin = np.clip(0, left_out, left_out + gamma)
    for _ in range(50):
        error = expit(-margin)
        step = (left_out + gamma * error - margin) / (1 + gamma * error * (1 - error))
        margin += step
        if np.abs(step).max() < 1e-7:
            break
    return margin
