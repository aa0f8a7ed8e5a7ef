"""The section on what the networks rely on."""

from collections import Counter

import numpy as np
from matplotlib.figure import Figure

from empirical.analysis.reliance import Reliance, reliance
from empirical.analysis.results import ACCURACIES
from empirical.analysis.studies import Study
from empirical.report.content import Plot, ReportTable, Section, plain
from empirical.report.drawing import WIDTH
from empirical.report.reliance_tables import NOTES, reliance_tables
from empirical.report.tables import spreads
from theory.support.style import BLACK, BLUE, GREY, VERMILION, short

MOST_ROWS = 24


def reliance_section(study: Study, found: Reliance) -> Section:
    """`found` is the reliance of the first run of the study's focus."""
    overview: list[str | ReportTable] = []
    if len(study.runs) > 1:
        overview = [_overview(study), f"The rest is for {study.first_run}."]
    shifts: list[str | Plot] = [_shift_plot(found), NOTES[found.paired]] if found.predictions else []
    return Section("Reliance on the environment", [*overview, *shifts, *reliance_tables(found)])


def _overview(study: Study) -> ReportTable:
    flagged = Counter(row.condition for row in study.networks.itertuples() if reliance(row.run).relies)
    rows = [
        [row.objective, plain(row.r), plain(row.seeds), *spreads(row, ACCURACIES), plain(flagged[row.condition])]
        for row in study.accuracies.itertuples()
    ]
    columns = ["objective", "r", "seeds", "accuracy", "worst group", "follow rate", "seeds that rely"]
    note = "The follow rate is how often spurious OOD is predicted as the class that its environment favours."
    return ReportTable("reliance", "Accuracy and reliance, %", columns, rows, note)


def _shift_plot(found: Reliance) -> Plot:
    largest = sorted(found.predictions, key=lambda shift: -abs(shift.shift))[:MOST_ROWS]
    keys = [(shift.label, shift.env) for shift in largest]
    keys.sort(key=lambda key: (found.classes.index(key[0]), found.envs.index(key[1])))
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
    if len(found.predictions) > MOST_ROWS:
        caption += f" Only the {MOST_ROWS} largest shifts are drawn."
    return Plot("reliance", caption, (WIDTH, 1.1 + 0.23 * len(keys)), draw)
