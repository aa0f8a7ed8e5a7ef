"""A network's FPR95 and follow rate on spurious OOD, forecast from its outputs on ID test images alone.

In each environment, the correlated model is fitted to the network's mistakes: how far the true class leads, and how far
each class is shifted. An OOD image keeps the shifts and has no lead.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.special import expit, ndtr, ndtri

from .bootstrap import resample_counts
from .correlated import msp_odds
from .metrics import TPR, Floats, fpr95
from .quadrature import probability, root
from .support.errors import InputError
from .top_two import TopTwo, top_two_gap

# How far real networks stray from the model: the root mean square error in arcsin(sqrt(rate)) over the design networks
# of benchmarks/forecast.py, rounded up. The intervals add it to the sampling error.
MODEL_ERROR = 0.07
RESAMPLES = 32  # they only have to give a standard deviation
_MOST_STEPS, _SMALL_STEP = 20, 0.01
_SAMPLED_LOGITS = 400_000


@dataclass(frozen=True)
class Forecast:
    """Of MSP, on spurious OOD that is spread over the environments as the test set is. Intervals are 95%."""

    fpr95: float
    fpr95_ci: tuple[float, float]
    follow_rate: float | None  # None if no environment favours a class
    follow_rate_ci: tuple[float, float] | None
    confidence: float  # the mean top probability
    a: float  # the correlated model's, averaged over environments


class _TwoLogits(TopTwo):
    """The same in closed form, since the difference of two logits is normal."""

    def wins(self, gap: float = 0.0) -> tuple[Floats, Floats]:
        ahead, lead = self.shift - self.shift[:, ::-1] - gap, self.lead[:, None]
        spread = self.sd * 2**0.5
        return self.weight * ndtr((ahead + lead) / spread), self.weight[:, ::-1] * ndtr((ahead - lead) / spread)


def forecast(
    logits: ArrayLike,
    y: ArrayLike,
    env: ArrayLike,
    favours: Sequence[int] = (),
    weights: ArrayLike | None = None,
    sources: ArrayLike | None = None,
) -> Forecast:
    """From the logits (n, K), classes and environments of ID test images, both numbered from 0.

    `favours[g]` is the class that environment g went with in training, or -1. `weights` are those under which 95% of
    the images are kept. Images that share one of the `sources` are resampled together.
    """
    logits, y, env = np.asarray(logits, np.float64), np.asarray(y), np.asarray(env)
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, np.float64)
    sources = np.arange(len(y)) if sources is None else np.asarray(sources)
    _check(logits, y, env, weights, sources)
    envs, env = np.unique(env, return_inverse=True)
    favoured = np.array([favours[g] if g < len(favours) else -1 for g in envs])

    counts = _counts(logits, y, env, weights, sources)
    inside = fit(counts[0])
    fitted = [inside, *(fit(resample, start=inside) for resample in counts[1:])]
    accepted = _fpr95(fitted)
    if logits.shape[1] == 2:
        ranks, shares = _ood_ranks(inside)
    else:  # MSP also sees the third class and beyond, which has to be sampled
        on_id, on_ood = _sampled_logits(inside, np.average(top_two_gap(logits), weights=weights))
        id_msp, ood_msp = np.sort(msp_odds(on_id)), msp_odds(on_ood)
        accepted += fpr95(id_msp, ood_msp) - fpr95(top_two_gap(on_id), top_two_gap(on_ood))
        ranks, shares = id_msp.searchsorted(ood_msp) / len(id_msp), None
    # An OOD image is as confident as the ID image that has the same rank in the model.
    confidences = np.quantile(expit(msp_odds(logits)), ranks, weights=weights, method="inverted_cdf")
    follow = np.array([_follow_rate(each, favoured) for each in fitted]) if (favoured >= 0).any() else None
    return Forecast(
        fpr95=probability(accepted[0]),
        fpr95_ci=_interval(accepted),
        follow_rate=None if follow is None else float(follow[0]),
        follow_rate_ci=None if follow is None else _interval(follow),
        confidence=float(np.average(confidences, weights=shares)),
        a=float(inside.weight.sum(axis=1) @ inside.lead / np.sqrt(2)),
    )


def fit(counts: Floats, start: TopTwo | None = None) -> TopTwo:
    """`counts` is (4, envs, K): the images of class k, those missed, others mistaken for k, and the images' weight.

    Shares are smoothed by half an image, since a group without mistakes would be infinitely far from the boundary.
    """
    images, missed, _, weight = counts
    if images.shape[1] > 2:
        return fit_by_steps(counts, start)
    ahead = -np.sqrt(2) * ndtri((missed + 0.5) / (images + 1))  # of the other class, on the images of each
    lead = ahead.mean(axis=1)
    return _TwoLogits(weight / weight.sum(), (ahead - lead[:, None]) / 2, lead)


def fit_by_steps(counts: Floats, start: TopTwo | None = None) -> TopTwo:
    """Lower the lead while the model makes too few mistakes, and raise a class while it is predicted too seldom."""
    images, missed, mistaken, weight = counts
    classes, others = images.shape[1], images.sum(axis=1, keepdims=True) - images
    images, others = images + 1e-9, others + 1e-9  # an empty group gives no error
    seen_missed, seen_mistaken = (missed + 0.5) / (images + 1), (mistaken + 0.5) / (others + 1)
    seen_errors = ((missed + 1 / classes) / (images + 2 / classes) * images).sum(axis=1) / images.sum(axis=1)

    def excess(seen: Floats, modelled: Floats) -> Floats:
        return np.sqrt(2) * (ndtri(seen) - ndtri(modelled.clip(1e-12, 1 - 1e-12)))

    shift = start.shift if start else np.zeros_like(images)
    lead = start.lead if start else -np.sqrt(2) * ndtri(seen_errors / (classes - 1))
    for _ in range(_MOST_STEPS):
        right, wrong = TopTwo(images, shift, lead).wins()
        too_low = excess(seen_mistaken, wrong / others)
        too_low -= np.where(images >= 1, excess(seen_missed, 1 - right / images), 0)
        rise = (too_low - too_low.mean(axis=1, keepdims=True)) / 4
        fall = excess(seen_errors, wrong.sum(axis=1) / images.sum(axis=1))
        shift, lead = shift + rise, lead - fall
        if max(np.abs(rise).max(), np.abs(fall).max()) < _SMALL_STEP:
            break
    return TopTwo(weight / weight.sum(), shift, lead)


def _counts(logits: Floats, y: np.ndarray, env: np.ndarray, weights: Floats, sources: np.ndarray) -> Floats:
    """What `fit` takes, for the images as they are and then for each resample."""
    predicted, shape = logits.argmax(axis=1), (env.max() + 1, logits.shape[1])
    names, source = np.unique(sources, return_inverse=True)
    drawn = np.c_[np.ones(len(names)), resample_counts(len(names), resamples=RESAMPLES).T]
    wrong, groups = predicted != y, shape[0] * shape[1]
    values = np.concatenate([np.ones(len(y)), wrong, wrong, weights])
    rows = np.arange(4)[:, None] * groups + env * shape[1] + [y, y, predicted, y]
    sums = coo_array((values, (rows.ravel(), np.tile(source, 4))), (4 * groups, len(names))) @ drawn
    return sums.T.reshape(-1, 4, *shape)


def _without_lead(inside: TopTwo) -> TopTwo:
    return type(inside)(inside.weight, inside.shift, np.zeros_like(inside.lead))


def _fpr95(fitted: list[TopTwo]) -> Floats:
    """Of the top-two gap. A resample is scored at the first fit's threshold, then moved along its ROC curve."""
    inside, outside = fitted[0], _without_lead(fitted[0])
    threshold = root(lambda gap: inside.reaching(gap) - TPR, 0, inside.widest, rtol=1e-7)
    kept, accepted = np.array(
        [(each.reaching(threshold), _without_lead(each).reaching(threshold)) for each in fitted]
    ).T
    slope = (outside.reaching(threshold + 0.01) - accepted[0]) / (inside.reaching(threshold + 0.01) - kept[0])
    return accepted + slope * (TPR - kept)


