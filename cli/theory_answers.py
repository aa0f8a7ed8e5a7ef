"""The sentences with which the commands of `spood theory` open."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from theory.support.errors import listing

if TYPE_CHECKING:
    from theory.checks import Check
    from theory.sweep import Point

ACCEPTED = "While 95% of ID inputs are kept, the share of spurious OOD that MSP accepts"


def on_solution(solution: dict[str, Any]) -> str:
    invariant = solution["classifiers"]["invariant"]
    if solution["beta"] is None:
        return (
            "There is no short-cut: no direction has the same weight in every environment. "
            f"The invariant classifier's error is {invariant['zero_one_risk']:.2%}."
        )
    both = invariant, solution["classifiers"]["shortcut"]
    errors = [each["zero_one_risk"] for each in both]
    accepted = [each["fpr95"]["spurious_perp"] for each in both if each["fpr95"]]
    return _on_shortcut("When the classifier takes the short-cut", errors, accepted)


def on_betas(points: "Sequence[Point]") -> str:
    wanted = ("shortcut", "msp", "spurious_perp")
    stages = [point for point in points if (point.classifier, point.score, point.ood_set) == wanted]
    stages.sort(key=lambda point: point.beta)
    errors = [point.zero_one_risk for point in stages]
    accepted = [point.fpr95 for point in stages if point.fpr95 is not None]
    span = _span("the short-cut's strength beta", [point.beta for point in stages], ".4g")
    return _on_shortcut(span, errors, accepted)


def on_correlations(rows: Sequence[dict[str, Any]]) -> str:
    """The Bayes classifier's figures, which every sweep has."""
    rows = sorted(rows, key=lambda row: row["r"])
    rs, accuracies, accepted = ([row[key] for row in rows] for key in ("r", "accuracy", "fpr95"))
    span = _span("the training correlation r", rs, ".10g")
    return f"{span}, the Bayes classifier's accuracy {_course(accuracies)}. {ACCEPTED} {_course(accepted)}."


def on_checks(checks: "Sequence[Check]") -> str:
    if failed := [check.statement for check in checks if not check.passed]:
        return f"{len(failed)} of {len(checks)} checks FAILED: {listing(dict.fromkeys(failed))}."
    verdicts = Counter(check.verdict for check in checks)
    words = (
        f"All checks passed: {verdicts['holds']} confirm a statement, and {verdicts['counterexample']} show a misprint "
        "or a needless condition in the paper."
    )
    if skipped := verdicts["not applicable"]:
        words += f" This model does not meet the premise of {skipped} more."
    return words


def _on_shortcut(when: str, errors: Sequence[float], accepted: Sequence[float]) -> str:
    words = f"{when}, the error on ID inputs {_course(errors, '.2%')}."
    if len(accepted) == len(errors):  # a constant logit has no threshold
        words += f" {ACCEPTED} {_course(accepted)} (spurious_perp below)."
    return words


def _span(name: str, values: Sequence[float], form: str) -> str:
    first, last = format(values[0], form), format(values[-1], form)
    return f"With {name} at {first}" if first == last else f"As {name} grows from {first} to {last}"


def _course(shares: Sequence[float], form: str = ".1%") -> str:
    """How the last share compares with the first.

    >>> _course([0.1, 0.3]), _course([0.3, 0.2, 0.1]), _course([0.1, 0.2, 0.1]), _course([0.1])
    ('rises from 10.0% to 30.0%', 'falls from 30.0% to 10.0%', 'starts and ends at 10.0%', 'is 10.0%')
    """
    first, *others = (format(share, form) for share in shares)
    if not others:
        return f"is {first}"
    if others[-1] == first:
        return f"starts and ends at {first}"
    return f"{'rises' if shares[-1] > shares[0] else 'falls'} from {first} to {others[-1]}"
