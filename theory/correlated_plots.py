"""The correlated model's curves against r."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator
from scipy.special import expit, logit

from .correlated import CorrelatedModel
from .correlated_rates import CorrelatedRates, exact_rates
from .metrics import Floats
from .practice import best_fpr95
from .support.style import BLACK, BLUE, GREEN, GREY, VERMILION, figure

MOST_TICKS = 12
_PANELS = {
    "fpr95": ("Spurious OOD that MSP accepts", "FPR95 (%)"),
    "follow_rate": ("OOD given its environment's class", "follow rate (%)"),
    "worst_group_accuracy": ("The worst group", "accuracy (%)"),
}
_FINITE = {"finite_": ("finite sample", VERMILION), "finite_reweighted_": ("finite sample, reweighted", GREEN)}


def plot_sweep_r(path: Path, model: CorrelatedModel, rows: Sequence[dict[str, Any]]) -> None:
    """The Bayes classifier's exact curves through the rows of `sweep_r`."""
    rows = sorted(rows, key=lambda row: row["r"])
    rs = np.array([row["r"] for row in rows])
    along, exact = bayes_curve(model, rs)
    with figure(path, 12, 4) as drawing:
        panels = drawing.subplots(1, 3)
        for axes, (name, (title, label)) in zip(panels, _PANELS.items(), strict=True):
            axes.plot(along, [100 * getattr(each, name) for each in exact], color=BLUE, label="Bayes")
            axes.plot(position(rs), [100 * row[name] for row in rows], "o", color=BLUE)
            for prefix, (legend, colour) in _FINITE.items():
                if prefix + name in rows[0]:
                    axes.plot(
                        position(rs), [100 * row[prefix + name] for row in rows], "s--", color=colour, label=legend
                    )
            label_r_axis(axes, {r: f"{r:.10g}" for r in rs})
            axes.set(title=title, ylabel=label, ylim=(-3, 103))
        per_group = [100 * row["per_group_fpr95"] for row in rows]
        panels[0].plot(
            position(rs), per_group, "o:", color=BLUE, markerfacecolor="white", label="Bayes, keeping every group"
        )
        if model.classes == 2:
            panels[0].axhline(100 * best_fpr95(model), color=BLACK, linestyle=":", label="best possible detector")
        drawing.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
        note = "" if model.classes == 2 else " FPR95's line is for the top-two gap, and its dots are MSP, sampled."
        drawing.suptitle(f"a = {model.a:.3g}, τ = {model.tau:.3g}.{note}", fontsize=9, color=GREY)


def position(rho: Any) -> Floats:
    """On an axis of r, which is in log-odds because the last thousandth matters most."""
    return logit(np.clip(rho, 1e-9, 1 - 1e-9))


def bayes_curve(model: CorrelatedModel, rhos: Iterable[float]) -> tuple[Floats, list[CorrelatedRates]]:
    """Positions on the axis that span `rhos` and no correlation, and the exact rates there."""
    ends = position([*rhos, 1 / model.classes])
    along = np.linspace(ends.min(), ends.max(), 24 if model.classes <= 8 and model.b is None else 8)
    return along, [exact_rates(model.changed(rho=float(rho))) for rho in expit(along).clip(1e-9, 1 - 1e-9)]


def label_r_axis(axes: Axes, labels: dict[float, str]) -> None:
    """Tick the axis at these rhos, leaving out a label that would touch the one before."""
    ticks: dict[float, str] = {}
    room = np.ptp(axes.get_xlim()) / MOST_TICKS
    for rho, label in sorted(labels.items()):
        if position(rho) >= max(ticks, default=-np.inf) + room:
            ticks[float(position(rho))] = label
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("r, on a log-odds scale")
