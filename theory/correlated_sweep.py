"""The correlated model as the training correlation grows."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from .correlated import CorrelatedModel, bayes_logits, msp_odds, sample_correlated
from .correlated_rates import CorrelatedRates, exact_rates, threshold_costs
from .finite import Regression, finite_rates
from .metrics import ood_metrics
from .practice import accuracy_needed, effective_share
from .support.errors import InputError

RATES = ("fpr95", "auroc", "follow_rate", "accuracy", "worst_group_accuracy")
MOST_RS = 100
SAMPLES = 100_000


def sweep_r(
    model: CorrelatedModel, rs: Sequence[float], regression: Regression | None = None, target: float = 0.05
) -> list[dict[str, Any]]:
    """A row for each r, which replaces the model's rho: the Bayes classifier's `RATES` under MSP, and more.

    With two classes, `accuracy_needed` is for an FPR95 of `target`. With more, MSP's `fpr95` and `auroc` are sampled,
    beside the exact `gap_fpr95` and `gap_auroc`. A regression adds the rates again, after `finite_` and
    `finite_reweighted_`. Each row ends in the `ThresholdCosts`.

    >>> [round(row["fpr95"], 3) for row in sweep_r(CorrelatedModel(a=3.19), [0.5, 0.9, 0.998])]
    [0.122, 0.171, 0.543]
    """
    if not 1 <= len(rs) <= MOST_RS:
        raise InputError(f"Give from 1 to {MOST_RS} values of r, not {len(rs)}.")
    models = [model.changed(rho=float(r)) for r in dict.fromkeys(rs)]
    return [_row(each, regression, target) | asdict(threshold_costs(each)) for each in models]


def _row(model: CorrelatedModel, regression: Regression | None, target: float) -> dict[str, Any]:
    row: dict[str, Any] = {"r": model.rho, **_named(exact_rates(model)), "effective_share": effective_share(model)}
    if regression:
        row |= _named(finite_rates(model, regression), "finite_")
        row |= _named(finite_rates(model, replace(regression, reweight=True)), "finite_reweighted_")
    if model.classes == 2:
        return row | {"accuracy_needed": accuracy_needed(model, target)}
    inside, outside = sample_correlated(model, SAMPLES, "test", 0), sample_correlated(model, SAMPLES, "spurious", 1)
    msp = ood_metrics(msp_odds(bayes_logits(model, inside)), msp_odds(bayes_logits(model, outside)))
    return row | {"fpr95": msp.fpr95, "auroc": msp.auroc, "gap_fpr95": row["fpr95"], "gap_auroc": row["auroc"]}


def _named(rates: CorrelatedRates, prefix: str = "") -> dict[str, float]:
    return {prefix + name: getattr(rates, name) for name in RATES}
