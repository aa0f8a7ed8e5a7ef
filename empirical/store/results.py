"""A detector's figures on two stored sets. They fill an evaluation file, and complete one from an earlier release."""

from dataclasses import asdict
from typing import Any

from empirical.store.sets import StoredSet
from theory.bootstrap import RESAMPLES, Resampled, bootstrap, widened_intervals
from theory.metrics import ood_metrics

Sides = tuple[StoredSet, StoredSet]  # ID and OOD


def resampled(sides: Sides, detector: str, resamples: int = RESAMPLES) -> Resampled:
    inside, outside = (side.outputs for side in sides)
    compared = sides[0].scores(detector), sides[1].scores(detector), inside.weight, outside.weight
    return bootstrap(*compared, id_sources=inside.source, ood_sources=outside.source, resamples=resamples)


def figures(sides: Sides, detector: str) -> dict[str, Any]:
    """Every metric, and the intervals of FPR95 and AUROC."""
    inside, outside = sides
    metrics = ood_metrics(inside.scores(detector), outside.scores(detector), *(side.outputs.weight for side in sides))
    return asdict(metrics) | resampled(sides, detector).intervals(metrics)


def matched_figures(sides: Sides | None, detector: str) -> dict[str, Any]:
    found = figures(sides, detector) if sides else {}
    return {f"matched_{name}": found.get(name) for name in ("fpr95", "auroc", "fpr95_ci", "auroc_ci")}


def completed(result: dict[str, Any], sides: Sides, matched: Sides | None) -> dict[str, Any]:
    """A result of 0.1.0 has no matched figures, and its intervals are the bootstrap's alone."""
    intervals = widened_intervals(result, *(side.effective_size for side in sides))
    return result | intervals | matched_figures(matched, result["detector"])
