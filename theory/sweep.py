"""Risk and detection as the short-cut's strength beta grows."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .classifiers import invariant_classifiers
from .logits import detection, logistic_risks, zero_one_risks
from .mahalanobis import ExactMahalanobis
from .metrics import Floats
from .model import OOD_KINDS, GaussianModel
from .monte_carlo import RatePair, simulate
from .neyman_pearson import NeymanPearson, auroc_ceiling, fpr95_floor
from .shortcut import Shortcut, along_shortcut, find_shortcut
from .support.errors import InputError
from .support.files import atomic

MOST_BETAS = 1000


@dataclass(frozen=True, kw_only=True)
class Point:
    """One score on one kind of OOD input. Values are exact unless named in `sampled` or ending in `_mc`."""

    beta: float
    b: float  # beta sigma_e, which has no units; its root mean square if the environments differ
    classifier: str
    score: str  # msp (energy is the same), mahalanobis, neyman_pearson or floor
    ood_set: str
    fpr95: float | None
    auroc: float | None
    zero_one_risk: float
    logistic_risk: float
    sampled: str = ""  # which of fpr95 and auroc have no exact form here and repeat their Monte Carlo value
    fpr95_mc: float | None = None
    auroc_mc: float | None = None
    zero_one_risk_mc: float | None = None


@dataclass(frozen=True, eq=False)
class Curve:
    """The short-cut classifier's exact error rate, and its MSP rates keyed by kind of OOD input."""

    zero_one_risk: Floats
    fpr95: dict[str, Floats]
    auroc: dict[str, Floats]


def sweep_beta(
    model: GaussianModel, betas: Sequence[float] | None = None, samples: int = 0, seed: int = 0
) -> list[Point]:
    """Exact results at each beta, beside Monte Carlo ones from `samples` inputs of each kind if that is not 0.

    The default betas give b = 0, 0.5, 1, 2, 4 and 8, whatever the model's units.
    """
    if betas is None:
        betas = [b / _typical_sigma(model) for b in (0, 0.5, 1, 2, 4, 8)]
    if not 1 <= len(betas) <= MOST_BETAS:
        raise InputError(f"Give from 1 to {MOST_BETAS} betas, not {len(betas)}.")
    find_shortcut(model)  # refuses a model that has no beta to scale
    stages = [along_shortcut(model, float(beta)) for beta in dict.fromkeys(betas)]
    return [point for stage in stages for point in _points(*stage, samples, seed)]


def shortcut_curve(a: ArrayLike, b: ArrayLike, eta: ArrayLike = 0.5) -> Curve:
    """The one-environment model with unit noise (so beta = b), over arguments that broadcast.

    >>> shortcut_curve(a=2, b=[0, 1, 2]).fpr95["spurious_perp"].round(3)
    array([0.   , 0.365, 0.628])
    """
    grid = np.broadcast(a, b, eta)
    risk = np.empty(grid.shape)
    fpr95 = {kind: np.full(grid.shape, np.nan) for kind in OOD_KINDS}
    auroc = {kind: np.full(grid.shape, np.nan) for kind in OOD_KINDS}
    for at, (margin, beta, prior) in zip(np.ndindex(grid.shape), grid, strict=True):
        model, shortcut = along_shortcut(GaussianModel(mu_inv=[margin], mu_env=[[1]], eta=prior), beta)
        classifier = invariant_classifiers(model, shortcut)["shortcut"]
        risk[at] = zero_one_risks(model, classifier)[0]
        if rates := detection(model, classifier):
            for kind in OOD_KINDS:
                fpr95[kind][at], auroc[kind][at] = rates.fpr95[kind], rates.auroc[kind]
    return Curve(risk, fpr95, auroc)


def write_csv(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    with atomic(path) as partial, partial.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def _typical_sigma(model: GaussianModel) -> float:
    return float(np.sqrt(model.env_weights @ model.sigma_env**2))


def _points(model: GaussianModel, shortcut: Shortcut, samples: int, seed: int) -> Iterator[Point]:
    simulated = simulate(model, shortcut, samples, seed) if samples else None
    for name, classifier in invariant_classifiers(model, shortcut).items():
        zero_one, logistic = (float(model.env_weights @ f(model, classifier)) for f in (zero_one_risks, logistic_risks))
        rates = detection(model, classifier)
        exact: dict[tuple[str, str], RatePair] = {
            ("msp", kind): RatePair(rates.fpr95[kind], rates.auroc[kind]) if rates else RatePair() for kind in OOD_KINDS
        }
        if name == "shortcut":
            exact |= _other_detectors(model, shortcut)
        for (score, kind), solved in exact.items():
            drawn = simulated.rates.get((name, score, kind), RatePair()) if simulated else RatePair()
            only_sampled = [key for key in drawn.known() if key not in solved.known()]
            yield Point(
                beta=shortcut.beta,
                b=shortcut.beta * _typical_sigma(model),
                classifier=name,
                score=score,
                ood_set=kind,
                fpr95=drawn.fpr95 if solved.fpr95 is None else solved.fpr95,
                auroc=drawn.auroc if solved.auroc is None else solved.auroc,
                zero_one_risk=zero_one,
                logistic_risk=logistic,
                sampled=" ".join(only_sampled),
                fpr95_mc=drawn.fpr95,
                auroc_mc=drawn.auroc,
                zero_one_risk_mc=simulated.zero_one_risk[name] if simulated else None,
            )


def _other_detectors(model: GaussianModel, shortcut: Shortcut) -> dict[tuple[str, str], RatePair]:
    _, fpr95 = ExactMahalanobis(model, shortcut).rates()
    found = {("mahalanobis", kind): RatePair(rate) for kind, rate in fpr95.items()}
    if model.sigma_out != model.sigma_inv:
        return found | {("neyman_pearson", "spurious_iso"): RatePair()}
    return found | {
        ("neyman_pearson", "spurious_iso"): RatePair(NeymanPearson(model, shortcut).fpr95()),
        ("floor", "spurious_iso"): RatePair(fpr95_floor(model), auroc_ceiling(model)),
    }
