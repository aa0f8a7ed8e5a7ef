"""Plots of FPR95 and AUROC, with a column for each OOD set."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from empirical.analysis.difference import METRICS
from empirical.analysis.studies import TYPE_NAMES, Cell, Rates, Study
from empirical.report.content import Plot, count
from empirical.report.drawing import WIDTH, legend, look, short

MOST_SETS = 5  # panels side by side; tables have every set
MOST_LINES = 14
TITLES = {"fpr95": "FPR95", "auroc": "AUROC", "control_auroc": "Control AUROC"}


def lines_plot(name: str, study: Study, lines: dict[str, list[tuple[Cell, str]]], subject: str) -> Plot:
    shown = dict(list(lines.items())[:MOST_LINES])
    rs = sorted({cell.r or 0 for line in shown.values() for cell, _ in line})

    def panel(axes: Any, ood_set: str, metric: str) -> dict[str, Any]:
        handles = {}
        for index, (label, line) in enumerate(shown.items()):
            scored = [(cell, by) for cell, by in line if (by, ood_set) in cell.rates]
            if points := {rs.index(cell.r or 0): cell.rates[by, ood_set] for cell, by in scored}:
                mean, low, high = 100 * np.array([_with_range(rates, metric) for rates in points.values()]).T
                axes.fill_between(list(points), low, high, color=look(index)["color"], alpha=0.14, linewidth=0)
                (handles[label],) = axes.plot(list(points), mean, **look(index), markevery=1 + len(rs) // 15)
        ticks = range(0, len(rs), 1 + (len(rs) - 1) // 6)
        axes.set_xticks(ticks, [f"{rs[tick]:g}" for tick in ticks], fontsize=8)
        axes.set(xlabel="r", ylabel=f"{TITLES[metric]}, %")
        axes.label_outer()
        return handles

    caption = f"{subject} Values of r are evenly spaced. Bands are {_ranges(study)}{_left_out(study, lines)}"
    return Plot(name, caption, (_width(study), 5.6), partial(_panels, study, panel, {"sharex": True, "sharey": "row"}))


def dots_plot(study: Study) -> Plot:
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

    doubted = any(rates.confounded for rates in cell.rates.values())
    caption = f"For {cell.label}. " + "The preprocessing control puts a hollow marker in doubt. " * doubted
    caption += f"Bars are {_ranges(study)}{_left_out(study, cell.detectors)}"
    size = _width(study), 1.7 + 0.48 * len(names)
    return Plot("detectors", caption, size, partial(_panels, study, panel, {"sharex": "row", "sharey": True}))


def _panels(study: Study, panel: Callable[..., dict[str, Any]], sharing: dict[str, Any], figure: Figure) -> None:
    """A row for each metric and a column for each OOD set."""
    sets = shown_sets(study)
    handles: dict[str, Any] = {}
    grid = figure.subplots(len(METRICS), len(sets), squeeze=False, **sharing)
    for column, ood_set in zip(grid.T, sets, strict=True):
        column[0].set_title(set_title(study, ood_set, 22), fontsize=10)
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
    extra = {"OOD set": len(study.ood_sets) - MOST_SETS, "line": len(lines) - MOST_LINES}
    return "".join(f" The tables have {count(n, f'more {noun}')}." for noun, n in extra.items() if n > 0)


def set_title(study: Study, name: str, most: int | None = None) -> str:
    return f"{short(name, most) if most else name}\n({TYPE_NAMES[study.ood_sets[name]]})"


def _width(study: Study) -> float:
    return min(WIDTH, 2 + 3.2 * len(study.ood_sets))
