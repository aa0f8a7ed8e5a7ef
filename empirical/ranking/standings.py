"""From scores to the leaderboard's figures. Every task and backbone counts the same."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from empirical.analysis.difference import Difference, Measured
from empirical.analysis.figures import outside_tiny_groups
from empirical.data.groups import group_numbers
from empirical.data.sampling import generator
from empirical.ranking.cells import BoardCell
from empirical.ranking.rows import OFF_CENTRE
from theory.bootstrap import bootstrap
from theory.metrics import ood_metrics, threshold

RESAMPLES = 256  # differences use only their variance
FIGURES = ["spurious", "nonspurious", "worst_group_rejected", "off_centre_rejected"]
PLACE = ["dataset", "arch"]


@dataclass(frozen=True)
class Standing:
    """A detector's means over the tasks and backbones. A figure is None if no task has it."""

    detector: str
    mean_rank: float  # by spurious FPR95
    spurious: float  # FPR95, like the next
    nonspurious: float | None
    worst_group_rejected: float
    off_centre_rejected: float | None
    behind: Difference | None  # its spurious FPR95 minus that of the first detector, on the same images and seeds


def measure(cell: BoardCell, detector: str, scores: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    """A row for each OOD set. Rejection is at FPR95's threshold, which keeps 95% of the ID test images."""
    test, inside = cell.sets["test"], scores["test"]
    least = threshold(inside, test.weight)
    group = group_numbers(test.y, test.env)
    worst = max(np.mean(inside[group == each] < least) for each in set(group[outside_tiny_groups(test.y, test.env)]))
    rejected = {"worst_group_rejected": float(worst), "off_centre_rejected": None}
    if OFF_CENTRE in scores:
        weight = cell.sets[OFF_CENTRE].weight
        rejected["off_centre_rejected"] = float(np.average(scores[OFF_CENTRE] < least, weights=weight))
    rows = []
    for name, ood in cell.task.ood.items():
        outside = cell.sets[f"OOD {name}"]
        sides = inside, scores[f"OOD {name}"], test.weight, outside.weight
        metrics = ood_metrics(*sides)
        row = {"dataset": cell.dataset, "arch": cell.arch, "seed": cell.settings.seed, "detector": detector}
        row |= {"ood_set": name, "ood_type": ood.type, "fpr95": metrics.fpr95, "auroc": metrics.auroc} | rejected
        row |= {"n_id": metrics.n_id, "n_ood": metrics.n_ood, "half": cell.settings.half, "variant": cell.task.variant}
        if ood.type == "spurious":
            seed = generator("resamples", cell.task.origin).randint(2**31)  # tasks on the same images draw alike
            sources: dict[str, Any] = {"id_sources": test.source, "ood_sources": outside.source}
            drawn = bootstrap(*sides, **sources, resamples=RESAMPLES, seed=seed)
            values = np.column_stack([np.r_[metrics.fpr95, drawn.fpr95], np.r_[metrics.auroc, drawn.auroc]])
            row["measured"] = Measured({cell.settings.seed: values}, drawn.sizes)
        rows.append(row)
    return rows


def by_place(results: pd.DataFrame) -> pd.DataFrame:
    """`FIGURES` for each task, backbone and detector: means over the seeds, and over the OOD sets of a type."""
    by_type = {kind: results.fpr95.where(results.ood_type == kind) for kind in FIGURES[:2]}
    figures = results.assign(**by_type).astype(dict.fromkeys(FIGURES, float))
    return figures.groupby([*PLACE, "detector"], sort=False)[FIGURES].mean()


def standings(results: pd.DataFrame) -> list[Standing]:
    """Best first: by mean rank, then by FPR95. `results` must hold the same cells for every detector."""
    places = by_place(results)
    places["mean_rank"] = places.spurious.round(12).groupby(PLACE).rank()
    means = places.groupby("detector", sort=False).mean().sort_values(["mean_rank", "spurious"], kind="stable")
    spurious = results[results.ood_type == "spurious"]

    def overall(detector: str) -> Measured:
        return _mean([_mean(rows.measured) for _, rows in spurious[spurious.detector == detector].groupby(PLACE)])

    first, found = overall(means.index[0]), list[Standing]()
    for name, figures in means.astype(object).where(means.notna(), None).iterrows():
        behind = (overall(str(name)) - first).differences()["fpr95"] if found else None
        found.append(Standing(str(name), behind=behind, **figures))
    return found


def _mean(parts: Sequence[Measured]) -> Measured:
    """Seed by seed."""
    seeds = dict.fromkeys(seed for part in parts for seed in part.by_seed)
    by_seed = {seed: np.mean([part.by_seed[seed] for part in parts if seed in part.by_seed], axis=0) for seed in seeds}
    return Measured(by_seed, tuple(np.min([part.sizes for part in parts], axis=0)))
