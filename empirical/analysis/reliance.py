"""Does a network rely on the environment? Answered from its logits on test images, for any classes and environments.

Every comparison is made within a true class, so that an environment's own mix of classes cannot pass for reliance.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np

from empirical.analysis.accuracy import MOST_LISTED, GroupAccuracy, group_accuracies
from empirical.analysis.chance import guessing, misbehaviour
from empirical.analysis.figures import outside_tiny_groups
from empirical.analysis.shifts import Partition, Strata
from empirical.analysis.verdict import ShortcutVerdict, shortcut_verdict
from empirical.store.run import Run
from empirical.store.schema import SetOutputs
from theory.support.errors import listing

ALPHA = 0.01  # the chance that any shift at all is flagged in a network that ignores the environment
NEGLIGIBLE = 0.05  # of the margin between classes. Swaps are so precise that a far smaller shift would be flagged.
UTMOST = 0.5  # the shift in a share that is 0 in one environment and 1 in the other
ENVIRONMENT = "the environment"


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


@dataclass(frozen=True, kw_only=True)
class Reliance:
    """For an attribute, `envs` holds the values that it can take."""

    subject: str = ENVIRONMENT  # or the attribute's name
    held_fixed: list[str] = field(default_factory=list)
    classes: list[str]
    envs: list[str]
    paired: bool = False  # true if the same images were shown in every environment
    groups: list[GroupAccuracy] = field(default_factory=list)
    predictions: list[Shift]  # share of images predicted as the class, all true classes weighing the same
    logits: list[Shift]  # the class's logit, less the mean of the image's logits
    accuracies: list[Shift]  # accuracy on the class
    spurious: list[Shift] = field(default_factory=list)  # share of spurious OOD predicted as the class; from swaps
    margin: float  # how much higher a class's logit is on its own images than on the others'
    largest_possible: float  # the largest shift in `predictions` that the images do not rule out
    attributes: list["Reliance"] = field(default_factory=list)
    problem: str | None = None  # with the network itself, which leaves no verdict
    # Found environments may follow the object, and then so do the shifts. This decides in their place.
    shortcut: ShortcutVerdict | None = None

    @property
    def empty(self) -> list[str]:
        seen = {(group.label, group.env) for group in self.groups if group.count}
        return [f"{label} in {env}" for label, env in product(self.classes, self.envs) if (label, env) not in seen]

    @property
    def tiny(self) -> list[str]:
        return [f"{group.label} in {group.env}" for group in self.groups if group.tiny]

    @property
    def relies(self) -> bool | None:
        """On the environment or on any attribute. None if that cannot be told, and `verdict` then says why."""
        if self.problem:
            return None
        if self.shortcut:
            return {"relies": True, "no_evidence": False}.get(self.shortcut.answer)
        if self.findings or any(each.findings for each in self.attributes):
            return True
        apart = self.attributes if self.held_fixed else []  # otherwise, the environments combine the attributes
        return None if any(each._too_few for each in [self, *apart]) else False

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
        if self.problem:
            return f"Cannot tell whether the network relies on {self.subject}: {self.problem}"
        if self.shortcut:
            return " ".join([self.shortcut.sentence, *self.shortcut.evidence])
        words = [each._words for each in sorted([self, *self.attributes], key=lambda each: not each.findings)]
        if self.tiny:
            words.append(f"Left out, for too few test images: {listing(self.tiny)}.")
        if self.groups and (empty := self.empty):
            words.append(f"No test images of: {listing(empty)}.")
        return " ".join(words)

    def to_json(self) -> dict[str, Any]:
        told: dict[str, Any] = {"relies": self.relies, "verdict": self.verdict}
        if self.groups:
            told |= {"empty_groups": self.empty, "tiny_groups": self.tiny}
        attributes = {each.subject: each.to_json() for each in self.attributes}
        return told | asdict(replace(self, attributes=[])) | {"attributes": attributes}

    @property
    def _too_few(self) -> str | None:
        if not self.predictions:
            return "no class has enough test images in two" + ("" if self.subject == ENVIRONMENT else " of its values")
        return "the test images come from too few sources" if self.largest_possible >= UTMOST else None

    @property
    def _words(self) -> str:
        subject = self.subject + (f" (with {listing(self.held_fixed)} held fixed)" if self.held_fixed else "")
        if _largest(self.predictions + self.accuracies):
            return " ".join([f"The network relies on {subject}.", *self.findings])
        if _largest(self.spurious):
            words = f"The network relies on {subject} when it sees no known class."
            return " ".join([words, "No shift in its ID predictions is clear.", *self.findings])
        if self.findings:
            words = f"The network's confidence relies on {subject}, though no shift in its predictions is clear."
            return f"{words} {self.findings[0]}"
        if self._too_few:
            return f"Cannot tell whether the network relies on {subject}: {self._too_few}."
        return (
            f"No evidence that the network relies on {subject}. These images rule out shifts in a class's share of "
            f"predictions above {100 * self.largest_possible:.1f} points."
        )


def reliance(run: Run) -> Reliance:
    """Measure a run's reliance, on swaps if it has them and otherwise between groups of test images."""
    swaps = {kind: stored.outputs for kind, stored in run.swaps.items()}
    names = run.data.classes, run.data.envs
    found = measure(run.test.outputs, *names, swaps.get("id"), swaps.get("spurious"), run.attributes)
    return replace(found, shortcut=shortcut_verdict(run)) if run.settings.discover_envs else found


