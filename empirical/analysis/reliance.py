"""Does a network rely on the environment? Answered from its logits on test images, for any classes and environments.

Every comparison is made within a true class, so that an environment's own mix of classes cannot pass for reliance.
"""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy import special

from empirical.data.groups import group_sums
from empirical.store.run import Run
from empirical.store.schema import SetOutputs
from theory.support.errors import listing

ALPHA = 0.01  # the chance that any shift at all is flagged in a network that ignores the environment
NEGLIGIBLE = 0.05  # of the margin between classes. Swaps are so precise that a far smaller shift would be flagged.


@dataclass(frozen=True)
class GroupAccuracy:
    """The test images of one class in one environment."""

    label: str
    env: str
    count: int
    accuracy: float | None
    accuracy_ci: tuple[float, float] | None  # Wilson, 95%


@dataclass(frozen=True)
class Shift:
    """How far a quantity lies in one environment from its mean over environments."""

    label: str
    env: str
    level: float | None  # the quantity itself; None if the environment lacks a class that it needs
    shift: float
    ci: tuple[float, float]  # all intervals of a `Reliance` hold together with probability 1 - ALPHA

    @property
    def clear(self) -> bool:
        return self.ci[0] > 0 or self.ci[1] < 0


@dataclass(frozen=True)
class Reliance:
    paired: bool  # true if the same images were shown in every environment
    groups: list[GroupAccuracy]
    predictions: list[Shift]  # share of images predicted as the class, all true classes weighing the same
    logits: list[Shift]  # the class's logit, less the mean of the image's logits
    accuracies: list[Shift]  # accuracy on the class
    spurious: list[Shift]  # share of spurious OOD predicted as the class; only from swaps
    margin: float  # how much higher a class's logit is on its own images than on the others'

    @property
    def empty(self) -> list[str]:
        return [f"{group.label} in {group.env}" for group in self.groups if not group.count]

    @property
    def relies(self) -> bool | None:
        """None if no class was seen in two environments."""
        return bool(self.findings) if self.predictions else None

    @property
    def findings(self) -> list[str]:
        """The largest clear shift of each kind, in words."""
        found = []
        if top := _largest(self.predictions):
            found.append(f"The share of images predicted as class {top.label} {_swing(top, self.predictions)}.")
        if top := _largest(self.accuracies):
            found.append(f"Accuracy on class {top.label} {_swing(top, self.accuracies)}.")
        if top := _largest(self.spurious):
            found.append(f"The share of spurious OOD predicted as class {top.label} {_swing(top, self.spurious)}.")
        if (top := _largest(self.logits)) and abs(top.shift) >= NEGLIGIBLE * self.margin:
            size = f", {abs(top.shift) / self.margin:.0%} of the margin between classes" if self.margin > 0 else ""
            found.append(f"In {top.env} the logit of class {top.label} moves by {top.shift:+.2f}{size}.")
        return found

    @property
    def verdict(self) -> str:
        if self.relies is None:
            words = "Cannot tell whether the network relies on the environment: no class has test images in two."
        elif not self.relies:
            reach = max(abs(end) for shift in self.predictions for end in shift.ci)
            words = "No evidence that the network relies on the environment. "
            words += f"These images rule out shifts in a class's share of predictions above {100 * reach:.1f} points."
        elif _largest(self.predictions + self.accuracies):
            words = " ".join(["The network relies on the environment.", *self.findings])
        elif _largest(self.spurious):
            words = "The network relies on the environment when it sees no known class. "
            words += " ".join(["No shift in its ID predictions is clear.", *self.findings])
        else:
            words = "The network's confidence relies on the environment, though no shift in its predictions is clear. "
            words += self.findings[0]
        return words + (f" No test images of: {listing(self.empty)}." if self.empty else "")

    def to_json(self) -> dict[str, Any]:
        return {"relies": self.relies, "verdict": self.verdict, "empty_groups": self.empty, **asdict(self)}


