"""One run's figures, from its stored logits and scores."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict

import numpy as np

from empirical.data.groups import group_numbers
from empirical.data.image_sets import UNKNOWN
from empirical.store.run import Run, StoredOOD
from empirical.store.schema import Result, SetOutputs
from theory.bootstrap import bootstrap, interval
from theory.metrics import auroc, ood_metrics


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
    ood = run.ood[ood_set]
    inside, outside, control = run.test.outputs, ood.outputs, ood.control.outputs

    def result(detector: str) -> Result:
        id_scores = run.test.scores(detector)
        compared = id_scores, ood.scores(detector), inside.weight, outside.weight
        resampled = bootstrap(*compared, id_sources=inside.source, ood_sources=outside.source)
        return Result(
            detector=detector,
            ood_set=ood_set,
            ood_type=ood.type,
            **asdict(ood_metrics(*compared)),
            fpr95_ci=list(interval(resampled.fpr95)),
            auroc_ci=list(interval(resampled.auroc)),
            control_auroc=auroc(id_scores, ood.control.scores(detector), inside.weight, control.weight),
        )

    return [result(detector) for detector in detectors]
