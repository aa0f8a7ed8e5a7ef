"""The questions that a researcher asks first, answered from one study's runs and no more firmly than they allow."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from empirical.analysis.difference import Difference, Measured
from empirical.analysis.reliance import Reliance
from empirical.analysis.studies import AUDIT, TYPE_NAMES, Cell, Study, seed_of
from empirical.report.content import count
from empirical.store.run import Run
from theory.support.errors import listing

UNSURE = "Cannot tell"
ONE_SEED = "With one seed, the interval covers the test images but not the luck of training."


@dataclass(frozen=True)
class Answer:
    question: str
    headline: str
    detail: str
    caveats: list[str] = field(default_factory=list)

    @property
    def sure(self) -> bool:
        return self.headline != UNSURE


def answers(study: Study, reliance: Reliance) -> list[Answer]:
    """`reliance` is that of the first run of the study's focus."""
    if not study.ood_sets:
        return [_relies(study, reliance)]
    ood = [_how_much_worse(study), _grows_with_r(study), _which_detector(study)]
    return (
        [_relies(study, reliance), ood[0], ood[2]]
        if study.runs[0].record["audit"]
        else [*ood, _relies(study, reliance)]
    )


def reference_detector(cell: Cell) -> str:
    """Energy, as in the paper's headline tables, if it was run."""
    return "energy" if "energy" in cell.detectors else next(iter(cell.detectors), "")


def _how_much_worse(study: Study) -> Answer:
    question, cell = "How much worse is spurious OOD than ordinary OOD?", study.focus
    detector = reference_detector(cell)
    spurious, ordinary = (_sets(study, cell, detector, kind) for kind in ("spurious", "nonspurious"))
    if not (spurious and ordinary):
        kind = "nonspurious" if spurious else "spurious"
        return Answer(question, UNSURE, f"No {TYPE_NAMES[kind]} OOD set was scored. Name one with --{kind}-ood.")
    first, second = _measured(cell, detector, spurious), _measured(cell, detector, ordinary)
    if not (gap := (first - second).differences().get("fpr95")):
        return Answer(question, UNSURE, "No run was scored on all the OOD sets.")
    headline = f"{_size(gap)} {'worse' if gap.mean > 0 else 'better'}" if gap.clear else UNSURE
    detail = (
        f"At a threshold that keeps 95% of ID images, {detector} accepts {first.fpr95:.1%} of spurious OOD and "
        f"{second.fpr95:.1%} of non-spurious OOD ({_of(cell, gap)}). The gap is {_points(gap)}."
    )
    others = [name for name in cell.detectors if _sets(study, cell, name, "spurious") == spurious]
    others = [name for name in others if _sets(study, cell, name, "nonspurious") == ordinary]
    if len(others) > 1:
        gaps = [100 * (_mean(cell, name, spurious) - _mean(cell, name, ordinary)) for name in others]
        detail += f" Over {len(others)} detectors it runs from {min(gaps):+z.0f} to {max(gaps):+z.0f}."
    return Answer(question, headline, detail, _caveats([cell], detector, spurious + ordinary, gap))


def _grows_with_r(study: Study) -> Answer:
    question = "Does it get harder as the correlation r grows?"
    detector = reference_detector(study.focus)
    sets = _sets(study, study.focus, detector, "spurious")
    cells = [cell for cell in study.cells_of(study.focus.objective) if _sets(study, cell, detector, "spurious") == sets]
    if not sets:
        return Answer(question, UNSURE, "No spurious OOD set was scored.")
    if len(cells) < 2:
        return Answer(question, UNSURE, "That needs runs at several values of r, with a few seeds each.")
    ends = first, last = cells[0], cells[-1]
    low, high = (_measured(cell, detector, sets) for cell in ends)
    if not (change := high.change_from(low).get("fpr95")):
        return Answer(question, UNSURE, "No run was scored on all the spurious sets.")
    headline = f"{'Yes, by' if change.mean > 0 else 'No, easier by'} {_size(change)}"
    detail = (
        f"With {detector}, FPR95 on spurious OOD goes from {low.fpr95:.1%} at r = {first.r:g} to {high.fpr95:.1%} at "
        f"r = {last.r:g}, a change of {_points(change)}."
    )
    if len(cells) > 2:
        steps = np.diff([_mean(cell, detector, sets) for cell in cells])
        at = int(np.abs(steps).argmax())
        detail += f" The largest step, {100 * steps[at]:+z.0f}, is from {cells[at].r:g} to {cells[at + 1].r:g}."
    if ordinary := [name for name in _sets(study, last, detector, "nonspurious") if (detector, name) in first.rates]:
        widening = (high - _measured(last, detector, ordinary)).change_from(low - _measured(first, detector, ordinary))
        detail += f" The gap to non-spurious OOD changes by {_points(widening['fpr95'])}." if widening else ""
    caveats = _caveats(ends, detector, sets, change) + _what_else_changes(first.runs[0], last.runs[0])
    return Answer(question, headline if change.clear and change.seeds > 1 else UNSURE, detail, caveats)


