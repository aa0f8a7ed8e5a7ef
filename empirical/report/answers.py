"""The questions that a researcher asks first, answered from one study's runs and no more firmly than they allow."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from empirical.analysis.difference import Difference
from empirical.analysis.findings import Unanswerable, gap, mean_fpr95, ranking, scored_sets, trend
from empirical.analysis.reliance import Reliance
from empirical.analysis.results import where
from empirical.analysis.studies import TYPE_NAMES, Study
from empirical.report.content import count
from theory.support.errors import listing

UNSURE = "Cannot tell"
ONE_SEED = "With one seed, the interval covers the test images but not the luck of training."


@dataclass(frozen=True)
class Answer:
    headline: str
    detail: str
    caveats: list[str] = field(default_factory=list)

    @property
    def sure(self) -> bool:
        return self.headline != UNSURE


def answers(study: Study, reliance: Reliance) -> dict[str, Answer]:
    """By question. `reliance` is that of the first run of the study's focus."""

    def attempt(answer: Callable[[Study], Answer]) -> Answer:
        try:
            return answer(study)
        except Unanswerable as reason:
            return Answer(UNSURE, str(reason))

    relies = {"Does the network rely on the environment?": _relies(study, reliance)}
    if not study.ood_sets:
        return relies
    worse = {"How much worse is spurious OOD than ordinary OOD?": attempt(_how_much_worse)}
    detector = {"Which detector should I use?": attempt(_which_detector)}
    if study.runs[0].audit:
        return relies | worse | detector
    return worse | {"Does it get harder as the correlation r grows?": attempt(_grows_with_r)} | detector | relies


def _how_much_worse(study: Study) -> Answer:
    found, detector = gap(study), study.reference_detector
    difference, others = found.difference, 100 * found.by_detector
    headline = f"{_size(difference)} {'worse' if difference.mean > 0 else 'better'}" if difference.clear else UNSURE
    detail = (
        f"At a threshold that keeps 95% of ID images, {detector} accepts {found.spurious:.1%} of spurious OOD and "
        f"{found.nonspurious:.1%} of non-spurious OOD ({_of(study, difference)}). The gap is {_points(difference)}."
    )
    if len(others) > 1:
        detail += f" Over {len(others)} detectors it runs from {others.min():+z.0f} to {others.max():+z.0f}."
    return Answer(headline, detail, _caveats(study, study.focus.means, detector, difference))


def _grows_with_r(study: Study) -> Answer:
    found, detector = trend(study), study.reference_detector
    change, rs, rates = found.change, list(found.by_r.index), list(found.by_r)
    headline = f"{'Yes, by' if change.mean > 0 else 'No, easier by'} {_size(change)}"
    detail = (
        f"With {detector}, FPR95 on spurious OOD goes from {rates[0]:.1%} at r = {rs[0]:g} to {rates[-1]:.1%} at "
        f"r = {rs[-1]:g}, a change of {_points(change)}."
    )
    if len(rs) > 2:
        steps = np.diff(rates)
        at = int(np.abs(steps).argmax())
        detail += f" The largest step, {100 * steps[at]:+z.0f}, is from {rs[at]:g} to {rs[at + 1]:g}."
    if found.widening:
        detail += f" The gap to non-spurious OOD changes by {_points(found.widening)}."

    ends = {"objective": study.objectives[0], "r": [rs[0], rs[-1]]}
    caveats = _caveats(study, where(study.means, ood_type="spurious", **ends), detector, change)
    first, last = where(study.networks, **ends).drop_duplicates("r").run
    if first.test.fingerprint != last.test.fingerprint:
        caveats.append("The ID test set changes with r too.")
    sizes = [int(np.sum(run.data.train_counts or 0)) for run in (first, last)]
    if max(sizes) > 1.1 * min(sizes):
        caveats.append(f"The training set changes size too, from {sizes[0]:,} to {sizes[1]:,} images.")
    return Answer(headline if change.clear and change.seeds > 1 else UNSURE, detail, caveats)


def _which_detector(study: Study) -> Answer:
    found = ranking(study)
    best, tied = found.best, found.tied
    runner_up, lead = next(iter(found.behind.items()))
    headline = " or ".join([best, *tied]) if len(tied) < 3 else f"{best}, or one of {len(tied)} others"
    detail = (
        f"{best} accepts the least {TYPE_NAMES[found.ood_type]} OOD, {found.fpr95:.1%} ({_of(study, lead)}). "
        f"Next is {runner_up}, with {_points(lead)}, allowing for the number of detectors."
    )
    if tied:
        detail += f" The lead over {listing(tied)} is not clear."
    if found.ood_type == "spurious" and (sets := scored_sets(study.focus, best, "nonspurious")):
        rivals = mean_fpr95(where(study.focus.means, detector=[best, *tied]), sets)
        detail += (
            f" Of non-spurious OOD, {listing((f'{name} accepts {rate:.1%}' for name, rate in rivals.items()), 4)}."
        )
    if elsewhere := [f"{name} at r = {r:g}" for r, name in found.best_by_r.items() if name != best]:
        detail += f" Elsewhere the lowest is {listing(elsewhere, 3)}."
    caveats = _caveats(study, study.focus.means, best, lead)
    return Answer(headline if len(tied) < len(found.behind) else UNSURE, detail, caveats)


def _relies(study: Study, reliance: Reliance) -> Answer:
    headline = {True: "Yes", False: "No evidence", None: UNSURE}[reliance.relies]
    which = f" ({study.first_run})" if len(study.runs) > 1 else ""
    return Answer(headline, reliance.verdict + which)


def _caveats(study: Study, means: pd.DataFrame, detector: str, difference: Difference) -> list[str]:
    caveats = []
    confounded = where(means, detector=detector, confounded=True).itertuples()
    if sets := {row.ood_set: f"{row.ood_set} (control AUROC {row.control_auroc:.0%})" for row in confounded}:
        caveats.append(
            f"{detector} reacts to the resizing of {listing(sets.values())}, so this is not about content alone."
        )
    if difference.seeds == 1 and not study.runs[0].audit:
        caveats.append(ONE_SEED)
    return caveats


def _of(study: Study, difference: Difference) -> str:
    return study.focus.title if study.runs[0].audit else f"{study.focus.title}, {count(difference.seeds, 'seed')}"


def _size(difference: Difference) -> str:
    points = 100 * abs(difference.mean)
    return f"{points:.1f} points" if points < 10 else f"{points:.0f} points"


def _points(difference: Difference) -> str:
    low, high = np.clip(difference.ci, -1, 1)
    return f"{100 * difference.mean:+z.1f} points (95% interval {100 * low:+z.1f} to {100 * high:+z.1f})"
