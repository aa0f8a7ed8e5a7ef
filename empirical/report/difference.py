"""Each detector's difference from a baseline."""

from contextlib import suppress

from empirical.analysis.difference import Difference, paired_difference
from empirical.analysis.results import METRICS, where
from empirical.analysis.studies import Study
from empirical.report.content import Number, ReportTable
from empirical.report.results import table_by_set
from theory.support.errors import InputError

NOTE = (
    "Paired over seeds and images. The 95% interval covers both, or with one seed the images alone. "
    "Bold marks one that excludes zero."
)


def against_baseline(study: Study, baseline: str) -> list[str | ReportTable]:
    found = {}
    for row in study.means[study.means.detector != baseline].itertuples():
        with suppress(InputError):  # no run has both detectors
            rows = where(study.results, condition=row.condition)
            found[row.Index] = paired_difference(rows, row.detector, baseline, row.ood_set)
    if not found:
        return [f"None of these runs has both {baseline} and another detector."]
    tables: list[str | ReportTable] = []
    for metric in METRICS:
        numbers = study.means.loc[list(found)].assign(number=[_number(each[metric]) for each in found.values()])
        tables.append(
            table_by_set("baseline", f"minus that of {baseline}, points", study, numbers, "condition", metric, NOTE)
        )
    return tables


def _number(gap: Difference) -> Number:
    return Number(str(gap), {"difference": gap.mean, "low": gap.ci[0], "high": gap.ci[1]}, bold=gap.clear)