def measure(
    test: SetOutputs,
    classes: list[str],
    envs: list[str],
    swaps: SetOutputs | None = None,
    ood_swaps: SetOutputs | None = None,
    attributes: Mapping[str, list[str]] = {},
) -> Reliance:
    """Each of the `attributes`, given with the values that it can take, is tested with the others held fixed."""
    labels = {name: test.attributes[name] for name in attributes}
    combined = len(labels) > 1 and _alike(test.env, *labels.values())
    if not combined:
        labels = {name: values for name, values in labels.items() if not _alike(test.env, values)}
    factors, alpha = labels if combined else {ENVIRONMENT: test.env, **labels}, ALPHA / (1 + len(labels))

    def on_attribute(name: str) -> Reliance:
        others = {other: values for other, values in factors.items() if other != name}
        return replace(_test(replace(test, env=labels[name]), classes, attributes[name], alpha, others), subject=name)

    found = replace(
        _test(swaps or test, classes, envs, alpha, {} if combined or swaps else labels, ood_swaps),
        paired=swaps is not None,
        groups=group_accuracies(test, classes, envs),
        attributes=[on_attribute(name) for name in labels],
    )
    if problem := misbehaviour(test, classes) or (found.relies is False and guessing(test, classes)):
        return replace(found, problem=problem, attributes=[replace(each, problem=problem) for each in found.attributes])
    return found


def _test(
    shown: SetOutputs,
    classes: list[str],
    envs: list[str],
    alpha: float,
    held_fixed: Mapping[str, np.ndarray],
    ood_swaps: SetOutputs | None = None,
) -> Reliance:
    # With two classes one's shift is minus the other's, and likewise with two environments.
    kinds = 3 if ood_swaps else 2
    tests = (kinds * (1 if len(classes) == 2 else len(classes)) + len(classes)) * (1 if len(envs) == 2 else len(envs))
    tail = alpha / 2 / max(tests, 1)

    stratum = Partition(shown.y, *held_fixed.values()).part
    used = (shown.y >= 0) & (shown.env >= 0) & outside_tiny_groups(stratum, shown.env)
    logits, y = shown.logits[used].astype(np.float64), shown.y[used]
    centred = logits - logits.mean(axis=1, keepdims=True)
    strata = Strata(y, stratum[used], shown.env[used], shown.source[used])
    predictions = strata.over_classes(_predicted(logits), tail, shares=True)
    spurious = []
    if ood_swaps:
        alike = np.zeros_like(ood_swaps.env)
        outside = Strata(alike, alike, ood_swaps.env, ood_swaps.source)
        spurious = _named(outside.over_classes(_predicted(ood_swaps.logits), tail, shares=True), classes, envs)
    return Reliance(
        held_fixed=list(held_fixed),
        classes=classes,
        envs=envs,
        predictions=_named(predictions, classes, envs),
        logits=_named(strata.over_classes(centred, tail, shares=False), classes, envs),
        accuracies=_named(strata.within_classes(logits.argmax(axis=1) == y, tail), classes, envs),
        spurious=spurious,
        margin=strata.margin(centred),
        largest_possible=float(np.max(np.abs(predictions["shift"]) + predictions["half_width"], initial=0)),
    )


def _alike(env: np.ndarray, *attributes: np.ndarray) -> bool:
    """Do the attributes, taken together, sort the images as the environment does?"""
    return len({len(Partition(*labels).sizes) for labels in ([env], attributes, [env, *attributes])}) == 1


def _predicted(logits: np.ndarray) -> np.ndarray:
    return (logits.argmax(axis=1)[:, None] == np.arange(logits.shape[1])).astype(np.float64)


def _named(shifts: np.ndarray, classes: Sequence[str], envs: Sequence[str]) -> list[Shift]:
    """Of very many, those of the classes with the clearest shifts."""
    shifts["half_width"] += 1e-9  # rounding error is no evidence
    if len(shifts) > MOST_LISTED:
        clearest = dict.fromkeys(shifts["label"][np.argsort(-np.abs(shifts["shift"]) / shifts["half_width"])].tolist())
        shifts = shifts[np.isin(shifts["label"], list(clearest)[: max(MOST_LISTED // len(envs), 1)])]
    return [
        Shift(classes[label], envs[env], None if np.isnan(level) else level, shift, (shift - half, shift + half))
        for label, env, level, shift, half in shifts.tolist()
    ]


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
