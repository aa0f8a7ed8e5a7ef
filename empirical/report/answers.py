"""The questions that a researcher asks first, answered from one study's runs and no more firmly than they allow."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from empirical.analysis.decisions import accepted_as_deployed
from empirical.analysis.difference import Difference
from empirical.analysis.findings import (
    MOST_ACCEPTED,
    Unanswerable,
    fit_detectors,
    gap,
    mean_fpr95,
    ranking,
    scored_sets,
    trend,
    weakest_types,
)
from empirical.analysis.reliance import Reliance
from empirical.analysis.results import where
from empirical.analysis.studies import TYPE_NAMES, Study
from empirical.report.content import count
from empirical.report.controls import treatment
from theory.metrics import TPR
from theory.support.errors import listing

UNSURE = "Cannot tell"
NONE_FIT = "No detector is fit"
WORTH_TRYING = ("presence", "contrast", "mahalanobis++")  # the strongest in docs/detectors.md
ONE_SEED = "With one seed, the interval covers the test images but not the luck of training."


@dataclass(frozen=True)
class Answer:
    headline: str
    detail: str
    caveats: list[str] = field(default_factory=list)

    @property
    def sure(self) -> bool:
        return self.headline != UNSURE


def answers(study: Study, reliance: Reliance, keep: float = TPR, overall: bool = False) -> dict[str, Answer]:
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
    detector = {"Which detector should I use?": attempt(lambda study: _which_detector(study, keep, overall))}
    if study.runs[0].audit:
        return relies | worse | detector
    return worse | {"Does it get harder as the correlation r grows?": attempt(_grows_with_r)} | detector | relies


def _how_much_worse(study: Study) -> Answer:
    found, detector = gap(study), study.reference_detector
    difference, others = found.difference, 100 * found.by_detector
    headline = f"{_size(difference)} {'worse' if difference.mean > 0 else 'better'}" if difference.clear else UNSURE
    detail = (
        f"At a threshold that keeps 95% of ID images, {detector} accepts {found.spurious:.1%} of spurious OOD and "
        f"{found.nonspurious:.1%} of non-spurious OOD ({_of(study, difference.seeds)}). "
        f"The gap is {_points(difference)}."
    )
    if study.focus.matched_sets:
        detail += f" Resolutions are matched for {listing(study.focus.matched_sets)}."
    if len(others) > 1:
        detail += f" Over {len(others)} detectors it runs from {others.min():+z.0f} to {others.max():+z.0f}."
    return Answer(headline, detail, _caveats(study, study.focus.means, detector, difference.seeds))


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
    caveats = _caveats(study, where(study.means, ood_type="spurious", **ends), detector, change.seeds)
    first, last = where(study.networks, **ends).drop_duplicates("r").run
    if first.test.fingerprint != last.test.fingerprint:
        caveats.append("The ID test set changes with r too.")
    sizes = [int(np.sum(run.data.train_counts or 0)) for run in (first, last)]
    if max(sizes) > 1.1 * min(sizes):
        caveats.append(f"The training set changes size too, from {sizes[0]:,} to {sizes[1]:,} images.")
    return Answer(headline if change.clear and change.seeds > 1 else UNSURE, detail, caveats)


def _which_detector(study: Study, keep: float, overall: bool) -> Answer:
    if study.focus.means.empty:
        raise Unanswerable(f"No detector was scored on {study.focus.title}.")
    if not (fit := fit_detectors(study)):
        return _none_fit(study)
    found = ranking(study)
    best, tied = found.best, [name for name in found.tied if name in fit]
    seeds = int(where(study.focus.means, detector=best).seeds.min())
    headline = " or ".join([best, *tied]) if len(tied) < 3 else f"{best}, or one of {len(tied)} others"
    detail = (
        f"Of the detectors that are fit to use, {best} accepts the least {TYPE_NAMES[found.ood_type]} OOD, "
        f"{found.fpr95:.1%} ({_of(study, seeds)})."
    )
    for runner_up, lead in list(found.behind.items())[:1]:
        detail += f" Next is {runner_up}, with {_points(lead)}, allowing for the number of detectors."
    if found.tied:
        detail += f" The lead over {listing(found.tied)} is not clear."
    if found.ood_type == "spurious" and (sets := scored_sets(study.focus, best, "nonspurious")):
        rivals = mean_fpr95(where(study.focus.means, detector=[best, *tied]), sets)
        rates = (f"{name} accepts {rate:.1%}" for name, rate in rivals.items())
        detail += f" Of non-spurious OOD, {listing(rates, 4)}."
    if elsewhere := [f"{name} at r = {r:g}" for r, name in found.best_by_r.items() if name != best]:
        detail += f" Elsewhere the lowest is {listing(elsewhere, 3)}."
    rows = where(study.focus.results, detector=best, ood_type=found.ood_type)
    shares = [accepted_as_deployed(each, keep, overall) for each in rows.comparison]
    if None not in shares:
        deployed = f"{np.mean(np.array(shares)):.1%} of {TYPE_NAMES[found.ood_type]} OOD"
        unmatched = ", with resolutions not matched" if rows.matched.any() else ""
        detail += f" At the threshold that is deployed, {best} accepts {deployed}{unmatched}."
    if (highest := where(weakest_types(study), detector=best).fair_fpr95_high.iloc[0]) >= 2 * MOST_ACCEPTED:
        headline, detail = UNSURE, f"{detail} But there are too few images to rule out that it accepts {highest:.0%}."
    return Answer(headline, detail, _caveats(study, study.focus.means, best, seeds))


def _none_fit(study: Study) -> Answer:
    weakest = weakest_types(study)
    nearest, seeds = weakest.iloc[0], int(study.focus.means.seeds.max())
    clear = (weakest.fair_fpr95_low > MOST_ACCEPTED).all()
    detail = (
        f"No detector tried is {'' if clear else 'shown to be '}fit to use, which means accepting at most "
        f"{MOST_ACCEPTED:.0%} of each type of OOD. The nearest, {nearest.detector}, accepts {nearest.fair_fpr95:.1%} "
        f"of {TYPE_NAMES[nearest.ood_type]} OOD ({_of(study, seeds)})."
    )
    if untried := [name for name in WORTH_TRYING if name not in study.focus.detectors]:
        detail += f" To try others without training: spood empirical score RUNS --detectors {','.join(untried)}."
    detail += " Training on data in which each class occurs in every environment, or with --objective gdro, may help."
    return Answer(NONE_FIT if clear else UNSURE, detail, _caveats(study, study.focus.means, nearest.detector, seeds))


def _relies(study: Study, reliance: Reliance) -> Answer:
    headline = {True: "Yes", False: "No evidence", None: UNSURE}[reliance.relies]
    which = f" ({study.first_run})" if len(study.runs) > 1 else ""
    return Answer(headline, reliance.verdict + which)


def _caveats(study: Study, means: pd.DataFrame, detector: str, seeds: int) -> list[str]:
    caveats = []
    confounded = where(means, detector=detector, confounded=True).itertuples()
    if sets := {row.ood_set: f"{row.ood_set} (control AUROC {row.control_auroc:.0%})" for row in confounded}:
        cause = treatment(study.runs, sets)
        caveats.append(f"{detector} may go by the {cause} of {listing(sets.values())}, and not by content alone.")
    if seeds == 1 and not study.runs[0].audit:
        caveats.append(ONE_SEED)
    return caveats


def _of(study: Study, seeds: int) -> str:
    return study.focus.title if study.runs[0].audit else f"{study.focus.title}, {count(seeds, 'seed')}"


def _size(difference: Difference) -> str:
    points = 100 * abs(difference.mean)
    return f"{points:.1f} points" if points < 10 else f"{points:.0f} points"


def _points(difference: Difference) -> str:
    low, high = np.clip(difference.ci, -1, 1)
    return f"{100 * difference.mean:+z.1f} points (95% interval {100 * low:+z.1f} to {100 * high:+z.1f})"
