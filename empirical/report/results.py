"""FPR95 and AUROC across a study: against r, by detector, and by objective."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import pandas as pd

from empirical.analysis.figures import CONTROL_TOLERANCE
from empirical.analysis.results import METRICS, spread, where
from empirical.analysis.studies import Study, grouped
from empirical.report.content import MISSING, Number, ReportTable, Section, percent_spread, plain
from empirical.report.controls import DESCRIPTIONS, treatment, treatments
from empirical.report.results_plots import TITLES, dots_plot, lines_plot, set_title
from empirical.report.tables import spreads

BETTER = {"fpr95": "lower is better", "auroc": "higher is better", "control_auroc": "50 if {} plays no part"}


def against_r(study: Study) -> Section:
    means = where(study.means, objective=study.objectives[0])
    if means.r.nunique() < 2:
        return Section("", [])
    subject = f"Each detector, on networks trained with {study.objectives[0]}."
    return Section("Against r", [lines_plot("against-r", study, means, "detector", subject)])


def detectors(study: Study, differences: Sequence[str | ReportTable]) -> Section:
    if study.focus.means.empty:
        return Section("", [])
    means = where(study.means, objective=study.objectives[0])
    tables = [_table("detectors", "by detector", study, means, "condition", metric) for metric in TITLES]
    matching = [_matching(means)] if means.matched.any() else []
    unjudged = [
        f"{name} was fitted against emptied images, so it has no figures on them."
        for name in dict.fromkeys(name for run in study.runs for name in run.unjudged_on_emptied)
    ]
    return Section("Detectors", [dots_plot(study), *tables, *unjudged, *matching, *differences])


def objectives(study: Study) -> Section:
    detector = study.reference_detector
    if len(study.objectives) < 2 or not detector:
        return Section("", [])
    means, subject = where(study.means, detector=detector), f"Each objective, scored with {detector}."
    plots = [lines_plot("objectives", study, means, "objective", subject)] if means.r.nunique() > 1 else []
    by_r = means.sort_values("r", kind="stable")
    tables = [_table("objectives", "by objective", study, by_r, "r", metric) for metric in METRICS]
    everything = _table("all", "by objective and detector", study, study.means, "condition", "fpr95")
    return Section("Objectives", [*plots, *tables, replace(everything, folded=True)])


def table_by_set(
    name: str, subject: str, study: Study, numbers: pd.DataFrame, block: str, metric: str, note: str
) -> ReportTable:
    """`numbers` has rows of `study.means`, each with a `number`. Rows that share the column `block` stand together."""
    blocks: dict[str, list[list[str | Number]]] = {}
    for same in grouped(numbers.itertuples(), lambda row: (row.condition, row.detector)).values():
        first, by_set = same[0], {row.ood_set: row.number for row in same}
        head = first.objective, first.detector, plain(first.r), plain(max(row.seeds for row in same))
        line = [*head, *(by_set.get(each, MISSING) for each in study.ood_sets)]
        blocks.setdefault(str(getattr(first, block)), []).append(line)
    return ReportTable(
        name=f"{name}-{metric.replace('_', '-')}",
        title=f"{TITLES[metric]} {subject} ({BETTER[metric].format(treatment(study.runs, study.ood_sets))})",
        columns=["objective", "detector", "r", "seeds", *(set_title(study, each) for each in study.ood_sets)],
        rows=[line for lines in blocks.values() for line in lines],
        note=note,
        folded=metric != "fpr95",
        breaks=list(accumulate(map(len, blocks.values())))[:-1],
    )


def _matching(means: pd.DataFrame) -> ReportTable:
    rows = [
        [
            row.objective,
            row.detector,
            row.ood_set,
            plain(row.r),
            *spreads(row, ["fpr95", "fair_fpr95", "auroc", "fair_auroc"]),
        ]
        for row in means[means.matched].itertuples()
    ]
    columns = [
        "objective",
        "detector",
        "OOD set",
        "r",
        "FPR95 unmatched",
        "FPR95 matched",
        "AUROC unmatched",
        "AUROC matched",
    ]
    note = "Unmatched is with every image as it came, as in the paper. A detector can then go by blur alone."
    return ReportTable("matching", "What matching the resolution changes, %", columns, rows, note)


def _table(name: str, subject: str, study: Study, means: pd.DataFrame, block: str, metric: str) -> ReportTable:
    column = f"fair_{metric}" if metric in METRICS else metric
    value = means[column]
    badness = {"fpr95": value, "auroc": 2 * (1 - value), "control_auroc": 2 * (value - 0.5).abs()}[metric]
    rivals = badness.groupby([means[block], means.ood_set], dropna=False)
    best = (badness == rivals.transform("min")) & (badness < rivals.transform("max")) & (metric in METRICS)
    numbers = [
        percent_spread(spread(row, column), "†" if row.confounded else "", row.badness, row.best)
        for row in means.assign(badness=badness, best=best).itertuples()
    ]
    note = "Mean ± standard deviation over seeds. " if study.several_seeds else ""
    if metric == "control_auroc":
        note += "".join(f"{DESCRIPTIONS[each]} " for each in treatments(study.runs, study.ood_sets))
        note += f"† marks an unmatched set that is sharper, or more than {100 * CONTROL_TOLERANCE:.0f} points from 50."
    else:
        note += "The best of each block is bold."
        if study.means.confounded.any():
            cause = treatment(study.runs, study.means.ood_set[study.means.confounded])
            note += f" † marks a result that {cause} may be behind."
    return table_by_set(name, f"{subject}, %", study, means.assign(number=numbers), block, metric, note)