def _sampled_logits(inside: TopTwo, mean_gap: float) -> tuple[Floats, Floats]:
    """Of ID and OOD inputs, scaled so that the ID ones have the network's mean gap between the top two."""
    rng, classes = np.random.default_rng(0), inside.shift.shape[1]
    n = max(_SAMPLED_LOGITS // classes, 4000)
    env, y = np.divmod(rng.choice(inside.weight.size, n, p=inside.weight.ravel()), classes)
    on_ood = inside.shift[env] + rng.standard_normal((n, classes))
    on_id = on_ood + inside.lead[env, None] * (y[:, None] == np.arange(classes))
    scale = mean_gap / top_two_gap(on_id).mean()
    return scale * on_id, scale * on_ood


def _follow_rate(inside: TopTwo, favoured: np.ndarray) -> float:
    predicted, envs = np.add(*_without_lead(inside).wins()), np.flatnonzero(favoured >= 0)
    return float(predicted[envs, favoured[envs]].sum() / predicted[envs].sum())


def _ood_ranks(inside: TopTwo) -> tuple[Floats, Floats]:
    """For each band of top-two gaps: the share of ID inputs below it, and the share of OOD inputs in it."""
    outside = _without_lead(inside)
    edges = np.linspace(0, outside.widest, 25)
    ranks = [1 - inside.reaching(gap) for gap in (edges[1:] + edges[:-1]) / 2]
    return np.array(ranks), -np.diff([outside.reaching(gap) for gap in edges])


def _interval(rates: Floats) -> tuple[float, float]:
    """About `rates[0]`, the rest being its resamples, on the scale where a share's error is the same at any level."""
    angles = np.arcsin(np.sqrt(rates.clip(0, 1)))
    reach = 1.96 * np.hypot(np.nanstd(angles[1:], ddof=1), MODEL_ERROR)
    low, high = np.sin(np.clip([angles[0] - reach, angles[0] + reach], 0, np.pi / 2)) ** 2
    return float(low), float(high)


def _check(logits: Floats, y: np.ndarray, env: np.ndarray, weights: Floats, sources: np.ndarray) -> None:
    if logits.ndim != 2 or logits.shape[1] < 2 or not np.isfinite(logits).all():
        raise InputError(
            f"The logits must be finite, with a column for each of two or more classes, not {logits.shape}."
        )
    if any(each.shape != logits.shape[:1] for each in (y, env, weights, sources)):
        raise InputError(f"Give one class, environment, weight and source for each of the {len(logits)} images.")
    if any(each.dtype.kind not in "iu" or each.min(initial=0) < 0 for each in (y, env)) or y.max() >= logits.shape[1]:
        raise InputError(f"Number the environments from 0, and the classes from 0 to {logits.shape[1] - 1}.")
    if not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise InputError("The weights must be finite and not negative, and some must be positive.")
    classes_in = np.bincount(np.unique(env * logits.shape[1] + y) // logits.shape[1])
    if (alone := np.flatnonzero(classes_in == 1)).size:
        raise InputError(f"Environment {alone[0]} has images of one class only, so its effect cannot be told.")
    if (groups := len(np.unique(env)) * logits.shape[1]) > len(y):
        raise InputError(f"{len(y):,} images are too few to fit a shift for each of {groups:,} groups.")
