"""The numbers behind a report's opening answers, each with the interval that says how firm it is."""

from dataclasses import dataclass
from itertools import dropwhile

import pandas as pd

from empirical.analysis.difference import Difference, Measured
from empirical.analysis.results import where
from empirical.analysis.studies import TYPE_NAMES, Study
from empirical.tasks.ood import EMPTIED

MOST_ACCEPTED = 0.2  # a detector is fit to use if it accepts no more than this of each type of OOD


class Unanswerable(Exception):
    """The runs lack what a question needs. The message says what."""


@dataclass(frozen=True)
class Gap:
    """FPR95 on spurious OOD against that on non-spurious OOD, at the study's focus."""

    spurious: float
    nonspurious: float
    difference: Difference
    by_detector: pd.Series


@dataclass(frozen=True)
class Trend:
    """FPR95 on spurious OOD as r grows."""

    by_r: pd.Series
    change: Difference  # from the lowest r to the highest
    widening: Difference | None  # the change in the gap to non-spurious OOD


@dataclass(frozen=True)
class Ranking:
    """The detectors at the study's focus by FPR95 on one type of OOD, from the best that is fit to use onwards."""

    ood_type: str
    best: str
    fpr95: float
    behind: dict[str, Difference]  # how far each other detector is behind the best, the nearest first
    best_by_r: dict[float, str]

    @property
    def tied(self) -> list[str]:
        return [name for name, difference in self.behind.items() if not difference.ci[0] > 0]


def gap(study: Study) -> Gap:
    focus, detector = study.focus, study.reference_detector
    sets = {kind: scored_sets(focus, detector, kind) for kind in TYPE_NAMES}
    for kind, names in sets.items():
        if not names:
            raise Unanswerable(f"No {TYPE_NAMES[kind]} OOD set was scored. Name one with --{kind}-ood.")
    spurious, other = (Measured.of(where(focus.results, detector=detector, ood_set=names)) for names in sets.values())
    if not (difference := (spurious - other).differences()):
        raise Unanswerable("No run was scored on all the OOD sets.")
    by_detector = mean_fpr95(focus.means, sets["spurious"]) - mean_fpr95(focus.means, sets["nonspurious"])
    return Gap(spurious.fpr95, other.fpr95, difference["fpr95"], by_detector.dropna())


def trend(study: Study) -> Trend:
    detector, objective = study.reference_detector, study.objectives[0]
    if not (sets := scored_sets(study.focus, detector, "spurious")):
        raise Unanswerable("No spurious OOD set was scored.")
    by_r = mean_fpr95(where(study.means, objective=objective, detector=detector), sets, by="r").sort_index()
    if len(by_r) < 2:
        raise Unanswerable("That needs runs at several values of r, with a few seeds each.")
    first, last = (where(study.results, objective=objective, detector=detector, r=r) for r in by_r.index[[0, -1]])
    low, high = (Measured.of(where(rows, ood_set=sets)) for rows in (first, last))
    if not (change := high.change_from(low)):
        raise Unanswerable("No run was scored on all the spurious sets.")
    shared = list(set(study.sets_of("nonspurious")) & set(first.ood_set) & set(last.ood_set))
    other_low, other_high = (Measured.of(where(rows, ood_set=shared)) for rows in (first, last))
    return Trend(by_r, change["fpr95"], (high - other_high).change_from(low - other_low).get("fpr95"))


def ranking(study: Study) -> Ranking:
    focus = study.focus
    kind = "spurious" if scored_sets(focus, study.reference_detector, "spurious") else "nonspurious"
    sets = scored_sets(focus, study.reference_detector, kind)
    if any(run.unjudged_on_emptied for run in focus.runs):  # such a detector can be ranked on the other sets
        emptied = {row.ood_set for row in focus.results.itertuples() if row.comparison.ood.spec == EMPTIED}
        sets = [name for name in sets if name not in emptied] or sets
    ranked, fit = list(mean_fpr95(focus.means, sets).index), fit_detectors(study)
    ranked = list(dropwhile(lambda name: name not in fit, ranked))
    if not ranked:
        raise Unanswerable("No detector that is fit to use was scored on all the sets.")
    leader, *rest = (Measured.of(where(focus.results, detector=name, ood_set=sets)) for name in ranked)
    if not leader.by_seed:
        raise Unanswerable("No run was scored on all the OOD sets.")
    # The truly best detector is ruled out only if it loses one of its comparisons with the others.
    gaps = {name: (other - leader).differences(len(rest)) for name, other in zip(ranked[1:], rest, strict=True)}
    behind = {name: found["fpr95"] for name, found in gaps.items() if found}
    by_r = where(study.means, objective=study.objectives[0]).groupby("r")
    best_by_r = {r: name for r, means in by_r for name in mean_fpr95(means, sets).index[:1]}
    return Ranking(kind, ranked[0], leader.fpr95, behind, best_by_r)


def weakest_types(study: Study) -> pd.DataFrame:
    """For each detector at the focus, the type of OOD that it accepts most of: a mean over that type's sets."""
    by_type = study.focus.means.groupby(["detector", "ood_type"], sort=False)
    rates = by_type[["fair_fpr95", "fair_fpr95_low", "fair_fpr95_high"]].mean().reset_index()
    return rates.sort_values("fair_fpr95", kind="stable").drop_duplicates("detector", keep="last")


def fit_detectors(study: Study) -> list[str]:
    weakest = weakest_types(study)
    return list(weakest.detector[weakest.fair_fpr95 <= MOST_ACCEPTED])


def scored_sets(study: Study, detector: str, ood_type: str) -> list[str]:
    return list(where(study.means, detector=detector, ood_type=ood_type).ood_set)


def mean_fpr95(means: pd.DataFrame, sets: list[str], by: str = "detector") -> pd.Series:
    """The mean over the sets, for each detector or r that has them all. The lowest is first; AUROC breaks ties."""
    groups = where(means, ood_set=sets).groupby(by, sort=False)
    complete = groups[["fair_fpr95", "fair_auroc"]].mean()[groups.size() == len(sets)]
    return complete.sort_values(["fair_fpr95", "fair_auroc"], ascending=[True, False]).fair_fpr95
