"""Is a detector fit to ship with a network? It must stop the OOD images, and no group of ID images may pay for that.

It is judged at the threshold that would be deployed. A run with too few validation images has none, and is judged at
the threshold of FPR95.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from empirical.analysis.calibration import calibration, has_threshold
from empirical.analysis.figures import favoured_by_env
from empirical.analysis.findings import MOST_ACCEPTED
from empirical.data.groups import FEW, group_numbers
from empirical.data.image_sets import UNKNOWN
from empirical.store.results import figures
from empirical.store.run import Run
from empirical.store.schema import Result, SetOutputs
from empirical.tasks.ood import EMPTIED
from theory.metrics import threshold

MOST_REJECTED = 0.25  # of any group of ID test images
MOST_EMPTIED = 0.05  # accepted, if no real spurious set is there: up to about 20 points more of that gets through
TOO_FEW, UNCONFIRMED = "too few images to tell", "not confirmed on real images"


@dataclass(frozen=True)
class Acceptance:
    """The share of an OOD set that gets through."""

    spurious: bool
    emptied: bool
    share: float
    at_most: float  # the upper end of its 95% interval


@dataclass(frozen=True)
class Rejection:
    """The share of a group of ID images that is rejected."""

    share: float
    label: str | None  # None, like `env`, for all images in an environment that favours another class
    env: str | None


@dataclass(frozen=True)
class Fitness:
    detector: str
    accepted: dict[str, Acceptance]  # by OOD set, for those that it may be judged by
    rejected: Rejection | None  # the group that it rejects most, if any is large enough to tell
    kept: float  # of all ID test images
    promise: str | None  # of the deployed threshold; None if the run has none

    @property
    def most_accepted(self) -> float:
        return max((each.share for each in self.accepted.values()), default=1.0)

    @property
    def objection(self) -> str | None:
        """Why it is not fit to ship; None if it is."""
        if self.accepted and self.most_accepted > MOST_ACCEPTED:
            return "lets too much through"
        if self.rejected and self.rejected.share > MOST_REJECTED:
            return "rejects too many good images"
        if not (spurious := [each for each in self.accepted.values() if each.spurious]):
            return "not tested on your environments without a class"
        if all(each.emptied and each.share > MOST_EMPTIED for each in spurious):
            return UNCONFIRMED
        if any(each.at_most >= 2 * MOST_ACCEPTED for each in self.accepted.values()):
            return TOO_FEW
        return None


def fitness(run: Run) -> list[Fitness]:
    """Of each detector, the fit ones first and then by how much gets through."""

    def of(detector: str) -> Fitness:
        results = [each for each in run.results if each.detector == detector and run.may_judge(detector, each.ood_set)]
        if has_threshold(run):
            deployed = calibration(run, detector)
            least, promise = deployed.threshold, deployed.promise
            accepted = {each.ood_set: _as_deployed(run, each, least) for each in results}
        else:
            least, promise = threshold(run.test.scores(detector), run.test.outputs.weight), None
            accepted = {each.ood_set: _as_fpr95(run, each) for each in results}
        rejected = _most_rejected(run, detector, least) if results else None
        return Fitness(detector, accepted, rejected, run.test.accepted(detector, least), promise)

    return sorted(map(of, run.detectors), key=lambda each: (each.objection is not None, each.most_accepted))


def out_of_place(outputs: SetOutputs, favours: list[int]) -> np.ndarray:
    """Which images lie in an environment that favours another class."""
    favoured = favoured_by_env(outputs, favours)
    return (favoured != UNKNOWN) & (favoured != outputs.y)


def _as_deployed(run: Run, result: Result, least: float) -> Acceptance:
    """A detector gets no credit for noticing a resolution, or the traces that removing an object leaves.

    So where ID images were treated as the OOD images were, the threshold is lowered until it keeps as many of those.
    """
    detector, ood = result.detector, run.ood[result.ood_set]
    pairs = [run.matched(detector, result.ood_set), (ood.control, ood) if ood.spec == EMPTIED else None]
    shares, kept = [ood.accepted(detector, least)], run.test.accepted(detector, least)
    for inside, outside in filter(None, pairs if kept else []):
        lowered = min(least, threshold(inside.scores(detector), inside.outputs.weight, kept))
        shares.append(outside.accepted(detector, lowered))
    share, size = max(shares), ood.effective_size
    at_most = betaincinv(share * size + 1, (1 - share) * size, 0.975) if share < 1 else 1  # Clopper and Pearson's
    return Acceptance(ood.type == "spurious", ood.spec == EMPTIED, share, float(at_most))


def _as_fpr95(run: Run, result: Result) -> Acceptance:
    """Likewise without that credit."""
    ood, share, interval = run.ood[result.ood_set], result.fpr95, result.fpr95_ci
    if result.matched_fpr95 is not None and result.matched_fpr95_ci:
        share, interval = result.matched_fpr95, result.matched_fpr95_ci
    if ood.spec == EMPTIED:
        both_edited = figures((ood.control, ood), result.detector)
        if both_edited["fpr95"] > share:
            share, interval = both_edited["fpr95"], both_edited["fpr95_ci"]
    return Acceptance(ood.type == "spurious", ood.spec == EMPTIED, share, interval[1])


def _most_rejected(run: Run, detector: str, least: float) -> Rejection | None:
    """Groups that are too small to tell by themselves are mostly out of place, and count together."""
    test, rejected = run.test.outputs, run.test.scores(detector) < least
    _, first, group, sizes = np.unique_all(group_numbers(test.y, test.env))
    shares = np.bincount(group, rejected) / sizes
    found = [
        Rejection(float(share), run.data.classes[test.y[row]], run.data.envs[test.env[row]])
        for row, share, size in zip(first, shares, sizes, strict=True)
        if size >= FEW and test.env[row] != UNKNOWN
    ]
    if (unusual := out_of_place(test, run.data.favours)).sum() >= FEW:
        found.append(Rejection(float(rejected[unusual].mean()), None, None))
    return max(found, key=lambda each: each.share, default=None)
