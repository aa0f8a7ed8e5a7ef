"""FPR95 and AUROC across a study: against r, by detector, by objective, and against a baseline."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from empirical.report.answers import reference_detector
from empirical.report.content import MISSING, Number, Plot, Section, Table, count, percent_spread, plain
from empirical.report.difference import METRICS, Difference, Measured
from empirical.report.drawing import WIDTH, legend, look, short
from empirical.report.tables import CONTROL_TOLERANCE, Cell, Rates, Study

MOST_SETS = 5  # panels side by side; tables have every set
MOST_LINES = 14
TITLES = {"fpr95": "FPR95", "auroc": "AUROC", "control_auroc": "Control AUROC"}
BETTER = {"fpr95": "lower is better", "auroc": "higher is better"}
SPREAD = "Mean ± standard deviation over seeds. "
MARKS = "The best of each block is bold. † marks a result that the preprocessing control puts in doubt."


def against_r(study: Study) -> Section:
    cells = study.cells_of(study.focus.objective)
    if len(cells) < 2 or not study.ood_sets:
        return Section("", [])
    lines = {name: [(cell, name) for cell in cells] for name in study.detectors}
    return Section(
        "Against r", [_lines_plot("against-r", study, lines, f"Each detector, trained with {cells[0].objective}.")]
    )


def detectors(study: Study, baseline: str | None) -> Section:
    if not study.ood_sets:
        return Section("", [])
    blocks = [[(cell, name) for name in cell.detectors] for cell in study.cells_of(study.focus.objective)]
    tables = [
        _table("detectors", f"by detector, trained with {study.focus.objective}", study, blocks, m) for m in TITLES
    ]
    versus = _against_baseline(study, baseline) if baseline else []
    return Section("Detectors", [*([_dots_plot(study)] if study.focus.rates else []), *tables, *versus])


def objectives(study: Study) -> Section:
    detector = reference_detector(study.focus)
    if len(study.objectives) < 2 or not detector:
        return Section("", [])
    rs = sorted({cell.r or 0 for cell in study.cells})
    blocks = [[(cell, detector) for cell in study.cells if (cell.r or 0) == r] for r in rs]
    tables = [_table("objectives", f"by objective, with {detector}", study, blocks, metric) for metric in METRICS]
    lines = {name: [(cell, detector) for cell in study.cells_of(name)] for name in study.objectives}
    plots = [_lines_plot("objectives", study, lines, f"Each objective, scored with {detector}.")] if len(rs) > 1 else []
    everything = [[(cell, name) for name in cell.detectors] for cell in study.cells]
    return Section(
        "Objectives", [*plots, *tables, _table("all", "by objective and detector", study, everything, "fpr95", True)]
    )


def _table(
    name: str, subject: str, study: Study, blocks: list[list[tuple[Cell, str]]], metric: str, folded: bool = False
) -> Table:
    rows = []
    for block in blocks:
        columns = [_column([cell.rates.get((by, on)) for cell, by in block], metric) for on in study.ood_sets]
        rows += [[*_row_head(cell, by), *numbers] for (cell, by), *numbers in zip(block, *columns, strict=True)]
    note = SPREAD * any(len(cell.runs) > 1 for cell in study.cells) + MARKS
    title = f"{TITLES[metric]} {subject}, % ({BETTER.get(metric, '50 means that resizing plays no part')})"
    if metric == "control_auroc":
        note = "ID test images against the same images put through the OOD set's sizes and resizing. "
        note += f"† marks a value more than {100 * CONTROL_TOLERANCE:.0f} points from 50."
    breaks = list(accumulate(map(len, blocks[:-1])))
    name = f"{name}-{metric.replace('_', '-')}"
    return Table(name, title, _head(study), rows, note, folded or metric != "fpr95", breaks)


def _head(study: Study) -> list[str]:
    return ["objective", "detector", "r", "seeds", *(_set_title(study, name, " ") for name in study.ood_sets)]


def _row_head(cell: Cell, detector: str) -> list[str | Number]:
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
    rows: dict[str, list[list[str | Number]]] = {metric: [] for metric in METRICS}
    for cell in study.cells:
        base = {on: Measured.of(rates) for (name, on), rates in cell.rates.items() if name == baseline}
        for detector in (name for name in cell.detectors if base and name != baseline):
            gaps = [
                Measured.of(cell.rates[detector, on]).minus(base[on])
                if on in base and (detector, on) in cell.rates
                else {}
                for on in study.ood_sets
            ]
            for metric in METRICS:
                rows[metric].append([*_row_head(cell, detector), *(_difference(gap.get(metric)) for gap in gaps)])
    if not rows["fpr95"]:
        return [f"None of these runs has both {baseline} and another detector."]
    note = "Paired over seeds and images. The 95% interval covers both, or with one seed the images alone. "
    note += "Bold marks one that excludes zero."
    return [
        Table(
            f"baseline-{m}", f"{TITLES[m]} minus that of {baseline}, points ({BETTER[m]})", _head(study), rows[m], note
        )
        for m in METRICS
    ]


def _difference(gap: Difference | None) -> Number:
    if gap is None:
        return MISSING
    return Number(str(gap), {"difference": gap.mean, "low": gap.ci[0], "high": gap.ci[1]}, bold=gap.clear)


def _lines_plot(name: str, study: Study, lines: dict[str, list[tuple[Cell, str]]], subject: str) -> Plot:
    shown = dict(list(lines.items())[:MOST_LINES])
    rs = sorted({cell.r or 0 for line in shown.values() for cell, _ in line})

    def panel(axes: Any, ood_set: str, metric: str) -> dict[str, Any]:
        handles = {}
        for index, (label, line) in enumerate(shown.items()):
            if points := {
                rs.index(cell.r or 0): cell.rates[by, ood_set] for cell, by in line if (by, ood_set) in cell.rates
            }:
                mean, low, high = 100 * np.array([_with_range(rates, metric) for rates in points.values()]).T
                axes.fill_between(list(points), low, high, color=look(index)["color"], alpha=0.14, linewidth=0)
                (handles[label],) = axes.plot(list(points), mean, **look(index), markevery=1 + len(rs) // 15)
        ticks = range(0, len(rs), 1 + (len(rs) - 1) // 5)
        axes.set_xticks(ticks, [f"{rs[tick]:g}" for tick in ticks], fontsize=8.5)
        axes.set(xlabel="r", ylabel=f"{TITLES[metric]}, %")
        axes.label_outer()
        return handles

    caption = f"{subject} Values of r are evenly spaced. Bands are {_ranges(study)}{_left_out(study, lines)}"
    return Plot(name, caption, (_width(study), 5.6), partial(_panels, study, panel, {"sharex": True, "sharey": "row"}))


def _dots_plot(study: Study) -> Plot:
    cell, names = study.focus, study.focus.detectors[:MOST_LINES]

    def panel(axes: Any, ood_set: str, metric: str) -> dict[str, Any]:
        for row, name in enumerate(names):
            if rates := cell.rates.get((name, ood_set)):
                mean, low, high = 100 * np.array(_with_range(rates, metric))
                style = look(study.detectors.index(name))
                axes.plot([low, high], [row, row], color=style["color"])
                axes.plot(mean, row, **style, markersize=7, markerfacecolor="white" if rates.confounded else None)
        axes.set_yticks(range(len(names)), [short(name) for name in names])
        axes.set(xlabel=f"{TITLES[metric]}, %", ylim=(len(names) - 0.5, -0.5))
        return {}

    caption = f"At {cell.label}. A hollow marker is put in doubt by the preprocessing control. "
    caption += f"Bars are {_ranges(study)}{_left_out(study, cell.detectors)}"
    size = _width(study), 1.7 + 0.48 * len(names)
    return Plot("detectors", caption, size, partial(_panels, study, panel, {"sharex": "row", "sharey": True}))


def _panels(study: Study, panel: Callable[..., dict[str, Any]], sharing: dict[str, Any], figure: Figure) -> None:
    """A row for each metric and a column for each OOD set."""
    sets, handles = shown_sets(study), {}
    grid = figure.subplots(len(METRICS), len(sets), squeeze=False, **sharing)
    for column, ood_set in zip(grid.T, sets, strict=True):
        column[0].set_title(_set_title(study, ood_set, "\n", 22), fontsize=10)
        for axes, metric in zip(column, METRICS, strict=True):
            handles |= panel(axes, ood_set, metric)
    if handles:
        legend(figure, list(handles.values()), list(handles))


def shown_sets(study: Study) -> list[str]:
    """As many sets as a plot has room for, with some of each type."""
    spurious, ordinary = study.sets_of("spurious"), study.sets_of("nonspurious")
    spurious = spurious[: max(MOST_SETS - len(ordinary), MOST_SETS // 2 + 1)]
    return (spurious + ordinary)[:MOST_SETS]


def _with_range(rates: Rates, metric: Any) -> tuple[float, float, float]:
    spread = rates.spread(metric)
    if spread.sd is None:
        (result,) = rates.results.values()
        low, high = result["fpr95_ci"] if metric == "fpr95" else result["auroc_ci"]
        return spread.mean, low, high
    return spread.mean, max(spread.mean - spread.sd, 0), min(spread.mean + spread.sd, 1)


def _ranges(study: Study) -> str:
    several = {len(rates.runs) > 1 for cell in study.cells for rates in cell.rates.values()}
    kinds = {True: "one standard deviation over seeds", False: "95% intervals over images where there is one seed"}
    return ", or ".join(text for key, text in kinds.items() if key in several) + "."


def _left_out(study: Study, lines: Sequence[str] | dict[str, Any]) -> str:
    extra = {"OOD set": len(study.ood_sets) - MOST_SETS, "row": len(lines) - MOST_LINES}
    return "".join(f" The tables have {count(n, f'more {noun}')}." for noun, n in extra.items() if n > 0)


def _set_title(study: Study, name: str, between: str, most: int | None = None) -> str:
    return f"{short(name, most) if most else name}{between}({study.ood_sets[name].replace('non', 'non-')})"


def _width(study: Study) -> float:
    return min(WIDTH, 2 + 3.2 * len(study.ood_sets))
