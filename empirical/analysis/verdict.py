"""Does a network take a short-cut? A verdict that neither the object, nor editing, nor a harder environment explains.

The measure is the *pull*: how much higher a class's logit lies in environments that favour it than in the others, as a
share of the gap between that logit on the class's own test images and on the rest. docs/discovery.md gives the reasons.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import numpy as np
from scipy import special

from empirical.analysis.contrasts import centred, difference
from empirical.analysis.figures import follow_rate
from empirical.data.groups import count_groups
from empirical.data.sampling import generator
from empirical.discovery.steps import PASTED
from empirical.store.run import Run
from empirical.store.schema import SetOutputs
from empirical.tasks.ood import EMPTIED
from theory.support.errors import listing

Answer = Literal["relies", "no_evidence", "cannot_tell"]

ALPHA = 0.01  # the chance that any interval misses its pull
MATERIAL = {"swapped": 0.2, "pasted": 0.2, "unedited": 0.35}  # the least pull that is a short-cut
CLEARLY_FAVOURED = 3.0  # standard errors by which a class's count in an environment must exceed independence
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

    @property
    def is_shortcut(self) -> bool:
        """A harder environment draws the two kinds of object together. A short-cut moves both the same way."""
        least = MATERIAL[self.images]
        return self.ci[0] > 0 and self.size >= least and min(self.on_own, self.on_others) >= least / 2

    @property
    def is_small(self) -> bool:
        return self.ci[1] < 2 * MATERIAL[self.images]


@dataclass(frozen=True)
class ShortcutVerdict:
    answer: Answer
    sentence: str
    evidence: list[str]
    pulls: list[Pull]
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

    separable = True if PASTED in run.swaps else False if EMPTIED in (asked["spurious_ood"] or ()) else None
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
    counts = count_groups(test.y, test.env, len(classes), len(envs)) if train_counts is None else train_counts
    leans, gaps = _leans(counts), _gaps(test)
    tested = np.flatnonzero(gaps > 0)
    if leans.max(initial=0) > 0:
        tested = tested[(leans[tested] > 0).any(axis=1)]
    tested = tested[:1] if len(classes) == 2 else tested  # with two classes, one's pull is the other's
    sets = {"swapped": swapped, "pasted": pasted, "unedited": None if swapped else test}
    shown = {images: outputs for images, outputs in sets.items() if outputs}
    reach = special.ndtri(1 - ALPHA / 2 / max(len(tested) * len(shown), 1))

    def pulls() -> Iterator[Pull]:
        for images, outputs in shown.items():
            logits = _centred_logits(outputs)
            for c in tested:
                values, stratum = _comparable(images, outputs, logits[:, c] / gaps[c])
                lean = leans[c] if leans[c].max() > 0 else _own_lean(values, stratum, outputs.env, len(envs))
                side = _sides(lean, outputs) if leans[c].max() > 0 else _held_out_sides(values, stratum, outputs, envs)
                kinds = outputs.y == c, outputs.y != c, np.full(len(side), True)
                own, others, both = (difference(values, side * rows, stratum, outputs.source) for rows in kinds)
                if own and others and both:
                    size = (own.size + others.size) / 2
                    error = max(both.error, np.hypot(own.error, others.error) / 2)
                    ci = float(size - reach * error), float(size + reach * error)
                    towards = [envs[env] for env in np.flatnonzero(lean > 0)]
                    yield Pull(images, classes[c], towards, size, own.size, others.size, ci, both.sources)

    return _conclude(list(pulls()), [classes[c] for c in tested], len(envs), bool((gaps > 0).any()))


def _conclude(pulls: list[Pull], tested: list[str], n_envs: int, learnt: bool) -> ShortcutVerdict:
    def strength(pull: Pull) -> tuple[bool, float]:
        return pull.is_shortcut, pull.size

    strongest = [max(own, key=strength) for images in IMAGES if (own := [p for p in pulls if p.images == images])]
    evidence = list(map(_in_words, strongest))
    if found := [pull for pull in strongest if pull.is_shortcut]:
        pull = found[0]
        sentence = f"The model relies on the environment: when {IMAGES[pull.images]}, the environment alone moves it "
        sentence += f"{pull.size:.0%} of the way to {pull.label}."
        return ShortcutVerdict("relies", sentence, evidence, pulls)
    unsettled = [label for label in tested if not any(pull.is_small for pull in pulls if pull.label == label)]
    if tested and not unsettled:
        sentence = "No evidence that the model relies on the environment: none of those tested moves it far."
        return ShortcutVerdict("no_evidence", sentence, evidence, pulls)
    if n_envs < 2:
        reason = "there is only one environment"
    elif not learnt:
        reason = "it does not tell the classes of the test images apart"
    else:
        reason = f"too few test images show {listing(unsettled)} and the other classes outside their usual environments"
    return ShortcutVerdict(
        "cannot_tell", f"Cannot tell whether the model takes a short-cut: {reason}.", evidence, pulls
    )


def _in_words(pull: Pull) -> str:
    words = f"When {IMAGES[pull.images]}, the environments {listing([f'({env})' for env in pull.envs])} move the model "
    words += f"{pull.size:.0%} of the way to {pull.label} ({pull.ci[0]:.0%} to {pull.ci[1]:.0%}; "
    words += f"from {MATERIAL[pull.images]:.0%} it counts as a short-cut)."
    if pull.size >= MATERIAL[pull.images] and pull.ci[0] > 0 and not pull.is_shortcut:
        words += " Not every class moves that way, so some environments may merely be harder."
    return words


def _leans(counts: np.ndarray) -> np.ndarray:
    """`classes x envs`: 1 where the data clearly has more of the class than elsewhere, -1 where it has less, else 0."""
    total = max(counts.sum(), 1)
    of_class, of_env = counts.sum(axis=1, keepdims=True) / total, counts.sum(axis=0) / total
    expected = total * of_class * of_env
    surplus = (counts - expected) / np.sqrt(expected * (1 - of_class) * (1 - of_env) + 1e-9)
    return np.where(surplus > CLEARLY_FAVOURED, 1, np.where(surplus < 0, -1, 0))


def _sides(lean: np.ndarray, outputs: SetOutputs) -> np.ndarray:
    return np.append(lean, 0)[outputs.env]  # UNKNOWN indexes the last entry


def _own_lean(values: np.ndarray, stratum: np.ndarray, env: np.ndarray, n_envs: int) -> np.ndarray:
    """Which way each environment moves the network."""
    known = env >= 0
    return np.sign(np.bincount(env[known], centred(values[known], stratum[known]), n_envs)).astype(np.int64)


def _held_out_sides(values: np.ndarray, stratum: np.ndarray, outputs: SetOutputs, envs: list[str]) -> np.ndarray:
    """Where the data favours no class, a network trained elsewhere still may. Other sources tell each image's side."""
    sources, index = np.unique(outputs.source, return_inverse=True)
    fold, side = generator("folds").permutation(len(sources))[index] % FOLDS, np.zeros(len(values), np.int64)
    for held in (fold == each for each in range(FOLDS)):
        side[held] = _sides(_own_lean(values[~held], stratum[~held], outputs.env[~held], len(envs)), outputs)[held]
    return side


def _comparable(images: str, outputs: SetOutputs, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values without the object's part, as far as that is known, and the strata to compare them within."""
    if images == "swapped":
        return values, outputs.source
    if images == "pasted":  # within the class that was removed, since a trace of it may be left
        same_object = outputs.attributes["panel"] * outputs.logits.shape[1] + outputs.y
        return centred(values, same_object), outputs.attributes["removed"]
    return values, outputs.y


def _centred_logits(outputs: SetOutputs) -> np.ndarray:
    return outputs.logits - outputs.logits.mean(axis=1, keepdims=True, dtype=np.float64)


def _gaps(test: SetOutputs) -> np.ndarray:
    """For each class, how much higher its logit is on its own images; 0 unless that is clear."""
    logits, gaps = _centred_logits(test), np.zeros(test.logits.shape[1])
    for c in np.unique(test.y):
        own, others = logits[test.y == c, c], logits[test.y != c, c]
        if len(others):
            gap, error = own.mean() - others.mean(), logits[:, c].std() * np.sqrt(1 / len(own) + 1 / len(others))
            gaps[c] = gap if gap > 2 * error + 1e-9 else 0
    return gaps
