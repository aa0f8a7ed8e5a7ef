"""Whom each detector's threshold falls on."""

from empirical.analysis.decisions import Shares, accepted, rejected
from empirical.analysis.studies import Study
from empirical.report.content import Number, ReportTable, Section, mean_percent


def decisions(study: Study) -> Section:
    focus = study.focus
    if focus.results.empty:
        return Section("", [])

    def table(name: str, title: str, first_column: str, shares: Shares, darkest: float) -> ReportTable:
        rows: list[list[str | Number]] = [
            [*group, *(mean_percent(found.get(by), darkest) for by in focus.detectors)]
            for group, found in shares.items()
        ]
        return ReportTable(name, title, [first_column, "environment", *focus.detectors], rows)

    unmatched = " Resolutions are not matched here." if study.matched_sets else ""
    return Section(
        "Who is rejected, and what gets through",
        [
            f"For {focus.title}, at the threshold of FPR95, which keeps 95% of ID test images. A detector that treated "
            f"all groups alike would reject 5% of each.{unmatched}",
            table("rejected", "ID images rejected, %", "class", rejected(focus.results), 0.3),
            table("accepted", "OOD images accepted, %", "OOD set", accepted(focus.results), 1.0),
        ],
    )