def reliance(run: Run) -> Reliance:
    """Measure a run's reliance, on swaps if it has them and otherwise between groups of test images."""
    swaps = {kind: stored.outputs for kind, stored in run.swaps.items()}
    return measure(run.test.outputs, run.data.classes, run.data.envs, swaps.get("id"), swaps.get("spurious"))


def measure(
    test: SetOutputs,
    classes: list[str],
    envs: list[str],
    swaps: SetOutputs | None = None,
    ood_swaps: SetOutputs | None = None,
) -> Reliance:
    shown = swaps or test
    known = (shown.y >= 0) & (shown.env >= 0)
    logits, y, env = shown.logits[known].astype(np.float64), shown.y[known], shown.env[known]
    source = shown.source[known] if swaps else None
    shape = len(classes), len(envs)
    shares = _Contrasts(_predicted(logits), y, env, source, shape, binary=True)
    centred = _Contrasts(logits - logits.mean(axis=1, keepdims=True), y, env, source, shape, binary=False)

    # With two classes one's shift is minus the other's, and likewise with two environments.
    kinds = 3 if ood_swaps else 2
    tests = (kinds * (1 if len(classes) == 2 else len(classes)) + len(classes)) * (1 if len(envs) == 2 else len(envs))
    tail = ALPHA / 2 / max(tests, 1)
    spurious = []
    if ood_swaps:
        alike = np.zeros_like(ood_swaps.env)
        ood = _Contrasts(
            _predicted(ood_swaps.logits), alike, ood_swaps.env, ood_swaps.source, (1, len(envs)), binary=True
        )
        spurious = ood.over_classes(classes, envs, tail)
    return Reliance(
        paired=swaps is not None,
        groups=groups(test, classes, envs),
        predictions=shares.over_classes(classes, envs, tail),
        logits=centred.over_classes(classes, envs, tail),
        accuracies=shares.within_classes(classes, envs, tail),
        spurious=spurious,
        margin=centred.margin(),
    )


def groups(test: SetOutputs, classes: list[str], envs: list[str]) -> list[GroupAccuracy]:
    shape = len(classes), len(envs)
    counts = group_sums(np.ones(len(test.y)), test.y, test.env, shape)
    right = group_sums(test.logits.argmax(axis=1) == test.y, test.y, test.env, shape)
    return [_group(classes[y], envs[g], int(right[y, g]), int(counts[y, g])) for y, g in np.ndindex(shape)]


