"""Results by class and environment: what the network relies on, and whom a detector's threshold falls on."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from empirical.report.content import MISSING, Number, Plot, Section, Table, percent_spread, plain
from empirical.report.drawing import WIDTH, legend, look, short
from empirical.report.reliance import Reliance, Shift, group_sums, reliance
from empirical.report.reliance_tables import NOTES, reliance_tables
from empirical.report.tables import Cell, Rates, Spread, Study, grouped, seed_of
from theory.metrics import threshold
from theory.style import BLACK

MOST_CLASSES = 12
MOST_ENVS = 8


def reliance_section(study: Study, found: Reliance) -> Section:
    """`found` is the reliance of the first run of the study's focus."""
    overview: list[str | Table] = []
    if len(study.runs) > 1:
        overview = [_overview(study), f"The rest is for {study.focus.label}, seed {seed_of(study.focus.runs[0])}."]
    shifts: list[str | Plot] = [_shift_plot(found), NOTES[found.paired]] if found.predictions else []
    return Section("Reliance on the environment", [*overview, *shifts, *reliance_tables(found)])


def rejections(study: Study) -> Section:
    cell = study.focus
    if not cell.rates:
        return Section("", [])
    rejected = {
        name: dict(_rejected(max(_of(cell, name), key=lambda rates: len(rates.runs)))) for name in cell.detectors
    }
    accepted: dict[str, dict[tuple[str, str], Spread]] = {name: {} for name in cell.detectors}
    for ood_set in study.ood_sets:
        for name in (name for name in cell.detectors if (name, ood_set) in cell.rates):
            accepted[name] |= {(ood_set, env): rate for env, rate in _accepted(cell.rates[name, ood_set])}
    return Section(
        "Who is rejected, and what gets through",
        [
            f"At {cell.label}, with each detector's threshold keeping 95% of ID test images. A detector that treated "
            "all groups alike would reject 5% of each.",
            _by_detector("rejected", "ID images rejected, %", ["class", "environment"], rejected, 0.3),
            _by_detector("accepted", "OOD images accepted, %", ["OOD set", "environment"], accepted, 1.0),
        ],
    )


def _overview(study: Study) -> Table:
    def row(cell: Cell) -> list[str | Number]:
        flagged = sum(bool(reliance(run).relies) for run in cell.runs)
        spreads = map(percent_spread, (cell.accuracy, cell.worst_group_accuracy, cell.follow_rate))
        return [cell.objective, plain(cell.r), plain(len(cell.runs)), *spreads, plain(flagged)]

    columns = ["objective", "r", "seeds", "accuracy", "worst group", "follow rate", "seeds that rely"]
    note = "The follow rate is how often spurious OOD is predicted as the class that its environment favours."
    return Table("reliance", "Accuracy and reliance, %", columns, [row(cell) for cell in study.cells], note)


def _shift_plot(found: Reliance) -> Plot:
    classes = _most_shifted(grouped(found.predictions, lambda shift: shift.label), MOST_CLASSES)
    envs = _most_shifted(grouped(found.predictions, lambda shift: shift.env), MOST_ENVS)

    def draw(figure: Figure) -> None:
        handles, panels = {}, figure.subplots(1, 2, sharey=True)
        for axes, shifts, scale in zip(panels, (found.predictions, found.logits), (100, 1), strict=True):
            axes.axvline(0, color=BLACK, linewidth=0.8)
            for shift in (shift for shift in shifts if shift.label in classes and shift.env in envs):
                place = envs.index(shift.env)
                row = classes.index(shift.label) + 0.7 * ((place + 0.5) / len(envs) - 0.5)
                axes.plot(np.multiply(shift.ci, scale), [row, row], color=look(place)["color"])
                (handles[shift.env],) = axes.plot(scale * shift.shift, row, **look(place), linestyle="", markersize=6)
            axes.set_yticks(range(len(classes)), [short(label) for label in classes])
            axes.set_yticks(np.arange(len(classes) - 1) + 0.5, minor=True)
            axes.tick_params(axis="y", which="both", length=0)
            axes.grid(axis="y", visible=False)
            axes.grid(axis="y", which="minor")
        panels[0].set(title="Predictions of each class", xlabel="shift in share, points", ylabel="class")
        panels[1].set(title="Logit of each class", xlabel="shift in logit", ylim=(len(classes) - 0.5, -0.5))
        legend(figure, list(handles.values()), list(handles))

    caption = "How each environment moves each class, the true classes being held fixed."
    if len(classes) * len(envs) < len(found.predictions):
        caption += " Only the most shifted are drawn; the tables have all."
    return Plot("reliance", caption, (WIDTH, 1.6 + len(classes) * max(0.3, 0.14 * len(envs))), draw)


def _most_shifted(shifts: dict[str, list[Shift]], most: int) -> list[str]:
    kept = sorted(shifts, key=lambda name: -max(abs(shift.shift) for shift in shifts[name]))[:most]
    return [name for name in shifts if name in kept]


def _of(cell: Cell, detector: str) -> list[Rates]:
    return [rates for (name, _), rates in cell.rates.items() if name == detector]


def _decisions(rates: Rates, on_ood: bool) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """Per seed: whether each ID or OOD image is accepted, with its class, environment and weight."""
    for seed, run in rates.runs.items():
        result, test = rates.results[seed], run.evaluation["test"]
        least = threshold(run.scores(result["detector"], test), run.outputs(test).weight)
        images = run.evaluation["ood"][result["ood_set"]]["set"] if on_ood else test
        outputs = run.outputs(images)
        yield run.scores(result["detector"], images).astype(np.float64) >= least, outputs.y, outputs.env, outputs.weight


def _rejected(rates: Rates) -> Iterator[tuple[tuple[str, str], Spread]]:
    data = next(iter(rates.runs.values())).record["data"]
    shape = len(data["classes"]), len(data["envs"])
    sums = np.array([group_sums(np.c_[w, w * ~kept], y, env, shape) for kept, y, env, w in _decisions(rates, False)])
    for y, g in np.argwhere(sums[0, ..., 0] > 0):
        yield (data["classes"][y], data["envs"][g]), Spread.of((sums[:, y, g, 1] / sums[:, y, g, 0]).tolist())


def _accepted(rates: Rates) -> Iterator[tuple[str, Spread]]:
    names, decisions = next(iter(rates.runs.values())).record["data"]["envs"], list(_decisions(rates, True))
    _, _, env, weight = decisions[0]
    for g in np.unique(env[weight > 0]):
        shares = (float(np.average(kept, weights=weight * (env == g))) for kept, *_ in decisions)
        yield names[g] if g >= 0 else "none known", Spread.of(shares)


def _by_detector(
    name: str, title: str, head: list[str], rates: dict[str, dict[tuple[str, str], Spread]], darkest: float
) -> Table:
    def number(spread: Spread | None) -> Number:
        return percent_spread(spread, shade=spread.mean / darkest) if spread else MISSING

    keys = dict.fromkeys(key for column in rates.values() for key in column)
    return Table(
        name, title, [*head, *rates], [[*key, *(number(each.get(key)) for each in rates.values())] for key in keys]
    )
