"""Does a network take a short-cut? A verdict that neither the object, nor editing, nor a harder environment explains.

The measure is the *pull*: how much higher a class's logit lies in environments that favour it than in the others, as a
share of the gap between that logit on the class's own test images and on the rest. Unedited images bear no trace of
editing, and pasted ones hold the object fixed. It must be large on one kind, and the other must confirm it. See
docs/discovery.md.
"""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import numpy as np
from scipy import special

from empirical.analysis.contrasts import centred, difference
from empirical.analysis.figures import follow_rate
from empirical.data.groups import count_groups, group_numbers
from empirical.data.sampling import generator
from empirical.discovery.steps import PASTED
from empirical.store.run import Run
from empirical.store.schema import SetOutputs
from empirical.tasks.ood import EMPTIED
from theory.support.errors import listing

Answer = Literal["relies", "no_evidence", "cannot_tell"]

ALPHA = 0.01  # the chance that any class's interval misses its pull
CONFIRMING_ALPHA = 0.1  # that of one interval on pasted images, which never decides alone
SMALLEST = 0.2  # a large pull reaches so far, and further than the spread within a group
OF_SPREAD = 0.6  # so much of that spread is enough for a pull that the data teaches
WORRYING = 0.1  # a clear pull of this size confirms a large one, and is never passed as no evidence
FURTHEST = 0.8  # nor is an interval that reaches so far
MOST_CLASSES = 20  # that are tested
CLEARLY, TIMES = 3.0, 5.0  # an environment favours a class by so many standard errors, and is so many times as common
FOLDS = 5
IMAGES = {
    "swapped": "the same objects are shown in every environment",
    "pasted": "the same objects are pasted on different backgrounds",
    "unedited": "unedited images of the same class are compared",
}


@dataclass(frozen=True)
class Pull:
    images: str  # a key of IMAGES
    label: str
    envs: list[str]  # those that pull towards the class
    size: float  # the mean of the next two
    on_own: float  # on the class's own objects
    on_others: float
    ci: tuple[float, float]
    sources: int  # on the side that has fewer
    spread: float  # the standard deviation within a group of test images, in the same unit
    taught: bool  # the data's skew gave `envs`. If not, they are whichever move the model most, which proves less.

    @property
    def least(self) -> float:
        """The size from which it is large."""
        return max(SMALLEST, self.spread * (OF_SPREAD if self.taught else 1))

    @property
    def is_large(self) -> bool:
        return self.ci[0] > 0 and self.size >= self.least

    @property
    def counts(self) -> bool:
        return self.is_large and self.moves_all and (self.taught or self.images != "pasted")

    @property
    def confirms(self) -> bool:
        return self.ci[0] > 0 and self.size >= WORRYING and min(self.on_own, self.on_others) >= 0

    @property
    def moves_all(self) -> bool:
        """A harder environment draws the two kinds of object together. A short-cut moves both the same way."""
        return min(self.on_own, self.on_others) >= self.size / 2


@dataclass(frozen=True)
class ShortcutVerdict:
    answer: Answer
    sentence: str
    evidence: list[str]
    pulls: list[Pull]
    decisive: Pull | None = None  # the one that makes the answer `relies`
    separable: bool | None = None  # None if nobody tried
    follow_rates: dict[str, float] = field(default_factory=dict)  # for each spurious OOD set

    def to_json(self) -> dict[str, Any]:
        values = asdict(self)
        return {"verdict": values.pop("answer"), **values}


def shortcut_verdict(run: Run) -> ShortcutVerdict:
    data, asked = run.data, run.record["settings"]
    edited = {name: run.swaps[key].outputs for name, key in (("swapped", "id"), ("pasted", PASTED)) if key in run.swaps}
    counts = None if data.train_counts is None else np.array(data.train_counts)
    verdict = judge(run.test.outputs, data.classes, data.envs, counts, **edited)

    tried = run.settings.discover_envs or EMPTIED in (asked["spurious_ood"] or ())
    separable = True if PASTED in run.swaps else False if tried else None
    rates = {name: follow_rate([ood], data.favours) for name, ood in run.ood.items()}
    follow_rates = {name: rate for name, rate in rates.items() if rate is not None}
    evidence = list(verdict.evidence)
    if separable is False:
        evidence.append("No object could be separated from its surroundings, so none was moved or removed.")
    for name, rate in follow_rates.items():
        images = "images with the object removed" if run.ood[name].spec == EMPTIED else f"the OOD set {name}"
        evidence.append(f"Of {images}, {rate:.0%} are given the class that their environment favours.")
    return replace(verdict, evidence=evidence, separable=separable, follow_rates=follow_rates)


