"""A network's reliance as tables with a row per class and a column per environment."""

from collections.abc import Callable, Sequence
from typing import Any

from empirical.analysis.reliance import ALPHA, GroupAccuracy, Reliance, Shift
from empirical.report.content import MISSING, Number, ReportTable

_SHIFTS = (
    f"A shift is measured from the mean over environments. All intervals hold together at {1 - ALPHA:.0%}, "
    "and * marks one that excludes zero. "
)
NOTES = {
    True: _SHIFTS + "The same images were shown in every environment, so the environment is the cause.",
    False: _SHIFTS + "Each environment has its own images, so whatever else differs between them counts too.",
}


def reliance_tables(reliance: Reliance) -> list[ReportTable]:
    classes = list(dict.fromkeys(group.label for group in reliance.groups))
    envs = list(dict.fromkeys(group.env for group in reliance.groups))

    def grid(
        name: str, title: str, entries: Sequence[GroupAccuracy | Shift], show: Callable[[Any], Number]
    ) -> list[ReportTable]:
        cells = {(entry.label, entry.env): show(entry) for entry in entries}
        rows: list[list[str | Number]] = [
            [label, *(cells.get((label, env), MISSING) for env in envs)] for label in classes
        ]
        return [ReportTable(name, title, ["class", *envs], rows)] if entries else []

    predicted = "Share predicted as each class, all true classes weighing the same, %: share, shift [interval]"
    spurious = "Share of spurious OOD predicted as each class, %: share, shift [interval]"
    return [
        *grid("accuracy", "Accuracy by class and environment, % [95% interval] (images)", reliance.groups, _accuracy),
        *grid("prediction-shifts", predicted, reliance.predictions, _share),
        *grid("logit-shifts", "Shift in each class's logit [interval]", reliance.logits, _logit),
        *grid("spurious-shifts", spurious, reliance.spurious, _share),
    ]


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
