"""What the theory says of one trained network, from its logits alone. See docs/link.md."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from empirical.analysis import link_shifts
from empirical.analysis.link_shifts import Mechanism, Quantity
from empirical.data.groups import group_sums
from empirical.data.image_sets import UNKNOWN
from empirical.store.run import Run
from empirical.store.schema import DataFacts, SetOutputs
from theory.correlated import msp_odds
from theory.forecast import Forecast, forecast
from theory.metrics import fpr95
from theory.support.errors import InputError, listing

FEW = 20  # images in a group, below which its figures are shaky


@dataclass(frozen=True)
class OnSpurious:
    """MSP on one spurious set: "measured", and "forecast"."""

    fpr95: dict[str, float]
    confidence: dict[str, float]  # mean top probability


@dataclass(frozen=True, kw_only=True)
class Link:
    forecast: Forecast
    spurious: dict[str, OnSpurious]
    swaps: bool
    warnings: list[str]

    # These are None for more than two classes.
    a_eff: Quantity | None = None  # A / S
    beta_eff: Quantity | None = None  # None without training counts
    reliance: Quantity | None = None  # B / A; None if no environment favours a class
    beta_of_r: float | None = None  # what the training correlation alone implies, by a convention
    mechanism: Mechanism | None = None  # None unless spurious OOD comes in two known environments


def link(run: Run) -> Link:
    data, swaps, test = run.data, run.swaps, run.test.outputs
    shown = swaps["id"].outputs if "id" in swaps else test
    envs, notes = _usable_envs(shown, data)
    told = _forecast(shown, test, data)
    spurious = {name: ood.outputs for name, ood in run.ood.items() if ood.type == "spurious"}
    compared = {name: _compare(told, test, outputs) for name, outputs in spurious.items()}
    found = Link(forecast=told, spurious=compared, swaps="id" in swaps, warnings=notes)
    if len(data.classes) > 2:
        if told.a <= 0:
            raise InputError("The logits do not separate the classes. Check the class order, or train on.")
        return found

    fitted = link_shifts.fit_shifts(shown, envs, len(data.envs), "id" in swaps)
    moved = [swaps["spurious"].outputs] if "spurious" in swaps else list(spurious.values())
    return replace(
        found,
        a_eff=link_shifts.margin(fitted),
        beta_eff=link_shifts.effective_beta(fitted, _given_class(data), envs),
        reliance=link_shifts.relative_shift(fitted, data, envs),
        beta_of_r=beta_of_agreement(training_agreement(data)),
        mechanism=link_shifts.mechanism(fitted, moved, data, "spurious" in swaps),
    )


def training_agreement(data: DataFacts) -> float:
    """The theory's rho: how often a class is trained on in an environment that favours it. NaN if that is not known.

    An environment that favours no class agrees by chance.
    """
    favours, classes = np.array(data.favours), len(data.classes)
    agrees = np.where(favours == UNKNOWN, 1 / classes, favours == np.arange(classes)[:, None])
    return float(np.sum(_given_class(data) * agrees) / classes)


def beta_of_agreement(rho: float) -> float | None:
    """The beta whose mean evidence equals that of an environment that agrees with the label a share rho of the time.

    >>> round(beta_of_agreement(0.9), 3)
    0.937
    """
    return float(np.sqrt((2 * rho - 1) * special.logit(rho) / 2)) if 0 < rho < 1 else None


def _given_class(data: DataFacts) -> np.ndarray:
    """P(g | y) in training, or NaN."""
    counts = np.array(data.train_counts or np.full((len(data.classes), len(data.envs)), np.nan), dtype=np.float64)
    with np.errstate(invalid="ignore"):
        return counts / counts.sum(axis=1, keepdims=True)


def _usable_envs(shown: SetOutputs, data: DataFacts) -> tuple[np.ndarray, list[str]]:
    """The environments that ID images come in, and a warning if any group is small."""
    counts = group_sums(np.ones(len(shown.y)), shown.y, shown.env, (len(data.classes), len(data.envs)))
    used = counts.any(axis=0) | np.any(data.train_counts or [[0]], axis=0)

    def named(mask: np.ndarray) -> str:
        return listing(f"{data.classes[y]} in {data.envs[g]}" for y, g in np.argwhere(mask & used))

    if empty := named((counts == 0) & (np.count_nonzero(counts, axis=0) < 2)):  # an environment needs two classes
        raise InputError(f"There are no test images of {empty}.")
    if used.sum() < 2:
        raise InputError("The test images come in fewer than two environments.")
    few = named(counts < FEW)
    notes = [f"Fewer than {FEW} test images of {few}, so the intervals may be too narrow."] if few else []
    return np.flatnonzero(used), notes


def _forecast(shown: SetOutputs, test: SetOutputs, data: DataFacts) -> Forecast:
    """The groups weigh what they do in the test set, which sets the threshold, even if `shown` has more of them."""
    known, shape = shown.env != UNKNOWN, (len(data.classes), len(data.envs))
    y, env = shown.y[known], shown.env[known]
    weights = (
        group_sums(test.weight, test.y, test.env, shape)[y, env] / group_sums(np.ones(len(y)), y, env, shape)[y, env]
    )
    return forecast(shown.logits[known], y, env, data.favours, weights, shown.source[known])


def _compare(told: Forecast, test: SetOutputs, ood: SetOutputs) -> OnSpurious:
    inside, outside = msp_odds(test.logits), msp_odds(ood.logits)
    with warnings.catch_warnings(action="ignore"):
        measured = fpr95(inside, outside, test.weight, ood.weight)
    confidence = float(np.average(special.expit(outside), weights=ood.weight))
    return OnSpurious(
        {"measured": measured, "forecast": told.fpr95}, {"measured": confidence, "forecast": told.confidence}
    )