def judge(
    test: SetOutputs,
    classes: list[str],
    envs: list[str],
    train_counts: np.ndarray | None = None,
    pasted: SetOutputs | None = None,
    swapped: SetOutputs | None = None,
) -> ShortcutVerdict:
    """`swapped` shows the same objects in every environment without editing, and so needs no confirming."""
    counts = count_groups(test.y, test.env, len(classes), len(envs)) if train_counts is None else train_counts
    surplus, gaps = _surplus(counts), _gaps(test)
    favoured = (surplus > CLEARLY) & _many_times_as_common(counts)
    most_lopsided = np.lexsort((-surplus.max(axis=1, initial=0), ~favoured.any(axis=1)))
    tested = most_lopsided[gaps[most_lopsided] > 0][: 1 if len(classes) == 2 else MOST_CLASSES].tolist()
    sets = {"swapped": swapped} if swapped else {"unedited": test, "pasted": pasted}

    def pull(images: str, outputs: SetOutputs, c: int) -> Pull | None:
        values, stratum = _comparable(images, outputs, _centred_logit(outputs, c) / gaps[c])
        if taught := bool(favoured[c].any()):
            lean = _lean_of_data(counts, c)
            side = _sides(lean, outputs)
        elif images == "pasted":  # it confirms the lean that the unedited images show
            lean = _own_lean(_centred_logit(test, c), test.y, test.env, len(envs))
            side = _sides(lean, outputs)
        else:
            lean = _own_lean(values, stratum, outputs.env, len(envs))
            side = _held_out_sides(values, stratum, outputs, len(envs))
        kinds = outputs.y == c, outputs.y != c, np.full(len(side), True)
        own, others, both = (difference(values, side * rows, stratum, outputs.source) for rows in kinds)
        if not (own and others and both):
            return None
        size, error = (own.size + others.size) / 2, max(both.error, np.hypot(own.error, others.error) / 2)
        reach = special.ndtri(1 - (CONFIRMING_ALPHA if images == "pasted" else ALPHA / len(tested)) / 2)
        ci = float(size - reach * error), float(size + reach * error)
        towards = [envs[env] for env in np.flatnonzero(favoured[c] if taught else lean > 0).tolist()]
        spread = centred(_centred_logit(test, c), group_numbers(test.y, test.env)).std() / gaps[c]
        return Pull(images, classes[c], towards, size, own.size, others.size, ci, both.sources, float(spread), taught)

    pulls = [each for images, outputs in sets.items() if outputs for c in tested if (each := pull(images, outputs, c))]
    if not pulls:
        return _cannot_tell(_why_untestable(len(envs), bool(tested)), [], [])
    suspects = [c for c in tested if favoured[c].any()] or tested
    return _conclude(pulls, [classes[c] for c in suspects], needs_confirming=bool(sets.get("pasted")))


def _conclude(pulls: list[Pull], suspects: list[str], needs_confirming: bool) -> ShortcutVerdict:
    """`suspects` are the classes that must be cleared before there is said to be no evidence."""
    measured = [pull for pull in pulls if pull.images != "pasted"]

    def confirmed(pull: Pull) -> bool:
        others = [other for other in pulls if other.label == pull.label and other is not pull]
        return any(other.confirms for other in others) if needs_confirming else True

    if not measured:
        return _cannot_tell(_why_untestable(2, True), [], pulls)
    large = [pull for pull in pulls if pull.counts and confirmed(pull)]
    top = max(large or measured, key=lambda pull: (pull.images != "pasted", pull.counts, pull.size))
    evidence = [_in_words(pull) for pull in pulls if pull.label == top.label]
    if large:
        sentence = f"The model relies on the environment: that alone moves it {top.size:.0%} of the way to {top.label}."
        return ShortcutVerdict("relies", sentence, evidence, pulls, top)
    if top.counts:
        reason = "its answers vary with the environment, but not clearly once the object is held fixed"
        return _cannot_tell(reason, evidence, pulls)
    if worrying := [pull for pull in measured if pull.confirms]:
        reason = "the environment moves its answers, but not far enough to show that it relies on it"
        return _cannot_tell(reason, [_in_words(pull) for pull in pulls if pull.label == worrying[0].label], pulls)
    cleared = {pull.label for pull in measured if pull.ci[1] < FURTHEST}
    if unsettled := [label for label in suspects if label not in cleared]:
        reason = f"too few test images lie outside their class's usual environments to clear {listing(unsettled)}"
        return _cannot_tell(reason, evidence, pulls)
    if min(pull.spread for pull in measured) > 1:
        reason = "its answers vary more within a class than between classes, perhaps with an environment not tested"
        return _cannot_tell(reason, evidence, pulls)
    sentence = "No evidence that the model takes a short-cut: no environment that was tested moves it far to one class."
    return ShortcutVerdict("no_evidence", sentence, evidence, pulls)


