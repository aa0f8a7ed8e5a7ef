"""The sentences with which the output of a run or a sweep opens. Their figures are matched wherever some are."""

from operator import itemgetter
from typing import TYPE_CHECKING

from empirical.analysis.figures import CONTROL_TOLERANCE
from empirical.store.run import Run
from empirical.store.schema import Result

if TYPE_CHECKING:
    from empirical.analysis.studies import Study

KEEPING = "While keeping 95% of ID images,"
MATCHED = " Resolutions are matched where they differ."
CONFOUNDED = " Resizing or editing of the images may be behind this, and not their content alone."


def on_run(run: Run) -> str:
    """The best detector on the first OOD set, a spurious one if there is any, and the worst that it does elsewhere."""
    if not run.results:
        return f"The network's accuracy is {run.accuracy:.1%}, and {run.worst_group_accuracy:.1%} on its worst group."
    first = min(run.results, key=lambda result: result.ood_type != "spurious")
    rivals = [result for result in run.results if result.ood_set == first.ood_set]
    quoted = [best := min(rivals, key=_fpr95)]
    words = f"{KEEPING} {best.detector} accepts {_accepted(best)}"
    words += f", the lowest share among {len(rivals)} detectors." if len(rivals) > 1 else "."
    if others := [result for result in run.results if result.detector == best.detector and result is not best]:
        quoted.append(worst := max(others, key=_fpr95))
        words += f" It accepts {_accepted(worst)}" + (", and no more of any other set." if len(others) > 1 else ".")
    unmatched = [result for result in quoted if result.matched_fpr95 is None]
    if len(unmatched) < len(quoted):
        words += MATCHED
    if any(_confounded(run, result) for result in unmatched):
        words += CONFOUNDED
    return words


def on_study(study: "Study") -> str:
    """The range of one detector's FPR95 over the objectives and r, and the best detector at the study's focus."""
    from empirical.analysis.findings import mean_fpr95
    from empirical.analysis.results import where
    from empirical.analysis.studies import TYPE_NAMES

    if not (detector := study.reference_detector):
        return f"Accuracy is {_extremes(dict(study.accuracies[['condition', 'accuracy']].values))}."
    own = where(study.focus.means, detector=detector)
    kind = "spurious" if "spurious" in set(own.ood_type) else "nonspurious"
    sets = list(where(own, ood_type=kind).ood_set)
    by_condition = mean_fpr95(where(study.means, detector=detector), sets, by="condition")
    words = f"{KEEPING} the share of {TYPE_NAMES[kind]} OOD that {detector} accepts is {_extremes(dict(by_condition))}."
    if len(ranked := mean_fpr95(study.focus.means, sets)) > 1:
        best = f"{ranked.index[0]} accepts the least, {ranked.iloc[0]:.1%}"
        words += f" Of {len(ranked)} detectors, {best} ({study.focus.title})."
    quoted = where(study.means, detector=[detector, ranked.index[0]], ood_set=sets)
    return words + (MATCHED if quoted.matched.any() else "") + (CONFOUNDED if quoted.confounded.any() else "")


def _fpr95(result: Result) -> float:
    return result.fpr95 if result.matched_fpr95 is None else result.matched_fpr95


def _confounded(run: Run, result: Result) -> bool:
    return abs(result.control_auroc - 0.5) > CONTROL_TOLERANCE or run.ood[result.ood_set].resolution == "higher"


def _accepted(result: Result) -> str:
    return f"{_fpr95(result):.1%} of {result.ood_set} ({result.ood_type} OOD)"


def _extremes(by_condition: dict[str, float]) -> str:
    shares = [f"{share:.1%} ({name})" for name, share in sorted(by_condition.items(), key=itemgetter(1))]
    return shares[0] if len(shares) == 1 else f"between {shares[0]} and {shares[-1]}"
