"""Place a trained two-class network in the Gaussian model, from its logits alone. See docs/link.md.

With l the difference between the two logits, y = +-1 and g the environment, the model fitted to ID test images is

    l = k0 + y A + B_g + noise with standard deviation S,        B_g averaging 0 over g.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from empirical.data.groups import group_sums
from empirical.store.run import Run
from empirical.store.schema import DataFacts, SetOutputs
from theory.bootstrap import interval, resampled_sums
from theory.metrics import fpr95, threshold
from theory.support.errors import InputError, listing
from theory.sweep import shortcut_curve

FEW = 20  # images in a group, below which its mean is shaky
_QUANTILES = (np.arange(2000) + 0.5) / 2000


@dataclass(frozen=True)
class Quantity:
    value: float
    ci: tuple[float, float]  # 95%, resampling source images

    def __str__(self) -> str:
        return f"{self.value:z.2f} [{self.ci[0]:z.2f}, {self.ci[1]:z.2f}]"


@dataclass(frozen=True)
class AdditiveFit:
    """Arrays over the images as they are (row 0) and their resamples."""

    k0: np.ndarray
    a: np.ndarray  # A
    b: np.ndarray  # B_g, a column per environment of the task; NaN for one that the ID data lacks
    s: np.ndarray  # S


@dataclass(frozen=True)
class Mechanism:
    """How far an environment moves l towards the class that it favours. Theorem 1 says: equally on ID and OOD."""

    swaps: bool
    id_shift: Quantity
    ood_shift: Quantity
    difference: Quantity  # OOD minus ID
    by_env: dict[str, dict[str, float]]  # the unsigned shifts, "id" and "ood"


@dataclass(frozen=True)
class Placed:
    """MSP on one spurious set: "measured", and by each of `MODELS`."""

    fpr95: dict[str, float]
    confidence: dict[str, float]  # mean top probability; measured, and by the plug-ins


MODELS = {
    "gaussian_perp": "Gaussian model, perp",
    "gaussian_iso": "Gaussian model, iso",
    "plugin_zero": "plug-in, U = 0",
    "plugin_normal": "plug-in, U normal",
    "plugin_uniform": "plug-in, U uniform (a heuristic)",
}


@dataclass(frozen=True)
class Link:
    swaps: bool
    a_eff: Quantity  # A / S
    beta_eff: Quantity | None  # None without training counts
    reliance: Quantity | None  # B / A; None if no environment favours a class
    beta_of_r: float | None  # what the training correlation alone implies, by a convention
    eta: float
    mechanism: Mechanism | None  # None unless spurious OOD comes in two known environments
    spurious: dict[str, Placed]
    warnings: list[str]


def link(run: Run) -> Link:
    data, swaps = run.data, run.swaps
    if len(data.classes) != 2:
        raise InputError(f"The Gaussian model has two classes, and this task has {len(data.classes)}.")
    test = run.test.outputs
    shown = swaps["id"].outputs if "id" in swaps else test
    envs, notes = _usable_envs(shown, data)
    fitted = fit(shown, envs, len(data.envs), "id" in swaps)

    signs = _signs(data)
    counts = np.array(data.train_counts or np.full((2, len(signs)), np.nan), dtype=np.float64)
    with np.errstate(invalid="ignore", divide="ignore"):
        given_class = counts / counts.sum(axis=1, keepdims=True)
        evidence = fitted.b[:, envs] @ (given_class[1] - given_class[0])[envs] / 2  # M
        a_eff = fitted.a / fitted.s
        beta_eff = _estimate(a_eff * np.sqrt(np.maximum(evidence, 0) / fitted.a))
    if (margin := _estimate(a_eff)) is None:
        raise InputError("The logits do not vary within groups, so the margin has no scale.")
    eta = float(counts[1].sum() / counts.sum()) if beta_eff else 0.5

    spurious = {name: ood.outputs for name, ood in run.ood.items() if ood.type == "spurious"}
    moved = [swaps["spurious"].outputs] if "spurious" in swaps else list(spurious.values())
    gaussian = shortcut_curve(margin.value, beta_eff.value, eta).fpr95 if beta_eff else {}
    return Link(
        swaps="id" in swaps,
        a_eff=margin,
        beta_eff=beta_eff,
        reliance=_estimate(_towards_favoured(fitted.b[:, envs], signs[envs]) / fitted.a),
        beta_of_r=beta_of_agreement(training_agreement(data)),
        eta=eta,
        mechanism=_mechanism(fitted, moved, signs, data.envs, "spurious" in swaps),
        spurious={name: _place(fitted, gaussian, test, outputs) for name, outputs in spurious.items()},
        warnings=notes,
    )


def fit(shown: SetOutputs, envs: np.ndarray, n_envs: int, swaps: bool) -> AdditiveFit:
    """Fit the additive model to the group means, which all weigh the same.

    With swaps, S is the spread of each image's mean over environments; without, the spread within groups.
    """
    gap = _gap(shown)
    varying = gap
    if swaps:
        index = np.unique(shown.source, return_inverse=True)[1]
        varying = (np.bincount(index, gap) / np.bincount(index))[index]
    member = (shown.y[:, None, None] == np.arange(2)[:, None]) & (shown.env[:, None, None] == envs)
    moments = np.stack([np.ones_like(gap), gap, varying, varying**2], axis=1)
    n, total, first, second = np.moveaxis(_sums(moments[:, :, None, None] * member[:, None], shown.source, "id"), 1, 0)
    with np.errstate(invalid="ignore", divide="ignore"):  # a resample may miss a small group
        means = total / n
        s = np.sqrt((second - first**2 / n).sum(axis=(1, 2)) / (n - 1).sum(axis=(1, 2)))
    k0, a = means.mean(axis=(1, 2)), (means[:, 1] - means[:, 0]).mean(axis=1) / 2
    if not a[0] > 0:
        raise InputError(
            f"The logits do not separate the classes (A = {a[0]:.3g}). Check the class order, or train on."
        )
    b = np.full((len(a), n_envs), np.nan)
    b[:, envs] = means.mean(axis=1) - k0[:, None]
    return AdditiveFit(k0, a, b, s)


def training_agreement(data: DataFacts) -> float:
    """How often the environment agrees with the label in training; NaN if that is not known."""
    counts = np.array(data.train_counts or np.full((2, len(data.envs)), np.nan), dtype=np.float64)
    with np.errstate(invalid="ignore"):
        given_class = counts / counts.sum(axis=1, keepdims=True)
    return float(0.5 + (given_class[1] - given_class[0]) @ _signs(data) / 4)


def beta_of_agreement(rho: float) -> float | None:
    """The beta whose mean evidence equals that of an environment that agrees with the label a share rho of the time.

    >>> round(beta_of_agreement(0.9), 3)
    0.937
    """
    return float(np.sqrt((2 * rho - 1) * special.logit(rho) / 2)) if 0 < rho < 1 else None


def _usable_envs(shown: SetOutputs, data: DataFacts) -> tuple[np.ndarray, list[str]]:
    """The environments that ID images come in, and a warning if any group is small."""
    counts = group_sums(np.ones(len(shown.y)), shown.y, shown.env, (2, len(data.envs)))
    used = counts.any(axis=0) | np.any(data.train_counts or [[0]], axis=0)

    def named(mask: np.ndarray) -> str:
        return listing(f"{data.classes[y]} in {data.envs[g]}" for y, g in np.argwhere(mask & used))

    if empty := named(counts == 0):
        raise InputError(f"There are no test images of {empty}.")
    if used.sum() < 2:
        raise InputError("The test images come in fewer than two environments.")
    few = named(counts < FEW)
    notes = [f"Fewer than {FEW} test images of {few}, so the intervals may be too narrow."] if few else []
    return np.flatnonzero(used), notes


def _mechanism(
    fitted: AdditiveFit, sets: list[SetOutputs], signs: np.ndarray, names: list[str], swaps: bool
) -> Mechanism | None:
    if not sets:
        return None
    env, gap = np.concatenate([each.env for each in sets]), np.concatenate([_gap(each) for each in sets])
    sources = np.concatenate([each.source * len(sets) + number for number, each in enumerate(sets)])
    envs = np.intersect1d(env, np.flatnonzero(np.isfinite(fitted.b[0])))
    if len(set(signs[envs])) < 2:
        return None
    member = env[:, None] == envs
    sums = _sums(np.stack([member, member * gap[:, None]], axis=1), sources, "ood")
    with np.errstate(invalid="ignore"):
        inside, outside = (
            each - each.mean(axis=1, keepdims=True) for each in (fitted.b[:, envs], sums[:, 1] / sums[:, 0])
        )
    on_id, on_ood = _towards_favoured(inside, signs[envs]), _towards_favoured(outside, signs[envs])
    id_shift, ood_shift, difference = _estimate(on_id), _estimate(on_ood), _estimate(on_ood - on_id)
    if not (id_shift and ood_shift and difference):
        return None
    by_env = {names[g]: {"id": float(inside[0, i]), "ood": float(outside[0, i])} for i, g in enumerate(envs)}
    return Mechanism(swaps, id_shift, ood_shift, difference, by_env)


def _place(fitted: AdditiveFit, gaussian: dict[str, np.ndarray], test: SetOutputs, ood: SetOutputs) -> Placed:
    """A plug-in takes the OOD logit as k0 + B_g + U, where U stands for what the unseen object adds."""
    inside, outside = np.abs(_gap(test)), np.abs(_gap(ood))
    with warnings.catch_warnings(action="ignore"):
        rates = {"measured": fpr95(inside, outside, test.weight, ood.weight)}
    confidence = {"measured": float(np.average(special.expit(outside), weights=ood.weight))}
    rates |= {f"gaussian_{kind}": float(gaussian[f"spurious_{kind}"]) for kind in ("perp", "iso") if gaussian}

    known = np.flatnonzero(np.isfinite(fitted.b[0]))
    mix = np.array([ood.weight[ood.env == g].sum() for g in known])
    mix = mix + (ood.weight.sum() - mix.sum()) / len(mix)  # an unknown environment may be any
    additions = {
        "plugin_zero": np.zeros(1),
        "plugin_normal": fitted.s[0] * special.ndtri(_QUANTILES),
        "plugin_uniform": fitted.a[0] * (2 * _QUANTILES - 1),
    }
    least = threshold(inside, test.weight)
    for name, u in additions.items():
        size = np.abs(fitted.k0[0] + fitted.b[0, known, None] + u)
        rates[name] = float(np.average((size >= least).mean(axis=1), weights=mix))
        confidence[name] = float(np.average(special.expit(size).mean(axis=1), weights=mix))
    return Placed(rates, confidence)


def _signs(data: DataFacts) -> np.ndarray:
    return np.select([np.equal(data.favours, 1), np.equal(data.favours, 0)], [1.0, -1.0])


def _gap(outputs: SetOutputs) -> np.ndarray:
    return outputs.logits[:, 1].astype(np.float64) - outputs.logits[:, 0]


def _sums(values: np.ndarray, sources: np.ndarray, side: Any) -> np.ndarray:
    return np.concatenate([values.sum(axis=0)[None], resampled_sums(values, sources, side=side)])


def _towards_favoured(shifts: np.ndarray, signs: np.ndarray) -> np.ndarray:
    return shifts @ signs / (np.count_nonzero(signs) or np.nan)


def _estimate(values: np.ndarray) -> Quantity | None:
    resampled = values[1:][np.isfinite(values[1:])]
    return Quantity(float(values[0]), interval(resampled)) if np.isfinite(values[0]) and resampled.size else None
