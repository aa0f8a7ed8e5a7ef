"""How far the class and the environment move a two-class network's logit, on ID images and on spurious OOD.

With l the difference between the two logits, y = +-1 and g the environment, the model fitted to ID test images is

    l = k0 + y A + B_g + noise with standard deviation S,        B_g averaging 0 over g.
"""

from dataclasses import dataclass

import numpy as np

from empirical.store.schema import DataFacts, SetOutputs
from theory.bootstrap import Side, interval, resampled_sums
from theory.support.errors import InputError


@dataclass(frozen=True)
class Quantity:
    value: float
    ci: tuple[float, float]  # 95%, resampling source images

    def __str__(self) -> str:
        return f"{self.value:z.2f} [{self.ci[0]:z.2f}, {self.ci[1]:z.2f}]"


@dataclass(frozen=True)
class AdditiveFit:
    """Arrays over the images as they are (row 0) and their resamples."""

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


def fit_shifts(shown: SetOutputs, envs: np.ndarray, n_envs: int, swaps: bool) -> AdditiveFit:
    """Fit the additive model to the group means, which all weigh the same.

    With swaps, S is the spread of each image's mean over environments; without, the spread within groups.
    """
    gap = _gap(shown)
    varying = gap
    if swaps:
        index = np.unique(shown.source, return_inverse=True)[1]
        varying = (np.bincount(index, gap) / np.bincount(index))[index]
    member = np.concatenate([(shown.y == y) & (shown.env == envs[:, None]) for y in (0, 1)])  # groups x images
    columns = [varying**2 * member.any(axis=0), member, member * gap]
    if swaps:
        columns.append(member * varying)
    sums = _sums(np.vstack(columns).T, shown.source, "id")
    squares, by_group = sums[:, 0], sums[:, 1:].reshape(len(sums), -1, 2, len(envs))
    n, total, total_varying = by_group[:, 0], by_group[:, 1], by_group[:, -1]
    with np.errstate(invalid="ignore", divide="ignore"):  # a resample may miss a small group
        means = total / n
        s = np.sqrt((squares - (total_varying**2 / n).sum(axis=(1, 2))) / (n - 1).sum(axis=(1, 2)))
    k0, a = means.mean(axis=(1, 2)), (means[:, 1] - means[:, 0]).mean(axis=1) / 2
    if not a[0] > 0:
        raise InputError(
            f"The logits do not separate the classes (A = {a[0]:.3g}). Check the class order, or train on."
        )
    b = np.full((len(a), n_envs), np.nan)
    b[:, envs] = means.mean(axis=1) - k0[:, None]
    return AdditiveFit(a, b, s)


def margin(fitted: AdditiveFit) -> Quantity:
    """A / S."""
    with np.errstate(invalid="ignore", divide="ignore"):
        found = _estimate(fitted.a / fitted.s)
    if found is None:
        raise InputError("The logits do not vary within groups, so the margin has no scale.")
    return found


def effective_beta(fitted: AdditiveFit, given_class: np.ndarray, envs: np.ndarray) -> Quantity | None:
    """`given_class` is P(g | y) in training."""
    evidence = fitted.b[:, envs] @ (given_class[1] - given_class[0])[envs] / 2
    with np.errstate(invalid="ignore", divide="ignore"):
        return _estimate(fitted.a / fitted.s * np.sqrt(np.maximum(evidence, 0) / fitted.a))


def relative_shift(fitted: AdditiveFit, data: DataFacts, envs: np.ndarray) -> Quantity | None:
    """B / A."""
    return _estimate(_towards_favoured(fitted.b[:, envs], _signs(data)[envs]) / fitted.a)


def mechanism(fitted: AdditiveFit, sets: list[SetOutputs], data: DataFacts, swaps: bool) -> Mechanism | None:
    """`sets` are spurious OOD."""
    signs, names = _signs(data), data.envs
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


def _signs(data: DataFacts) -> np.ndarray:
    return np.select([np.equal(data.favours, 1), np.equal(data.favours, 0)], [1.0, -1.0])


def _gap(outputs: SetOutputs) -> np.ndarray:
    return outputs.logits[:, 1].astype(np.float64) - outputs.logits[:, 0]


def _sums(values: np.ndarray, sources: np.ndarray, side: Side) -> np.ndarray:
    return np.concatenate([values.sum(axis=0)[None], resampled_sums(values, sources, side=side)])


def _towards_favoured(shifts: np.ndarray, signs: np.ndarray) -> np.ndarray:
    return shifts @ signs / (np.count_nonzero(signs) or np.nan)


def _estimate(values: np.ndarray) -> Quantity | None:
    resampled = values[1:][np.isfinite(values[1:])]
    return Quantity(float(values[0]), interval(resampled)) if np.isfinite(values[0]) and resampled.size else None
