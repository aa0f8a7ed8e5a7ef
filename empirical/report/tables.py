"""The tables that span studies: a sweep's printout, the page's overview, and results.csv."""

from collections.abc import Sequence

import pandas as pd

from empirical.analysis.results import ACCURACIES, INTERVAL_ENDS, MATCHED, METRICS, spread, where
from empirical.analysis.spread import Spread
from empirical.analysis.studies import Study, compare
from empirical.report.content import MISSING, Number, ReportTable, percent_spread, plain
from empirical.store.run import Run

NAMES = ["study", "objective", "detector", "ood_set", "ood_type"]
FIGURES = ["r", "seed", "fpr95", "auroc", "fpr95_ood_positive", "aupr_in", "aupr_out", "control_auroc", "n_id", "n_ood"]


def sweep_tables(runs: Sequence[Run]) -> list[tuple[Study, list[ReportTable]]]:
    """Each study, with its tables."""
    return [(study, [_accuracy(study), *([_detection(study)] if len(study.means) else [])]) for study in compare(runs)]


def _accuracy(study: Study) -> ReportTable:
    rows = [
        [str(plain(row.r)), row.objective, plain(row.seeds), *spreads(row, ACCURACIES)]
        for row in study.accuracies.itertuples()
    ]
    columns = ["r", "objective", "seeds", "accuracy", "worst group", "follow rate"]
    return ReportTable("accuracy", f"{study.title}: percent, mean ± standard deviation over seeds", columns, rows)


def _detection(study: Study) -> ReportTable:
    columns, rows = ["r", "objective", "detector", "OOD set", "FPR95", "AUROC", "control"], []
    if study.matched_sets:
        columns += ["matched FPR95", "matched AUROC"]
    for row in study.means.itertuples():
        numbers = spreads(row, [*METRICS, "control_auroc"])
        if study.matched_sets:
            numbers += spreads(row, ["fair_fpr95", "fair_auroc"]) if row.matched else [MISSING, MISSING]
        rows.append([str(plain(row.r)), row.objective, row.detector, row.ood_set, *numbers])
    return ReportTable("detection", "OOD detection", columns, rows)


def overview(studies: Sequence[Study]) -> ReportTable:
    """A line for each study, at its focus."""

    def line(study: Study) -> list[str | Number]:
        focus, detector, ood_set = study.focus, study.reference_detector, next(iter(study.ood_sets), "")
        rates = where(focus.results, detector=detector, ood_set=ood_set).fair_fpr95
        figures = focus.networks.accuracy, focus.networks.worst_group_accuracy, rates
        numbers = [percent_spread(Spread.of(values)) if len(values) else MISSING for values in figures]
        return [
            study.title,
            focus.title,
            f"{detector} on {ood_set}" if len(rates) else "",
            plain(len(study.runs)),
            *numbers,
        ]

    columns = ["study", "shown at", "FPR95 of", "runs", "accuracy", "worst group", "FPR95"]
    note = "Studies differ in data, protocol, half or training recipe, and are never averaged together."
    return ReportTable("studies", "The studies, %", columns, [line(study) for study in studies], note)


def every_result(studies: Sequence[Study]) -> pd.DataFrame:
    """The rows of results.csv, with the seeds of one detector and OOD set together."""
    results = pd.concat([study.results for study in studies]).astype({"n_id": int, "n_ood": int})
    groups = results.groupby(["study", "condition", "detector", "ood_set"], sort=False).ngroup()
    return results.loc[
        groups.sort_values(kind="stable").index, [*NAMES, *FIGURES, *INTERVAL_ENDS, *MATCHED, "resolution"]
    ]


def spreads(row: object, figures: Sequence[str]) -> list[Number]:
    """Figures in a row of `over_seeds`."""
    return [percent_spread(spread(row, figure)) for figure in figures]
