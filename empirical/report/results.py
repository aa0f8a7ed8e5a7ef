"""FPR95 and AUROC across a study: against r, by detector, by objective, and against a baseline."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from empirical.analysis.difference import METRICS, Difference, Measured
from empirical.analysis.studies import CONTROL_TOLERANCE, Cell, Rates, Study
from empirical.report.answers import reference_detector
from empirical.report.content import MISSING, Number, Section, Table, percent_spread, plain
from empirical.report.results_plots import TITLES, dots_plot, lines_plot, set_title

BETTER = {"fpr95": "lower is better", "auroc": "higher is better", "control_auroc": "50 if resizing plays no part"}

Row = list[str | Number]
Block = list[tuple[Cell, str]]  # cells and detectors that compete


def against_r(study: Study) -> Section:
    cells = study.cells_of(study.focus.objective)
    if len(cells) < 2 or not study.ood_sets:
        return Section("", [])
    lines = {name: [(cell, name) for cell in cells] for name in study.detectors}
    plot = lines_plot("against-r", study, lines, f"Each detector, on networks trained with {cells[0].objective}.")
    return Section("Against r", [plot])


def detectors(study: Study, baseline: str | None) -> Section:
    if not study.focus.rates:
        return Section("", [])
    blocks = [[(cell, name) for name in cell.detectors] for cell in study.cells_of(study.focus.objective)]
    tables = [_table("detectors", "by detector", study, blocks, metric) for metric in TITLES]
    return Section("Detectors", [dots_plot(study), *tables, *(_against_baseline(study, baseline) if baseline else [])])


def objectives(study: Study) -> Section:
    detector = reference_detector(study.focus)
    if len(study.objectives) < 2 or not detector:
        return Section("", [])
    rs = sorted({cell.r or 0 for cell in study.cells})
    lines = {name: [(cell, detector) for cell in study.cells_of(name)] for name in study.objectives}
    plots = [lines_plot("objectives", study, lines, f"Each objective, scored with {detector}.")] if len(rs) > 1 else []
    blocks = [[(cell, detector) for cell in study.cells if (cell.r or 0) == r] for r in rs]
    tables = [_table("objectives", "by objective", study, blocks, metric) for metric in METRICS]
    blocks = [[(cell, name) for name in cell.detectors] for cell in study.cells]
    everything = replace(_table("all", "by objective and detector", study, blocks, "fpr95"), folded=True)
    return Section("Objectives", [*plots, *tables, everything])


def _table(name: str, subject: str, study: Study, blocks: list[Block], metric: str) -> Table:
    def rows(block: Block) -> list[Row]:
        columns = [_column([cell.rates.get((by, on)) for cell, by in block], metric) for on in study.ood_sets]
        return [[*_row_head(cell, by), *numbers] for (cell, by), *numbers in zip(block, *columns, strict=True)]

    note = "Mean ± standard deviation over seeds. " * (len(study.runs) > len(study.cells))
    if metric == "control_auroc":
        note += "ID test images against the same images put through the OOD set's sizes and resizing. "
        note += f"† marks a value more than {100 * CONTROL_TOLERANCE:.0f} points from 50."
    else:
        note += "The best of each block is bold."
        if any(rates.confounded for cell in study.cells for rates in cell.rates.values()):
            note += " † marks a result that the preprocessing control puts in doubt."
    return _blocked(name, f"{subject}, %", study, list(map(rows, blocks)), metric, note)


def _blocked(name: str, subject: str, study: Study, blocks: list[list[Row]], metric: str, note: str) -> Table:
    return Table(
        name=f"{name}-{metric.replace('_', '-')}",
        title=f"{TITLES[metric]} {subject} ({BETTER[metric]})",
        columns=["objective", "detector", "r", "seeds", *(set_title(study, each) for each in study.ood_sets)],
        rows=[row for block in blocks for row in block],
        note=note,
        folded=metric != "fpr95",
        breaks=list(accumulate(map(len, blocks[:-1]))),
    )


def _row_head(cell: Cell, detector: str) -> Row:
    seeds = max((len(rates.runs) for (name, _), rates in cell.rates.items() if name == detector), default=0)
    return [cell.objective, detector, plain(cell.r), plain(seeds)]


def _column(block: Sequence[Rates | None], metric: str) -> list[Number]:
    def badness(rates: Rates) -> float:
        mean = rates.spread(metric).mean
        return {"fpr95": mean, "auroc": 2 * (1 - mean), "control_auroc": 2 * abs(mean - 0.5)}[metric]

    known = [badness(rates) for rates in block if rates]
    best = min(known) if len(set(known)) > 1 and metric in METRICS else None
    return [
        percent_spread(rates.spread(metric), "†" * rates.confounded, badness(rates), badness(rates) == best)
        if rates
        else MISSING
        for rates in block
    ]


def _against_baseline(study: Study, baseline: str) -> list[str | Table]:
    cells = [cell for cell in study.cells if baseline in cell.detectors and len(cell.detectors) > 1]
    if not cells:
        return [f"None of these runs has both {baseline} and another detector."]
    gaps = [_gaps(cell, baseline) for cell in cells]

    def rows(cell: Cell, found: dict[tuple[str, str, str], Difference], metric: str) -> list[Row]:
        return [
            [*_row_head(cell, name), *(_difference(found.get((name, on, metric))) for on in study.ood_sets)]
            for name in cell.detectors
            if name != baseline
        ]

    note = "Paired over seeds and images. The 95% interval covers both, or with one seed the images alone. "
    note += "Bold marks one that excludes zero."
    blocks = {metric: [rows(*each, metric) for each in zip(cells, gaps, strict=True)] for metric in METRICS}
    return [_blocked("baseline", f"minus that of {baseline}, points", study, blocks[m], m, note) for m in METRICS]


def _gaps(cell: Cell, baseline: str) -> dict[tuple[str, str, str], Difference]:
    """By detector, OOD set and metric."""
    base = {on: Measured.of(rates) for (name, on), rates in cell.rates.items() if name == baseline}
    return {
        (name, on, metric): gap
        for (name, on), rates in cell.rates.items()
        if name != baseline and on in base
        for metric, gap in (Measured.of(rates) - base[on]).differences().items()
    }


def _difference(gap: Difference | None) -> Number:
    if gap is None:
        return MISSING
    return Number(str(gap), {"difference": gap.mean, "low": gap.ci[0], "high": gap.ci[1]}, bold=gap.clear)
