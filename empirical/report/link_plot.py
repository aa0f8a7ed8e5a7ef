"""The figure that places trained networks on the Gaussian model's exact curves."""

from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from empirical.analysis.link import MODELS, Quantity
from empirical.analysis.link_study import LinkedStudy
from empirical.analysis.studies import grouped
from empirical.report.content import Plot
from empirical.report.drawing import WIDTH, legend, look, short
from theory.support.style import BLACK, GREY, MARKERS
from theory.sweep import shortcut_curve

MOST_R_IN_LEGEND = 8


def link_plot(linked: LinkedStudy) -> Plot:
    caption = (
        "Networks are placed by estimates from ID images alone. The curves are exact for the Gaussian model at the "
        "networks' median margin, shaded over their range of margins; they are not forecasts. Bars are 95% intervals."
    )
    return Plot("link", caption, (WIDTH if linked.placed else 5.5, 4.4), partial(_draw, linked))


def _draw(linked: LinkedStudy, figure: Figure) -> None:
    wanted = {_curves: linked.placed, _shifts: linked.mechanisms, _against_models: linked.placed}
    panels = [panel for panel, points in wanted.items() if points]
    widths = [1.3 if panel == _curves else 1 for panel in panels]
    for panel, axes in zip(panels, figure.subplots(1, len(panels), squeeze=False, width_ratios=widths)[0], strict=True):
        panel(linked, axes)
    colours = _colours(linked)
    rs = list(colours)
    keys = {f"r = {r:g}": (colours[r], "o") for r in rs[:: -(-len(rs) // MOST_R_IN_LEGEND)] if r is not None}
    if len(linked.study.objectives) > 1:
        keys |= {name: (GREY, _marker(linked, name)) for name in linked.study.objectives}
    if keys:
        handles = [Line2D([], [], color=colour, marker=marker, linestyle="") for colour, marker in keys.values()]
        legend(figure, handles, list(keys))


def _curves(linked: LinkedStudy, axes: Axes) -> None:
    margins = np.quantile([network.link.a_eff.value for network, *_ in linked.placed], [0, 0.5, 1])
    eta = float(np.median([network.link.eta for network, *_ in linked.placed]))
    # The curves rise near a^2, far beyond a trained network's beta; this axis shows both.
    top = max(1.3 * max(beta.value for _, beta, _ in linked.placed), margins[1] ** 2, 4)
    betas = np.sinh(np.linspace(0, np.arcsinh(top), 61))
    axes.set_xscale("function", functions=(np.arcsinh, np.sinh))
    axes.set_xticks(ticks := [0, *(2**power for power in range(int(np.log2(top)) + 1))], map(str, ticks))
    curves = shortcut_curve(margins[:, None], betas, eta).fpr95
    for kind, style in (("perp", "-"), ("iso", "--")):
        rates = 100 * curves[f"spurious_{kind}"]
        axes.fill_between(betas, rates.min(axis=0), rates.max(axis=0), color=GREY, alpha=0.12, linewidth=0)
        axes.plot(betas, rates[1], style, color=BLACK, linewidth=1.4, label=f"Gaussian model, {kind}")
    _points(
        linked,
        axes,
        [(n.row, beta, Quantity(y := 100 * rates["measured"], (y, y))) for n, beta, rates in linked.placed],
    )
    axes.set(xlabel="effective β (compressed above 1)", ylabel="MSP's FPR95 on spurious OOD, %", ylim=(-3, 105))
    axes.set_title(f"Networks, and the model at a = {margins[1]:.1f}")
    implied = {network.row.run.data.r: network.link.beta_of_r for network, *_ in linked.placed}
    for r, beta in implied.items():
        if beta is not None:
            axes.plot(beta, 102, color=_colours(linked)[r], marker="|", markersize=9, markeredgewidth=2)
    axes.plot([], [], "|", color=GREY, markersize=9, markeredgewidth=2, label="β of r (a convention)")
    axes.legend(loc="best", fontsize=8.5, title="Curves are not forecasts", title_fontsize=8.5, alignment="left")


def _shifts(linked: LinkedStudy, axes: Axes) -> None:
    axes.axline((0, 0), slope=1, color=BLACK, linewidth=1.4, label="Theorem 1: equal")
    _points(linked, axes, [(row, shifts.id_shift, shifts.ood_shift) for row, shifts in linked.mechanisms])
    limits = [*axes.get_xlim(), *axes.get_ylim()]
    axes.set(xlim=(min(limits), max(limits)), ylim=(min(limits), max(limits)))
    axes.set(xlabel="shift in logit on ID images", ylabel="shift in logit on spurious OOD")
    axes.set_title("What the environment adds")
    axes.legend(loc="best")


def _against_models(linked: LinkedStudy, axes: Axes) -> None:
    names = MODELS | {"plugin_uniform": "plug-in, U uniform", "constant": "best constant"}
    labels = [short(names[model]).replace(", ", ",\n") for model in linked.errors]
    colours = [
        BLACK if model.startswith("gaussian") else GREY if model in MODELS else "#CCCCCC" for model in linked.errors
    ]
    bars = axes.barh(labels, 100 * np.array(list(linked.errors.values())), 0.6, color=colours)
    axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.2)
    axes.grid(axis="y", visible=False)
    axes.set(xlabel="mean absolute error, points", title="Error in FPR95")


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
