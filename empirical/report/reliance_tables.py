"""A network's reliance as tables with a row per class and a column per environment."""

from collections.abc import Callable, Sequence
from typing import Any

from empirical.analysis.accuracy import GroupAccuracy
from empirical.analysis.reliance import ALPHA, Reliance, Shift
from empirical.report.content import MISSING, Number, ReportTable
from theory.support.errors import listing

Cells = dict[tuple[str, str], Number]  # by class and environment

MOST_CELLS = 400  # of a table with a column for each environment; a larger one becomes a list
_SHIFTS = (
    "A shift is measured from the mean over environments, and the images of one source count as one. "
    f"All intervals hold together at {1 - ALPHA:.0%}, and * marks one that excludes zero. "
)
NOTES = {
    True: _SHIFTS + "The same images were shown in every environment, so the environment is the cause.",
    False: _SHIFTS + "Each environment has its own images, so whatever else differs between them counts too.",
}


def reliance_tables(reliance: Reliance) -> list[ReportTable]:
    accuracy = "Accuracy by class and environment, % [95% interval] (images)"
    tiny = "Groups too small to count, accuracy in % [95% interval] (images)"
    predicted = "Share predicted as each class, all true classes weighing the same, %: share, shift [interval]"
    spurious = "Share of spurious OOD predicted as each class, %: share, shift [interval]"
    tables = [
        _grid("accuracy", accuracy, reliance, _cells([each for each in reliance.groups if not each.tiny], _accuracy)),
        _list("tiny-groups", tiny, _cells([each for each in reliance.groups if each.tiny], _accuracy)),
        _grid("prediction-shifts", predicted, reliance, _cells(reliance.predictions, _share)),
        _grid("logit-shifts", "Shift in each class's logit [interval]", reliance, _cells(reliance.logits, _logit)),
        _grid("spurious-shifts", spurious, reliance, _cells(reliance.spurious, _share)),
    ]
    for number, each in enumerate(reliance.attributes, start=1):
        title = f"By {each.subject}, with {listing(each.held_fixed)} held fixed. {predicted}"
        tables.append(_grid(f"attribute-{number}-shifts", title, each, _cells(each.predictions, _share)))
    return [table for table in tables if table.rows]


def _cells(entries: Sequence[GroupAccuracy | Shift], show: Callable[[Any], Number]) -> Cells:
    return {(entry.label, entry.env): show(entry) for entry in entries}


def _grid(name: str, title: str, reliance: Reliance, cells: Cells) -> ReportTable:
    if not cells or len(reliance.classes) * len(reliance.envs) > MOST_CELLS:
        return _list(name, title, cells)
    rows: list[list[str | Number]] = [
        [label, *(cells.get((label, env), MISSING) for env in reliance.envs)] for label in reliance.classes
    ]
    return ReportTable(name, title, ["class", *reliance.envs], rows)


def _list(name: str, title: str, cells: Cells) -> ReportTable:
    """The most striking first."""
    rows = [(label, env, number) for (label, env), number in sorted(cells.items(), key=lambda cell: -cell[1].shade)]
    return ReportTable(name, title, ["class", "environment", "value"], rows)


def _accuracy(group: GroupAccuracy) -> Number:
    if group.accuracy is None or group.accuracy_ci is None:
        return Number("no images", {"images": 0})
    low, high = group.accuracy_ci
    text = f"{100 * group.accuracy:.1f} [{100 * low:.1f}, {100 * high:.1f}] ({group.count})"
    return Number(
        text, {"accuracy": group.accuracy, "low": low, "high": high, "images": group.count}, 1 - group.accuracy
    )


def _share(shift: Shift) -> Number:
    number = _shift(shift, 100, 1)
    text = number.text if shift.level is None else f"{100 * shift.level:.1f}, {number}"
    return Number(text, {"share": shift.level, **number.parts}, 2 * abs(shift.shift) if shift.clear else 0)


def _logit(shift: Shift) -> Number:
    return _shift(shift, 1, 2)


def _shift(shift: Shift, scale: int, digits: int) -> Number:
    parts = dict(zip(("shift", "low", "high"), (shift.shift, *shift.ci), strict=True))
    value, low, high = (f"{scale * part:+z.{digits}f}" for part in parts.values())
    return Number(f"{value} [{low}, {high}]{'*' if shift.clear else ''}", {**parts})