def _cannot_tell(reason: str, evidence: list[str], pulls: list[Pull]) -> ShortcutVerdict:
    sentence = f"Cannot tell whether the model takes a short-cut: {reason}."
    return ShortcutVerdict("cannot_tell", sentence, evidence, pulls)


def _why_untestable(n_envs: int, learnt: bool) -> str:
    if n_envs < 2:
        return "there are no environments to compare"
    if not learnt:
        return "it does not clearly tell the classes of the test images apart"
    return "almost no test image lies outside its class's usual environments, so class and environment are confounded"


def _in_words(pull: Pull) -> str:
    words = f"When {IMAGES[pull.images]}, the environment moves the model {pull.size:.0%} of the way to {pull.label} "
    words += f"({pull.ci[0]:.0%} to {pull.ci[1]:.0%}; a large pull starts at {pull.least:.0%})."
    if pull.is_large and not pull.moves_all:
        words += " Not every class moves that way, so some environments may merely be harder."
    return words


def _surplus(counts: np.ndarray) -> np.ndarray:
    """By how many standard errors each group is larger than if class and environment were independent."""
    total = max(counts.sum(), 1)
    of_class, of_env = counts.sum(axis=1, keepdims=True) / total, counts.sum(axis=0) / total
    expected = total * of_class * of_env
    return (counts - expected) / np.sqrt(expected * (1 - of_class) * (1 - of_env) + 1e-9)


def _many_times_as_common(counts: np.ndarray) -> np.ndarray:
    """Is an environment far more common in a class than in the others?"""
    others = counts.sum(axis=0) - counts
    return counts * others.sum(axis=1, keepdims=True) >= TIMES * others * counts.sum(axis=1, keepdims=True)


def _lean_of_data(counts: np.ndarray, c: int) -> np.ndarray:
    """How strongly each environment speaks for a class or against it. The means of the two kinds lie 2 apart."""
    sizes = counts.sum(axis=0)
    own, others = counts[c] / counts[c].sum(), (sizes - counts[c]) / (sizes - counts[c]).sum()
    lean = (own - others) / (own + others + 1e-12)
    towards, away = (np.average(lean, weights=sizes * kind) for kind in (lean > 0, lean < 0))
    return 2 * lean / (towards - away)


def _sides(lean: np.ndarray, outputs: SetOutputs) -> np.ndarray:
    return np.append(lean, 0)[outputs.env]  # UNKNOWN indexes the last entry


def _own_lean(values: np.ndarray, stratum: np.ndarray, env: np.ndarray, n_envs: int) -> np.ndarray:
    """Which way each environment moves the network."""
    known = env >= 0
    moves = np.bincount(env[known], centred(values[known], stratum[known]), n_envs)
    return np.sign(moves.round(6)).astype(np.int64)  # one that cannot be compared with another has only rounding error


def _held_out_sides(values: np.ndarray, stratum: np.ndarray, outputs: SetOutputs, n_envs: int) -> np.ndarray:
    """Where the data favours no class, a network trained elsewhere still may. Other sources tell each image's side."""
    sources, index = np.unique(outputs.source, return_inverse=True)
    fold, side = generator("folds").permutation(len(sources))[index] % FOLDS, np.zeros(len(values), np.int64)
    for held in (fold == each for each in range(FOLDS)):
        side[held] = _sides(_own_lean(values[~held], stratum[~held], outputs.env[~held], n_envs), outputs)[held]
    return side


def _comparable(images: str, outputs: SetOutputs, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values without the object's part, as far as that is known, and the strata to compare them within."""
    if images == "swapped":
        return values, outputs.source
    if images == "pasted":  # within the class that was removed, since a trace of it may be left
        same_object = outputs.attributes["panel"] * outputs.logits.shape[1] + outputs.y
        return centred(values, same_object), outputs.attributes["removed"]
    return values, outputs.y


def _centred_logit(outputs: SetOutputs, c: int) -> np.ndarray:
    return outputs.logits[:, c] - outputs.logits.mean(axis=1, dtype=np.float64)


def _gaps(test: SetOutputs) -> np.ndarray:
    """For each class, how much higher its logit is on its own images; 0 unless that is clear."""
    mean, gaps = test.logits.mean(axis=1, dtype=np.float64), np.zeros(test.logits.shape[1])
    for c in np.unique(test.y):
        logit, own = test.logits[:, c] - mean, test.y == c
        if not own.all():
            gap, error = logit[own].mean() - logit[~own].mean(), logit.std() / np.sqrt(own.sum() * (1 - own.mean()))
            gaps[c] = gap if gap > 2 * error + 1e-9 else 0
    return gaps
