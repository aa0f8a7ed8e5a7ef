"""What the correlated model says to do, for two classes."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr

from .correlated import CorrelatedModel, CorrelatedSample
from .correlated_rates import SIGNS, CorrelatedRates, exact_fpr95, exact_rates
from .metrics import TPR, Floats
from .quadrature import root
from .support.errors import InputError

_A_RANGE = (0.5, 8.0)  # accuracies from 69% to as near 100% as a float can be


def reweighted_rates(model: CorrelatedModel) -> CorrelatedRates:
    """Weights P(y) / P(y | g) make g useless in training, so the Bayes classifier is that of no correlation."""
    return exact_rates(model.changed(rho=1 / model.classes))


def effective_share(model: CorrelatedModel) -> float:
    """What reweighting costs: n weighted points estimate a mean as well as this share of n plain ones.

    >>> round(effective_share(CorrelatedModel(a=2, rho=0.9)), 6)  # 4 rho (1 - rho) for two even classes
    0.36
    """
    groups = model.training_groups
    with np.errstate(divide="ignore"):
        return float(1 / np.sum(np.outer(groups.sum(axis=1), groups.sum(axis=0)) ** 2 / groups))


def best_score(model: CorrelatedModel, inputs: CorrelatedSample) -> Floats:
    """The log ratio of the ID density to the OOD one, up to a constant. It ignores g, which is alike in both."""
    return _log_ratio(model)((inputs.z[:, 1] - inputs.z[:, 0]) / np.sqrt(2))


def best_fpr95(model: CorrelatedModel) -> float:
    """That of `best_score`, which no detector of z and g beats. It is the same at every rho.

    For tau = 1, MSP reaches it once the groups are reweighted. For a larger tau it also rejects z that is too large.
    """
    if model.tau == 0:
        return 0.0
    log_ratio, farthest = _log_ratio(model), model.a + 10 * max(model.tau, 1)
    grid = np.linspace(-farthest, farthest, 4001)
    values = log_ratio(grid)

    def accepted(level: float, means: Floats, sd: float) -> Floats:
        above = values >= level
        crossed = np.flatnonzero(np.diff(above))
        edges = [-np.inf, *(root(lambda z: log_ratio(z) - level, grid[i], grid[i + 1]) for i in crossed), np.inf]
        return np.diff(ndtr((edges - means[:, None]) / sd)) @ above[np.r_[0, crossed + 1]]

    def kept(level: float) -> float:
        return float(model.priors @ accepted(level, model.a * SIGNS, 1))

    level = root(lambda level: kept(level) - TPR, values.min(), values.max())
    return float(accepted(level, np.zeros(1), model.tau)[0])


def accuracy_needed(model: CorrelatedModel, fpr95: float) -> float | None:
    """The accuracy without correlation that brings MSP down to `fpr95` at the model's rho. The model's a is ignored.

    None if even 69% is enough, or no accuracy is.

    >>> round(accuracy_needed(CorrelatedModel(a=1), fpr95=0.05), 4)
    0.9998
    """
    if not 0 < fpr95 < TPR:
        raise InputError(f"The FPR95 to reach must lie between 0 and {TPR}, that of guessing, not {fpr95:g}.")

    def excess(a: float) -> float:
        return exact_fpr95(model.changed(a=a)) - fpr95

    least, most = max(_A_RANGE[0], model.least_a), _A_RANGE[1]
    if not excess(least) > 0 > excess(most):
        return None
    return reweighted_rates(CorrelatedModel(root(excess, least, most, rtol=1e-11), priors=model.priors)).accuracy


def _log_ratio(model: CorrelatedModel) -> Callable:
    if model.classes > 2 or model.test_rho not in (None, 0.5):
        raise InputError("The best detector is solved for two classes, and a test set without correlation.")
    first, second = np.log(model.priors)
    return lambda z: np.logaddexp(first - model.a * z, second + model.a * z) + z**2 * (model.tau**-2 - 1) / 2
