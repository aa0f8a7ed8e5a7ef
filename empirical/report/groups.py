"""Results by class and environment: what the network relies on, and whom a detector's threshold falls on."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from empirical.analysis.reliance import Reliance, reliance
from empirical.analysis.studies import Cell, Rates, Spread, Study, seed_of
from empirical.data.groups import group_sums
from empirical.report.content import MISSING, Number, Plot, Section, Table, percent_spread, plain
from empirical.report.drawing import WIDTH, short
from empirical.report.reliance import NOTES, reliance_tables
from theory.metrics import threshold
from theory.support.style import BLACK, BLUE, GREY, VERMILION

MOST_ROWS = 24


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
            f"For {cell.label}, with each detector's threshold keeping 95% of ID test images. A detector that treated "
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
    largest = sorted(found.predictions, key=lambda shift: -abs(shift.shift))[:MOST_ROWS]
    drawn = {(shift.label, shift.env) for shift in largest}
    keys = [(group.label, group.env) for group in found.groups if (group.label, group.env) in drawn]
    rows = {key: place for place, key in enumerate(keys)}

    def draw(figure: Figure) -> None:
        panels = figure.subplots(1, 2, sharey=True)
        for axes, shifts, scale in zip(panels, (found.predictions, found.logits), (100, 1), strict=True):
            axes.axvline(0, color=BLACK, linewidth=0.8)
            for shift in shifts:
                if (row := rows.get((shift.label, shift.env))) is not None:
                    colour = (VERMILION if shift.shift > 0 else BLUE) if shift.clear else GREY
                    axes.plot(np.multiply(shift.ci, scale), [row, row], color=colour)
                    axes.plot(scale * shift.shift, row, "o", color=colour, markerfacecolor=None if shift.clear else "w")
            axes.set_yticks(range(len(keys)), [f"class {short(label)} in {short(env)}" for label, env in keys])
            axes.grid(axis="y", visible=False)
            for row in range(1, len(keys)):
                if keys[row][0] != keys[row - 1][0]:
                    axes.axhline(row - 0.5, color=GREY, linewidth=0.4)
        panels[0].set(title="Share of images predicted as the class", xlabel="shift, points")
        panels[1].set(title="The class's logit", xlabel="shift", ylim=(len(keys) - 0.5, -0.5))

    caption = (
        "How each environment moves each class, the true classes being held fixed. A hollow marker is not clear of 0."
    )
    caption += f" Only the {MOST_ROWS} largest shifts are drawn." * (len(found.predictions) > MOST_ROWS)
    return Plot("reliance", caption, (WIDTH, 1.1 + 0.23 * len(keys)), draw)


def _of(cell: Cell, detector: str) -> list[Rates]:
    return [rates for (name, _), rates in cell.rates.items() if name == detector]


def _decisions(rates: Rates, on_ood: bool) -> Iterator[tuple[np.ndarray, ...]]:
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
