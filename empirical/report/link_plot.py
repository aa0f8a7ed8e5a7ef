"""The figure that sets trained networks beside the correlated model."""

from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from empirical.analysis.link_shifts import Quantity
from empirical.analysis.link_study import LinkedStudy
from empirical.analysis.studies import grouped
from empirical.report.content import Plot
from empirical.report.drawing import WIDTH, legend, look
from theory.correlated import CorrelatedModel
from theory.correlated_plots import bayes_curve, label_r_axis, position
from theory.support.style import BLACK, GREY, MARKERS

MOST_R_IN_LEGEND = 8


def link_plot(linked: LinkedStudy) -> Plot:
    caption = (
        "Curves are the correlated model's Bayes classifier, given only the margin a of the least correlated networks. "
        "A forecast uses each network's own ID test images. Bars are 95% intervals."
    )
    panels = (2 if linked.model else 0) + bool(linked.measured) + bool(linked.mechanisms)
    size = (WIDTH, 7.2) if panels == 4 else (min(WIDTH, 5 * panels), 4)
    return Plot("link", caption, size, partial(_draw, linked, panels))


def _draw(linked: LinkedStudy, panels: int, figure: Figure) -> None:
    free = iter(figure.subplots(*((2, 2) if panels == 4 else (1, panels)), squeeze=False).flat)
    if linked.model:
        _against_r(linked, linked.model, next(free), next(free))
    if linked.measured:
        _against_forecast(linked, next(free))
    if linked.mechanisms:
        _shifts(linked, next(free))
    colours = _colours(linked)
    rs = list(colours)
    keys = {f"r = {r:g}": (colours[r], "o") for r in rs[:: -(-len(rs) // MOST_R_IN_LEGEND)] if r is not None}
    if len(linked.study.objectives) > 1:
        keys |= {name: (GREY, _marker(linked, name)) for name in linked.study.objectives}
    if keys:
        handles = [Line2D([], [], color=colour, marker=marker, linestyle="") for colour, marker in keys.values()]
        legend(figure, handles, list(keys))


def _against_r(linked: LinkedStudy, model: CorrelatedModel, on_fpr95: Axes, on_follow_rate: Axes) -> None:
    networks = linked.correlated
    ticks = {each.rho: f"{each.row.run.data.r or each.rho:.4g}" for each in networks}
    along, curve = bayes_curve(model, [*ticks, 0.95])
    for axes, name, measured in (
        (on_fpr95, "fpr95", [each.fpr95 for each in networks]),
        (on_follow_rate, "follow_rate", [each.row.run.follow_rate for each in networks]),
    ):
        rates = [100 * getattr(each, name) for each in curve]
        axes.plot(along, rates, color=BLACK, linewidth=1.4, label=f"the model at a = {model.a:.2f}")
        known = [(each, rate) for each, rate in zip(networks, measured, strict=True) if rate is not None]
        _points(linked, axes, [(each.row, _exactly(position(each.rho)), _exactly(100 * rate)) for each, rate in known])
        label_r_axis(axes, ticks)
        axes.set_ylim(-3, 103)
        axes.legend(loc="lower right")
    on_fpr95.set(title="Spurious OOD that MSP accepts", ylabel="FPR95, %")
    on_follow_rate.set(title="Spurious OOD given its environment's class", ylabel="follow rate, %")


def _against_forecast(linked: LinkedStudy, axes: Axes) -> None:
    points = []
    for network, fpr95 in linked.measured:
        told = network.link.forecast
        low, high = told.fpr95_ci
        points.append((network.row, Quantity(100 * told.fpr95, (100 * low, 100 * high)), _exactly(100 * fpr95)))
    axes.axline((0, 0), slope=1, color=BLACK, linewidth=1.4)
    _points(linked, axes, points)
    axes.set(xlim=(-3, 103), ylim=(-3, 103), xlabel="forecast FPR95, %", ylabel="measured FPR95, %")
    axes.set_title(f"The forecast is off by {100 * linked.errors['forecast']:.1f} points")


def _shifts(linked: LinkedStudy, axes: Axes) -> None:
    axes.axline((0, 0), slope=1, color=BLACK, linewidth=1.4, label="Theorem 1: equal")
    _points(linked, axes, [(row, shifts.id_shift, shifts.ood_shift) for row, shifts in linked.mechanisms])
    limits = [*axes.get_xlim(), *axes.get_ylim()]
    axes.set(xlim=(min(limits), max(limits)), ylim=(min(limits), max(limits)))
    axes.set(xlabel="shift in logit on ID images", ylabel="shift in logit on spurious OOD")
    axes.set_title("What the environment adds")
    axes.legend(loc="best")


def _exactly(value: Any) -> Quantity:
    return Quantity(value, (value, value))


def _points(linked: LinkedStudy, axes: Axes, points: list[tuple[Any, Quantity, Quantity]]) -> None:
    by_r = _colours(linked)
    for objective, same in grouped(points, lambda point: point[0].objective).items():
        colours = [by_r[row.run.data.r] for row, *_ in same]
        bars = [[(end, y.value) for end in x.ci] for _, x, y in same] + [
            [(x.value, end) for end in y.ci] for _, x, y in same
        ]
        axes.add_collection(LineCollection(bars, colors=colours, linewidths=0.9, alpha=0.6))
        xs, ys = [x.value for _, x, _ in same], [y.value for *_, y in same]
        size = 42 if len(points) < 60 else 16
        axes.scatter(
            xs, ys, size, colours, marker=_marker(linked, objective), edgecolors="white", linewidths=0.5, zorder=3
        )


def _colours(linked: LinkedStudy) -> dict[float | None, Any]:
    rs = sorted({network.row.run.data.r for network in linked.networks}, key=lambda r: r or 0)
    if len(rs) == 1:
        return {rs[0]: look(1)["color"]}
    return dict(zip(rs, matplotlib.colormaps["plasma"](np.linspace(0.05, 0.82, len(rs))), strict=True))


def _marker(linked: LinkedStudy, objective: str) -> Any:
    return MARKERS[linked.study.objectives.index(objective) % len(MARKERS)]
