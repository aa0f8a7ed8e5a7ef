"""The sweep over beta, and the paper's Figure 4."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator
from scipy.special import expit

from .classifiers import invariant_classifiers
from .model import GaussianModel
from .sampling import sample
from .shortcut import along_shortcut, confident_projection, find_shortcut
from .support.style import BLACK, BLUE, GREEN, GREY, ORANGE, PURPLE, SKY, VERMILION, figure
from .sweep import Point, sweep_beta

# title, quantity and axis label, and for each curve: classifier, score, kind of OOD input, label, colour, line style
_PANELS = {
    ("The short-cut lowers the risk", "zero_one_risk", "0-1 risk (%)"): [
        ("shortcut", "msp", "spurious_perp", "short-cut classifier", BLUE, "-"),
        ("invariant", "msp", "spurious_perp", "invariant classifier", GREY, "--"),
    ],
    ("MSP and energy, by kind of OOD input", "fpr95", "FPR95 (%)"): [
        ("shortcut", "msp", "spurious_perp", "spurious, perp", VERMILION, "-"),
        ("shortcut", "msp", "spurious_iso", "spurious, iso", VERMILION, "--"),
        ("shortcut", "msp", "nonspurious_perp", "non-spurious, perp", GREEN, "-"),
        ("shortcut", "msp", "nonspurious_iso", "non-spurious, iso", GREEN, "--"),
    ],
    ("Detectors, on spurious iso inputs", "fpr95", "FPR95 (%)"): [
        ("shortcut", "msp", "spurious_iso", "MSP and energy", VERMILION, "--"),
        ("shortcut", "mahalanobis", "spurious_iso", "Mahalanobis", PURPLE, "-"),
        ("shortcut", "neyman_pearson", "spurious_iso", "Neyman–Pearson optimum", BLUE, "-"),
        ("shortcut", "floor", "spurious_iso", "floor for any detector", BLACK, ":"),
    ],
}
_CONFIDENCES = (0.001, 0.01, 0.99, 0.999)


def plot_sweep(path: Path, model: GaussianModel, points: Sequence[Point]) -> None:
    """Exact curves over the range of a sweep, with its Monte Carlo values as dots."""
    betas = sorted({point.beta for point in points})
    knee = 0.5 / model.sigma_env.max()  # the axis is linear below this beta and logarithmic above
    low, high = np.arcsinh(np.array([betas[0] if len(betas) > 1 else 0, betas[-1]]) / knee)
    between = knee * np.sinh(np.linspace(low, high, 36 if model.n_envs <= 8 else 8)[:-1])
    exact = sorted([*sweep_beta(model, between.tolist()), *points], key=lambda point: point.beta)
    with figure(path, 12, 4) as drawing:
        for axes, ((title, quantity, label), curves) in zip(drawing.subplots(1, 3), _PANELS.items(), strict=True):
            for curve in curves:
                _draw_curve(axes, exact, quantity, curve)
            axes.set_xscale("asinh", linear_width=knee)
            axes.xaxis.set_major_formatter("{x:.3g}")
            axes.xaxis.set_minor_locator(NullLocator())
            if len(betas) <= 10:
                axes.set_xticks(betas)
            axes.set(title=title, xlabel="β", ylabel=label, ylim=(-3, 103) if quantity == "fpr95" else None)
            axes.legend()
        dots = ", dots are Monte Carlo estimates" if any(point.fpr95_mc is not None for point in points) else ""
        drawing.supxlabel(f"Lines are exact{dots}. a = {model.a:.3g}, η = {model.eta:.3g}.", fontsize=9, color=GREY)


def _draw_curve(axes: Axes, points: Sequence[Point], quantity: str, curve: tuple[str, ...]) -> None:
    classifier, score, kind, label, colour, line = curve
    own = [point for point in points if (point.classifier, point.score, point.ood_set) == (classifier, score, kind)]
    exact = [(point.beta, getattr(point, quantity)) for point in own if quantity not in point.sampled]
    drawn = [(point.beta, getattr(point, f"{quantity}_mc")) for point in own]
    for pairs, form in ((exact, line), (drawn, "o")):
        if known := [(beta, 100 * value) for beta, value in pairs if value is not None]:
            axes.plot(*zip(*known, strict=True), form, color=colour, label=label)
            label = ""


def illustration_model() -> GaussianModel:
    """Two environments whose noise differs, so that they are seen apart along t."""
    return GaussianModel(mu_inv=[1], sigma_inv=0.3, mu_env=[[0.3, 0.1], [2.7, -0.2]], sigma_env=[0.5, 1.5])


def plot_failure(path: Path, model: GaussianModel, seed: int = 0) -> None:
    """The paper's Figure 4: Theorem 1's OOD inputs under the short-cut classifier and under the invariant one."""
    beta = find_shortcut(model).beta
    model, shortcut = along_shortcut(model.changed(mu_inv=[np.linalg.norm(model.mu_inv)]), beta)
    inputs, classifiers = sample(model, 300, seed=seed), invariant_classifiers(model, shortcut)
    t, z = inputs.z_env[:, 0], inputs.z_inv[:, 0]
    t_out = np.array([confident_projection(model, shortcut, c) for c in _CONFIDENCES])
    grid_t, grid_z = np.meshgrid(*(1.1 * np.abs(v).max() * np.linspace(-1, 1, 200) for v in (np.r_[t, t_out], z)))
    shades = LinearSegmentedColormap.from_list("classes", [SKY, "white", ORANGE])
    titles = {
        "shortcut": "(a) The short-cut classifier is confident",
        "invariant": "(b) The invariant classifier is not",
    }

    with figure(path, 11, 4.6) as drawing:
        panels = drawing.subplots(1, 2, sharey=True)
        for axes, (name, title) in zip(panels, titles.items(), strict=True):
            classifier = classifiers[name]
            logit = classifier.w_inv[0] * grid_z + classifier.w_env[0] * grid_t + classifier.bias
            field = axes.pcolormesh(
                grid_t, grid_z, expit(logit), cmap=shades, vmin=0, vmax=1, alpha=0.3, rasterized=True
            )
            axes.contour(grid_t, grid_z, logit, [0], colors=BLACK, linestyles="--", linewidths=1.2)
            for env in np.unique(inputs.env):
                own = inputs.env == env
                colours = np.where(inputs.y[own] > 0, ORANGE, BLUE)
                axes.scatter(t[own], z[own], 16, colours, marker="oD"[env % 2], linewidths=0.3, edgecolors="white")
            axes.scatter(t_out, 0 * t_out, 80, VERMILION, marker="^", edgecolors="white", zorder=3)
            for index, at in enumerate(t_out):
                output = expit(classifier.w_env[0] * at + classifier.bias)
                side, across = ("left", -4) if index % 2 else ("right", 4)
                offset = (across, 8 if at > 0 else -16)
                axes.annotate(f"{output:.3g}", (at, 0), offset, textcoords="offset points", ha=side, weight="bold")
            axes.set(title=title, xlabel="environmental feature t = p · z_e")
            axes.grid(False)
        panels[0].set_ylabel("invariant feature, along μ_inv")
        drawing.colorbar(field, ax=panels, label="output for y = +1")
        drawing.legend(handles=_failure_legend(model.n_envs), loc="outside lower center", ncols=6)


def _failure_legend(envs: int) -> list[Line2D]:
    names = ["environment 0", "environment 1"] if envs <= 2 else ["even environments", "odd environments"]
    marks = [
        ("y = +1", ORANGE, "s"),
        ("y = −1", BLUE, "s"),
        *((name, GREY, marker) for name, marker in zip(names[:envs], "oD", strict=False)),
        ("spurious OOD, with its output", VERMILION, "^"),
    ]
    handles = [Line2D([], [], linestyle="", color=colour, marker=marker, label=name) for name, colour, marker in marks]
    return [*handles, Line2D([], [], linestyle="--", linewidth=1.2, color=BLACK, label="decision boundary")]