class _Contrasts:
    """Each group's mean of some columns against the mean over its class's groups: `classes x envs x columns`."""

    def __init__(
        self,
        values: np.ndarray,
        y: np.ndarray,
        env: np.ndarray,
        source: np.ndarray | None,
        shape: tuple[int, int],
        binary: bool,
    ) -> None:
        counts = group_sums(np.ones((len(y), 1)), y, env, shape)
        n, self.seen = np.maximum(counts, 1), counts > 0
        n_envs = np.maximum(self.seen.sum(axis=1, keepdims=True), 1)
        self.usable = self.seen & (n_envs > 1)
        self.mean = group_sums(values, y, env, shape) / n
        self.shift = (self.mean - self.mean.sum(axis=1, keepdims=True) / n_envs) * self.usable

        if source is not None:
            _, index, renderings = np.unique(source, return_inverse=True, return_counts=True)
            totals = group_sums(values, index, np.zeros_like(index), (len(renderings), 1))[:, 0]
            values = values - (totals / renderings[:, None])[index]
        scatter = group_sums((values - (group_sums(values, y, env, shape) / n)[y, env]) ** 2, y, env, shape)
        # A small group can show no spread by luck, so each gets one more observation with a typical spread.
        pooled = 1.0 if binary else scatter.sum(axis=1, keepdims=True) / np.maximum((n - 1).sum(1, keepdims=True), 1)
        own = (scatter + pooled) / n**2 * self.usable
        freedom = np.inf if binary else np.maximum(n - 1, 1)
        if source is None:
            self.variance = (1 - 2 / n_envs) * own + own.sum(axis=1, keepdims=True) / n_envs**2
            welch_terms = own**2 / freedom
            self.welch_terms = (1 - 1 / n_envs) ** 4 * welch_terms + (
                welch_terms.sum(axis=1, keepdims=True) - welch_terms
            ) / n_envs**4
        else:
            self.variance, self.welch_terms = own, own**2 / freedom
        if not binary:  # nothing is known of the spread in a class that has one image per environment
            self.usable = self.usable & (counts.max(axis=1, keepdims=True) > 1)

    def over_classes(self, classes: list[str], envs: list[str], tail: float) -> list[Shift]:
        """Average over the true classes that each environment shares with another."""
        present, shifts = self.seen.any(axis=(1, 2)), []
        for g in np.flatnonzero(self.usable.any(axis=(0, 2))):
            rows = self.usable[:, g, 0]
            half = _half_width(self.variance[rows, g].sum(0), self.welch_terms[rows, g].sum(0), tail) / rows.sum()
            levels = self.mean[present, g].mean(axis=0) if self.seen[present, g].all() else [None] * len(classes)
            columns = zip(classes, levels, self.shift[rows, g].mean(axis=0), half, strict=True)
            shifts += [_shift(label, envs[g], level, shift, reach) for label, level, shift, reach in columns]
        return shifts

    def within_classes(self, classes: list[str], envs: list[str], tail: float) -> list[Shift]:
        """Each true class's own column."""
        y, g = np.nonzero(self.usable[..., 0])
        half = _half_width(self.variance[y, g, y], self.welch_terms[y, g, y], tail)
        cells = zip(y, g, self.mean[y, g, y], self.shift[y, g, y], half, strict=True)
        return [_shift(classes[label], envs[env], *cell) for label, env, *cell in cells]

    def margin(self) -> float:
        present = self.seen.any(axis=(1, 2))
        means = (self.mean.sum(axis=1)[present] / self.seen.sum(axis=1)[present])[:, present]
        own = np.eye(len(means), dtype=bool)
        return float(means[own].mean() - means[~own].mean()) if len(means) > 1 else 0.0


def _predicted(logits: np.ndarray) -> np.ndarray:
    return (logits.argmax(axis=1)[:, None] == np.arange(logits.shape[1])).astype(np.float64)


def _half_width(variance: np.ndarray, welch_terms: np.ndarray, tail: float) -> np.ndarray:
    """Of Welch's interval. `welch_terms` sums each part of the variance, squared, over its degrees of freedom."""
    freedom = np.divide(variance**2, welch_terms, out=np.full(variance.shape, 1e9), where=welch_terms > 0)
    return np.sqrt(variance) * special.stdtrit(freedom, 1 - tail)


def _shift(label: str, env: str, level: float | None, shift: float, half: float) -> Shift:
    half += 1e-9  # rounding error is no evidence
    return Shift(label, env, level and float(level), float(shift), (float(shift - half), float(shift + half)))


def _group(label: str, env: str, hits: int, n: int) -> GroupAccuracy:
    if not n:
        return GroupAccuracy(label, env, 0, None, None)
    z = special.ndtri(0.975)
    centre, half = hits + z**2 / 2, z * np.sqrt(hits * (n - hits) / n + z**2 / 4)
    low, high = np.clip([(centre - half) / (n + z**2), (centre + half) / (n + z**2)], 0, 1).tolist()
    return GroupAccuracy(label, env, n, hits / n, (low, high))


def _largest(shifts: list[Shift]) -> Shift | None:
    return max(
        (shift for shift in shifts if shift.clear), key=lambda s: (round(abs(s.shift), 9), s.shift), default=None
    )


def _swing(top: Shift, shifts: list[Shift]) -> str:
    levels = sorted((s.level, s.env) for s in shifts if s.label == top.label and s.level is not None)
    if top.level is None or len(levels) < 2:
        return f"moves by {100 * top.shift:+.1f} points in {top.env}"
    (low, low_env), (high, high_env) = levels[0], levels[-1]
    return f"swings from {low:.1%} in {low_env} to {high:.1%} in {high_env}"