def _what_else_changes(first: Run, last: Run) -> list[str]:
    sizes = [int(np.sum(run.record["data"]["train_counts"] or 0)) for run in (first, last)]
    notes = {
        "The ID test set changes with r too.": first.evaluation["test"] != last.evaluation["test"],
        f"The training set changes size too, from {sizes[0]:,} to {sizes[1]:,} images.": max(sizes) > 1.1 * min(sizes),
    }
    return [note for note, applies in notes.items() if applies]


def _which_detector(study: Study) -> Answer:
    question, cell = "Which detector should I use?", study.focus
    kind = "spurious" if _sets(study, cell, reference_detector(cell), "spurious") else "nonspurious"
    sets = _sets(study, cell, reference_detector(cell), kind)
    ranked = _ranked(cell, sets)
    if len(ranked) < 2:
        return Answer(question, UNSURE, "No two detectors were scored on the same sets.")
    best, *rest = ranked
    leader = _measured(cell, best, sets)
    # The truly best detector is ruled out only if it loses one of its comparisons with the others.
    gaps = {name: (_measured(cell, name, sets) - leader).differences(len(rest)) for name in rest}
    behind = {name: found["fpr95"] for name, found in gaps.items() if found}
    if not behind:
        return Answer(question, UNSURE, "No two detectors were scored on the same runs.")
    tied = [name for name, gap in behind.items() if gap.ci[0] <= 0]
    runner_up, gap = next(iter(behind.items()))
    headline = " or ".join([best, *tied]) if len(tied) < 3 else f"{best}, or one of {len(tied)} others"
    detail = (
        f"{best} accepts the least {TYPE_NAMES[kind]} OOD, {leader.fpr95:.1%} ({_of(cell, gap)}). "
        f"Next is {runner_up}, with {_points(gap)}, allowing for the number of detectors."
    )
    if tied:
        detail += f" The lead over {listing(tied)} is not clear."
    if kind == "spurious" and (ordinary := _sets(study, cell, best, "nonspurious")):
        rivals = [name for name in _ranked(cell, ordinary) if name in (best, *tied)]
        rates = (f"{name} accepts {_mean(cell, name, ordinary):.1%}" for name in rivals)
        detail += f" Of non-spurious OOD, {listing(rates, 4)}."
    leaders = {other.r: _ranked(other, sets)[:1] for other in study.cells_of(cell.objective)}
    if elsewhere := [f"{first[0]} at r = {r:g}" for r, first in leaders.items() if first and first != [best]]:
        detail += f" Elsewhere the lowest is {listing(elsewhere, 3)}."
    caveats = _caveats([cell], best, _sets(study, cell, best, None), gap)
    return Answer(question, headline if len(tied) < len(behind) else UNSURE, detail, caveats)


def _relies(study: Study, reliance: Reliance) -> Answer:
    headline = {True: "Yes", False: "No evidence", None: UNSURE}[reliance.relies]
    which = f" ({study.focus.label}, seed {seed_of(study.focus.runs[0])})" if len(study.runs) > 1 else ""
    return Answer("Does the network rely on the environment?", headline, reliance.verdict + which)


def _sets(study: Study, cell: Cell, detector: str, kind: str | None) -> list[str]:
    return [name for name, its in study.ood_sets.items() if kind in (its, None) and (detector, name) in cell.rates]


def _measured(cell: Cell, detector: str, sets: list[str]) -> Measured:
    return Measured.mean([Measured.of(cell.rates[detector, name]) for name in sets])


def _mean(cell: Cell, detector: str, sets: list[str], metric: str = "fpr95") -> float:
    return float(np.mean([cell.rates[detector, name].spread(metric).mean for name in sets]))


def _ranked(cell: Cell, sets: list[str]) -> list[str]:
    complete = [name for name in cell.detectors if sets and all((name, on) in cell.rates for on in sets)]
    return sorted(complete, key=lambda name: (_mean(cell, name, sets), -_mean(cell, name, sets, "auroc")))


def _caveats(cells: Sequence[Cell], detector: str, sets: list[str], difference: Difference) -> list[str]:
    controls = {
        name: f"{name} (control AUROC {cell.rates[detector, name].control_auroc.mean:.0%})"
        for cell in cells
        for name in sets
        if cell.rates[detector, name].confounded
    }
    resizing = f"{detector} reacts to the resizing of {listing(controls.values())}, so this is not about content alone."
    return [resizing] * bool(controls) + [ONE_SEED] * (difference.seeds == 1 and cells[0].objective != AUDIT)


def _of(cell: Cell, difference: Difference) -> str:
    return cell.label if cell.objective == AUDIT else f"{cell.label}, {count(difference.seeds, 'seed')}"


def _size(difference: Difference) -> str:
    points = 100 * abs(difference.mean)
    return f"{points:.{int(points < 10)}f} points"


def _points(difference: Difference) -> str:
    low, high = np.clip(difference.ci, -1, 1)
    return f"{100 * difference.mean:+z.1f} points (95% interval {100 * low:+z.1f} to {100 * high:+z.1f})"
