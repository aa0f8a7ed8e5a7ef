"""One run's figures, from its stored logits and scores."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np

from empirical.data.groups import group_numbers
from empirical.data.image_sets import UNKNOWN
from empirical.store.run import Run, StoredOOD
from empirical.store.schema import Result, SetOutputs
from theory.bootstrap import RESAMPLES, Resampled, bootstrap, interval
from theory.metrics import auroc, ood_metrics, threshold

CONTROL_TOLERANCE = 0.1  # how far from one half the control's AUROC may lie before resizing is said to matter


@dataclass(frozen=True)
class Comparison:
    """One detector of one run, on the ID test images against one OOD set."""

    run: Run
    detector: str
    ood_set: str

    @property
    def ood(self) -> StoredOOD:
        return self.run.ood[self.ood_set]

    @property
    def id_scores(self) -> np.ndarray:
        return self.run.test.scores(self.detector).astype(np.float64)

    @property
    def ood_scores(self) -> np.ndarray:
        return self.ood.scores(self.detector).astype(np.float64)

    @cached_property
    def threshold(self) -> float:
        """The score that 95% of the ID images reach."""
        return threshold(self.id_scores, self.run.test.outputs.weight)

    def resampled(self, resamples: int = RESAMPLES) -> Resampled:
        inside, outside = self.run.test.outputs, self.ood.outputs
        compared = self.id_scores, self.ood_scores, inside.weight, outside.weight
        return bootstrap(*compared, id_sources=inside.source, ood_sources=outside.source, resamples=resamples)

    @cached_property
    def for_differences(self) -> Resampled:
        """Fewer resamples: a difference uses only their variance."""
        return self.resampled(256)

    def result(self) -> Result:
        id_scores, id_weight, control = self.id_scores, self.run.test.outputs.weight, self.ood.control
        resampled = self.resampled()
        return Result(
            detector=self.detector,
            ood_set=self.ood_set,
            ood_type=self.ood.type,
            **asdict(ood_metrics(id_scores, self.ood_scores, id_weight, self.ood.outputs.weight)),
            fpr95_ci=list(interval(resampled.fpr95)),
            auroc_ci=list(interval(resampled.auroc)),
            control_auroc=auroc(id_scores, control.scores(self.detector), id_weight, control.outputs.weight),
        )


def accuracy(outputs: SetOutputs) -> float:
    return float(np.average(outputs.logits.argmax(axis=1) == outputs.y, weights=outputs.weight))


def worst_group_accuracy(outputs: SetOutputs) -> float:
    _, group = np.unique(group_numbers(outputs.y, outputs.env), return_inverse=True)
    return float((np.bincount(group, outputs.logits.argmax(axis=1) == outputs.y) / np.bincount(group)).min())


def cross_entropy(outputs: SetOutputs) -> float:
    logits = outputs.logits.astype(np.float64)
    losses = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(logits)), outputs.y]
    return float(np.average(losses, weights=outputs.weight))


def follow_rate(sets: Iterable[StoredOOD], favours: Sequence[int]) -> float | None:
    """The share of spurious OOD images predicted as the class that their environment favours, where that is known."""
    follows = []
    for outputs in (ood.outputs for ood in sets if ood.type == "spurious"):
        favoured = np.where(outputs.env == UNKNOWN, UNKNOWN, np.take(favours, outputs.env))
        follows += (outputs.logits.argmax(axis=1) == favoured)[favoured != UNKNOWN].tolist()
    return float(np.mean(follows)) if follows else None


def results_on(run: Run, ood_set: str, detectors: Sequence[str]) -> list[Result]:
    return [Comparison(run, detector, ood_set).result() for detector in detectors]
