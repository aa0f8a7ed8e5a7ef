"""The README's figure: real networks beside the correlated model."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from theory.correlated import CorrelatedModel
from theory.correlated_plots import bayes_curve, label_r_axis, position
from theory.correlated_rates import exact_fpr95
from theory.support.style import BLACK, GREY, MARKERS, PALETTE, figure

TICKS = (0.5, 0.7, 0.9, 0.98, 0.998)


def plot_networks(path: Path, networks: pd.DataFrame) -> None:
    """Two-class tasks get a colour each, and a curve from the margin of their least correlated network."""
    handles, misses = [], []
    with figure(path, 11, 5.2) as drawing:
        against_r, against_forecast = drawing.subplots(1, 2, sharey=True, width_ratios=[1.15, 1])
        pairs = networks[networks.classes == 2].groupby(["task", "network"], sort=False)
        for ((task, network), own), colour, marker in zip(pairs, PALETTE, MARKERS, strict=False):
            model = CorrelatedModel(own.a[own.rho.idxmin()])
            along, curve = bayes_curve(model, TICKS)
            against_r.plot(along, [100 * each.fpr95 for each in curve], color=colour, linewidth=1.4)
            against_r.plot(position(own.rho), 100 * own.fpr95, marker, color=colour, markersize=6)
            misses += [exact_fpr95(model.changed(rho=each.rho)) - each.fpr95 for each in own.itertuples()]
            handles.append(_forecasts(against_forecast, own, colour, marker, f"{task}: {network}"))
        for (task, own), marker in zip(networks[networks.classes > 2].groupby("task"), "*X", strict=False):
            handles.append(_forecasts(against_forecast, own, GREY, marker, f"{task}: four classes"))

        label_r_axis(against_r, {rho: f"{rho:g}" for rho in TICKS})
        against_r.set(ylim=(0, 102), ylabel="spurious OOD that MSP accepts (FPR95), %")
        against_r.set_xlabel("how often the environment agrees with the label in training")
        against_r.set_title(
            f"Theory from one number (lines) and networks: off by {100 * np.abs(misses).mean():.1f} points"
        )
        error = 100 * (networks.fpr95_forecast - networks.fpr95).abs().mean()
        against_forecast.axline((0, 0), slope=1, color=BLACK, linewidth=1)
        against_forecast.set(xlim=(0, 102), xlabel="forecast from ID test images alone, with its 95% interval")
        against_forecast.set_title(f"Forecasts for {len(networks)} networks: off by {error:.1f} points")
        drawing.legend(handles=handles, loc="outside lower center", ncols=3)


def _forecasts(axes: Axes, own: pd.DataFrame, colour: str, marker: str, label: str) -> Line2D:
    axes.hlines(100 * own.fpr95, 100 * own.fpr95_low, 100 * own.fpr95_high, color=colour, linewidth=0.8, alpha=0.4)
    (points,) = axes.plot(100 * own.fpr95_forecast, 100 * own.fpr95, marker, color=colour, markersize=6, label=label)
    return points
