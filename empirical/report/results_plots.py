"""Plots of FPR95 and AUROC, with a column for each OOD set."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from empirical.analysis.results import METRICS, where
from empirical.analysis.studies import TYPE_NAMES, Study
from empirical.report.content import Plot, count
from empirical.report.controls import treatment
from empirical.report.drawing import WIDTH, legend, look
from theory.support.style import short

MOST_SETS = 5  # panels side by side; tables have every set
MOST_LINES = 14
TITLES = {"fpr95": "FPR95", "auroc": "AUROC", "control_auroc": "Control AUROC"}


def lines_plot(name: str, study: Study, means: pd.DataFrame, by: str, subject: str) -> Plot:
    """A line against r for each value of the column `by`."""
    lines, rs = list(means[by].unique()), sorted(means.r.unique())

    def panel(axes: Any, ood_set: str, metric: str) -> dict[str, Any]:
        handles = {}
        for index, label in enumerate(lines[:MOST_LINES]):
            if len(points := where(means, ood_set=ood_set, **{by: label})):
                places, (mean, low, high) = np.searchsorted(rs, points.r), _with_range(points, metric)
                axes.fill_between(places, low, high, color=look(index)["color"], alpha=0.14, linewidth=0)
                (handles[label],) = axes.plot(places, mean, **look(index), markevery=1 + len(rs) // 15)
        ticks = range(0, len(rs), 1 + (len(rs) - 1) // 6)
        axes.set_xticks(ticks, [f"{rs[tick]:g}" for tick in ticks], fontsize=8)
        axes.set(xlabel="r", ylabel=f"{TITLES[metric]}, %")
        axes.label_outer()
        return handles

    caption = f"{subject} Values of r are evenly spaced. Bands are {_ranges(study)}{_left_out(study, lines)}"
    return Plot(name, caption, (_width(study), 5.6), partial(_panels, study, panel, {"sharex": True, "sharey": "row"}))


def dots_plot(study: Study) -> Plot:
    means, names = study.focus.means, study.focus.detectors[:MOST_LINES]

    def panel(axes: Any, ood_set: str, metric: str) -> dict[str, Any]:
        dots = where(means, ood_set=ood_set, detector=names)
        for name, hollow, mean, low, high in zip(
            dots.detector, dots.confounded, *_with_range(dots, metric), strict=True
        ):
            row, style = names.index(name), look(study.detectors.index(name))
            axes.plot([low, high], [row, row], color=style["color"])
            axes.plot(mean, row, **style, markersize=7, markerfacecolor="white" if hollow else None)
        axes.set_yticks(range(len(names)), [short(name) for name in names])
        axes.set(xlabel=f"{TITLES[metric]}, %", ylim=(len(names) - 0.5, -0.5))
        return {}

    caption = f"For {study.focus.title}. "
    if means.confounded.any():
        cause = treatment(study.runs, means.ood_set[means.confounded])
        caption += f"{cause.capitalize()} may be behind a hollow marker. "
    caption += f"Bars are {_ranges(study)}{_left_out(study, study.focus.detectors)}"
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


def _with_range(means: pd.DataFrame, metric: str) -> np.ndarray:
    """Means, lows and highs in percent. One seed has no deviation, so it shows its interval."""
    mean, sd, low, high = means[[f"fair_{metric}{part}" for part in ("", "_sd", "_low", "_high")]].to_numpy().T
    return 100 * np.where(np.isnan(sd), [mean, low, high], np.clip([mean, mean - sd, mean + sd], 0, 1))


def _ranges(study: Study) -> str:
    several = set(study.means.seeds > 1)
    kinds = {True: "one standard deviation over seeds", False: "95% intervals over images where there is one seed"}
    return ", or ".join(text for key, text in kinds.items() if key in several) + "."


def _left_out(study: Study, lines: list[str]) -> str:
    extra = {"OOD set": len(study.ood_sets) - MOST_SETS, "line": len(lines) - MOST_LINES}
    return "".join(f" The tables have {count(n, f'more {noun}')}." for noun, n in extra.items() if n > 0)


def set_title(study: Study, name: str, most: int | None = None) -> str:
    matched = ", matched" if name in study.matched_sets else ""
    return f"{short(name, most) if most else name}\n({TYPE_NAMES[study.ood_sets[name]]}{matched})"


def _width(study: Study) -> float:
    return min(WIDTH, 2 + 3.2 * len(study.ood_sets))
