"""The sweep's quantities estimated from samples, as an experiment would estimate them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .classifiers import invariant_classifiers
from .logits import detection
from .mahalanobis import ExactMahalanobis
from .metrics import Floats, ood_metrics
from .model import OOD_KINDS, GaussianModel, generator
from .neyman_pearson import NeymanPearson
from .sampling import Sample, measure
from .shortcut import Shortcut
from .support.errors import InputError

LEAST_SAMPLES, MOST_SAMPLES = 100, 10**7


class RatePair(NamedTuple):
    fpr95: float | None = None
    auroc: float | None = None

    def known(self) -> list[str]:
        return [name for name, value in self._asdict().items() if value is not None]


@dataclass(frozen=True)
class Simulation:
    zero_one_risk: dict[str, float]  # by classifier
    rates: dict[tuple[str, str, str], RatePair]  # by classifier, score and kind of OOD input


def simulate(model: GaussianModel, shortcut: Shortcut, samples: int, seed: int = 0) -> Simulation:
    """Score `samples` inputs of each kind. Thresholds come from the sample too."""
    if not LEAST_SAMPLES <= samples <= MOST_SAMPLES:
        raise InputError(f"Use from {LEAST_SAMPLES} to {MOST_SAMPLES:,} samples, or 0 for none, not {samples:,}.")
    rng, classifiers = generator(seed), invariant_classifiers(model, shortcut)
    detectors = {
        "mahalanobis": ExactMahalanobis(model, shortcut).score,
        "neyman_pearson": NeymanPearson(model, shortcut).score,
    }

    def outputs(inputs: Sample) -> Floats:
        logits = (classifier.logit(inputs) for classifier in classifiers.values())
        return np.column_stack([inputs.y, *logits, *(score(inputs) for score in detectors.values())])

    def draw(kind: str) -> dict[str, Floats]:
        return dict(zip(["y", *classifiers, *detectors], measure(model, samples, kind, rng, outputs).T, strict=True))

    inside, rates = draw("id"), {}
    varying = [name for name, classifier in classifiers.items() if detection(model, classifier)]
    for kind in OOD_KINDS:
        outside = draw(kind)
        for name in varying:
            rates[name, "msp", kind] = _rates(np.abs(inside[name]), np.abs(outside[name]))
        for name in detectors if kind == "spurious_iso" else ["mahalanobis"]:
            rates["shortcut", name, kind] = _rates(inside[name], outside[name])
    return Simulation({name: float(np.mean((inside[name] > 0) != (inside["y"] > 0))) for name in classifiers}, rates)


def _rates(inside: Floats, outside: Floats) -> RatePair:
    result = ood_metrics(inside, outside)
    return RatePair(result.fpr95, result.auroc)
