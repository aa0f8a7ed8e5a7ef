"""The results frame, with a row for each run, detector and OOD set. Every table is a grouping of it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from empirical.analysis.figures import Comparison
from empirical.analysis.spread import Spread
from empirical.store.run import Run
from empirical.store.schema import Result

AUDIT = "audit"  # stands in for the objective of a network that was trained elsewhere
ACCURACIES = ["accuracy", "worst_group_accuracy", "follow_rate"]
RUN_COLUMNS = ["run", "dataset", "arch", "objective", "r", "seed", *ACCURACIES]
METRICS = ("fpr95", "auroc")
MATCHED = ("matched_fpr95", "matched_auroc")
INTERVAL_ENDS = [f"{name}_{end}" for name in METRICS + MATCHED for end in ("low", "high")]
RESULT_COLUMNS = ["comparison", "resolution", *(field.name for field in fields(Result)), *INTERVAL_ENDS]


def results_frame(runs: Iterable[Run]) -> pd.DataFrame:
    """A run with no detector or no OOD set has one row, in which the result columns are empty."""
    frame = pd.DataFrame([row for run in runs for row in _rows(run)], columns=RUN_COLUMNS + RESULT_COLUMNS)
    return frame.astype(dict.fromkeys(["r", "follow_rate", "control_auroc", *METRICS, *MATCHED, *INTERVAL_ENDS], float))


def where(frame: pd.DataFrame, **values: Any) -> pd.DataFrame:
    """The rows in which each named column has the given value, or one of a list of values."""
    matches = [frame[name].isin(value if isinstance(value, list) else [value]) for name, value in values.items()]
    return frame[np.all(matches, axis=0)]


def over_seeds(frame: pd.DataFrame, by: Sequence[str], figures: Sequence[str]) -> pd.DataFrame:
    """A row for each group: its number of `seeds`, and each figure's mean and, under NAME_sd, standard deviation."""
    groups = frame.groupby(list(by), sort=False, dropna=False)
    values = groups[list(figures)]
    return values.mean().join(values.std().add_suffix("_sd")).assign(seeds=groups.size()).reset_index()


def spread(row: Any, figure: str) -> Spread | None:
    """One figure in a row of `over_seeds`, unless no seed has it."""
    mean, sd = getattr(row, figure), getattr(row, f"{figure}_sd")
    return None if math.isnan(mean) else Spread(mean, None if math.isnan(sd) else sd, row.seeds)


def _rows(run: Run) -> Iterator[dict[str, Any]]:
    facts = {
        "run": run,
        "dataset": run.data.name,
        "arch": run.network.arch,
        "objective": AUDIT if run.audit else run.settings.objective,
        "r": run.data.r,
        "seed": run.settings.seed,
        **{name: getattr(run, name) for name in ACCURACIES},
    }
    for result in run.results:
        row: dict[str, Any] = facts | vars(result) | {"resolution": run.ood[result.ood_set].resolution}
        for name in METRICS + MATCHED:
            row[f"{name}_low"], row[f"{name}_high"] = row[f"{name}_ci"] or (None, None)
        yield row | {"comparison": Comparison(run, result.detector, result.ood_set)}
    if not run.results:
        yield facts
