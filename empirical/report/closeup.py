"""One run seen closely: its score histograms, feature embedding and ROC curves."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.sparse.linalg import svds

from empirical.analysis.results import where
from empirical.analysis.studies import TYPE_NAMES, Study
from empirical.report.content import Plot, Section
from empirical.report.drawing import WIDTH, grid, grid_size, legend, look
from empirical.report.results_plots import MOST_LINES, set_title, shown_sets
from empirical.store.schema import SetOutputs
from theory.metrics import TPR, roc_curve, threshold
from theory.support.style import BLACK, COLOURS, GREY, MARKERS, short

BINS = 48
MOST_POINTS = 500  # of each kind in an embedding
MOST_IN_LEGEND = 6  # classes, and environments
DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))


def closeup(study: Study) -> Section:
    run = _Closeup(study)
    plots = [run.histograms(), run.roc()] if run.pairs else []
    plots += [run.embedding()] if min(run.test.features.shape) > 2 else []
    which = [f"For {study.first_run}."] if len(study.runs) > 1 else []
    return Section("Scores and features", [*which, *plots] if plots else [])


class _Closeup:
    def __init__(self, study: Study) -> None:
        self.study, self.run = study, study.focus.runs[0]
        rows = where(study.focus.results, seed=self.run.settings.seed, detector=study.focus.detectors[:MOST_LINES])
        shown = {
            (row.detector, name): row
            for name in shown_sets(study)
            for row in where(rows, ood_set=name).itertuples()
            if row.run is self.run
        }
        self.test = self.run.test.outputs
        self.ood = {name: row.comparison.ood.outputs for (_, name), row in shown.items()}
        self.pairs = {key: (row.comparison.id_scores, row.comparison.ood_scores) for key, row in shown.items()}
        self.fair = {key: row.fair_comparison for key, row in shown.items()}
        self.detectors = list(dict.fromkeys(detector for detector, _ in self.pairs))

    def histograms(self) -> Plot:
        def draw(figure: Figure) -> None:
            handles: dict[str, Any] = {}
            for axes, detector in zip(grid(figure, len(self.detectors), 3), self.detectors, strict=True):
                handles |= self._histogram(axes, detector)
            legend(figure, list(handles.values()), list(handles))

        caption = "Each detector's scores; what lies right of the threshold is accepted. The axis is compressed far "
        caption += "from the ID scores, and each histogram is scaled to its own peak."
        if self.study.matched_sets:
            caption += " Resolutions are not matched here."
        return Plot("histograms", caption, grid_size(len(self.detectors), 2.3, 3), draw)

    def _histogram(self, axes: Axes, detector: str) -> dict[str, Any]:
        pairs = {name: pair for (by, name), pair in self.pairs.items() if by == detector}
        inside = next(iter(pairs.values()))[0]
        low, middle, high = np.quantile(
            inside[np.isfinite(inside)] if np.isfinite(inside).any() else [0], [0.05, 0.5, 0.95]
        )
        scale = high - low or 1.0

        def squeezed(scores: Any) -> np.ndarray:
            return np.arcsinh((np.nan_to_num(scores, posinf=high, neginf=low - 10 * scale) - middle) / scale)

        ends = [np.quantile(squeezed(each), [0.005, 0.995]) for each in (inside, *(pair[1] for pair in pairs.values()))]
        edges = np.linspace(np.min(ends) - 0.05, np.max(ends) + 0.05, BINS + 1)

        def stairs(scores: np.ndarray, weight: np.ndarray, kind: str, **style: Any) -> Any:
            heights = np.histogram(squeezed(scores).clip(edges[0], edges[-1]), edges, weights=weight)[0]
            return axes.stairs(heights / heights.max(), edges, color=COLOURS[kind], **style)

        handles = {"ID test": stairs(inside, self.test.weight, "id", fill=True, alpha=0.35)}
        for name, (_, outside) in pairs.items():
            kind = self.study.ood_sets[name]
            dashes = DASHES[[each for each in self.ood if self.study.ood_sets[each] == kind].index(name)]
            label = f"{short(name, 19)} ({TYPE_NAMES[kind]})"
            handles[label] = stairs(outside, self.ood[name].weight, kind, linestyle=dashes, linewidth=1.4)
        handles["threshold"] = axes.axvline(
            float(squeezed(threshold(inside, self.test.weight))), color=BLACK, linewidth=1
        )
        places = np.linspace(edges[0], edges[-1], 9)[1::2]
        ticks = middle + scale * np.sinh(places)
        digits = 2 + max(0, int(np.log10(np.abs(ticks[1:] / np.maximum(np.diff(ticks), 1e-300)).max() + 1e-9)))
        ticks = np.array([float(f"{tick:.{min(digits, 8)}g}") for tick in ticks])
        axes.set_xticks(squeezed(ticks), [f"{tick:.8g}" if abs(tick) < 1e5 else f"{tick:.2g}" for tick in ticks])
        axes.set(title=short(detector), yticks=[], xlim=(edges[0], edges[-1]))
        axes.grid(visible=False)
        axes.spines["left"].set_visible(False)
        return handles

    def roc(self) -> Plot:
        def draw(figure: Figure) -> None:
            handles = {}
            panels = dict(zip(self.ood, figure.subplots(1, len(self.ood), squeeze=False, sharey=True)[0], strict=True))
            for (detector, name), fair in self.fair.items():
                fpr, tpr = roc_curve(fair.id_scores, fair.ood_scores, *(side.outputs.weight for side in fair.sides))
                style = look(self.study.detectors.index(detector))
                (handles[detector],) = panels[name].plot(100 * fpr, 100 * tpr, **style, markevery=0.35, linewidth=1.4)
            for name, axes in panels.items():
                axes.axhline(100 * TPR, color=GREY, linewidth=0.8, linestyle="--", zorder=1)
                axes.set_title(set_title(self.study, name, 22), fontsize=10)
                axes.set(xlabel="OOD accepted, %", ylabel="ID accepted, %")
                axes.label_outer()
            legend(figure, list(handles.values()), list(handles))

        caption = "ROC curves. FPR95 is where a curve crosses the dashed line."
        return Plot("roc", caption, (min(WIDTH, 2 + 3.2 * len(self.ood)), 3.6), draw)

    def embedding(self) -> Plot:
        data = self.run.data
        kept, inside = _sample(self.test, MOST_POINTS)
        y, env = self.test.y[kept], self.test.env[kept]
        beside = {"ID test images": inside[:0]}
        for kind in ("spurious", "nonspurious"):
            sets = [outputs for name, outputs in self.ood.items() if self.study.ood_sets[name] == kind]
            if sets := [each for each in sets if each.features.shape[1] == inside.shape[1]]:  # older ones may have none
                features = np.vstack([_sample(each, MOST_POINTS // len(sets))[1] for each in sets])
                beside[f"with {TYPE_NAMES[kind]} OOD"] = features
        keys = [(f"class {name}", _class_colour(i), "o") for i, name in enumerate(data.classes[:MOST_IN_LEGEND])]
        keys += [(name, GREY, MARKERS[g]) for g, name in enumerate(data.envs[:MOST_IN_LEGEND])]
        if len(beside) > 1:
            keys.append(("OOD", BLACK, "x"))

        def draw(figure: Figure) -> None:
            for axes, (title, outside) in zip(grid(figure, len(beside)), beside.items(), strict=True):
                across, up = _principal(np.vstack([inside, outside])).T
                for g in np.unique(env):
                    rows = np.flatnonzero(env == g)
                    colours, marker = list(map(_class_colour, y[rows])), MARKERS[g % len(MARKERS)]
                    axes.scatter(across[rows], up[rows], 14, colours, marker=marker, alpha=0.6, linewidths=0)
                axes.scatter(across[len(y) :], up[len(y) :], 10, BLACK, marker="x", alpha=0.5, linewidths=0.7)
                axes.set(title=title, xticks=[], yticks=[])
            handles = [Line2D([], [], color=colour, marker=marker, linestyle="") for _, colour, marker in keys]
            legend(figure, handles, [label for label, *_ in keys])

        caption = "Penultimate features of a sample of images, scaled to unit length, on each panel's first two "
        caption += "principal components. Colour is the class and shape the environment."
        return Plot("embedding", caption, grid_size(len(beside), 3.3), draw)


def _class_colour(label: int) -> str:
    return look(label)["color"] if label < MOST_IN_LEGEND else GREY


def _sample(outputs: SetOutputs, most: int) -> tuple[np.ndarray, np.ndarray]:
    rows = np.random.default_rng(0).permutation(len(outputs.sampled))[:most]
    features = outputs.features[rows].astype(np.float64)
    return outputs.sampled[rows], features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-300)


def _principal(features: np.ndarray) -> np.ndarray:
    centred = features - features.mean(axis=0)
    if not centred.any():
        return centred[:, :2]
    left, values, _ = svds(centred, k=2, rng=0)
    return (left * values)[:, ::-1]
