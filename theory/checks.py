"""One verdict on a statement of the paper, and the comparisons that verdicts rest on."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .classifiers import LinearClassifier
from .logits import logistic_risks, zero_one_risks
from .metrics import Floats
from .model import GaussianModel
from .sampling import measure
from .second_routes import SAMPLES, standard_errors
from .shortcut import Shortcut

ROUNDING = 1e-9
STANDARD_ERRORS = 5.0


@dataclass(frozen=True)
class Check:
    """`error` is the gap between two routes. A counterexample must also contradict the paper, or it fails."""

    statement: str
    claim: str
    against: str  # the second route
    error: float | None  # None if the model does not meet the statement's premise
    tolerance: float = ROUNDING
    contradicts: bool | None = None  # None unless this is a counterexample

    @property
    def passed(self) -> bool:
        return self.error is None or bool(self.error <= self.tolerance and self.contradicts in (None, True))

    @property
    def verdict(self) -> str:
        if self.error is None:
            return "not applicable"
        if not self.passed:
            return "FAILS"
        return "counterexample" if self.contradicts else "holds"

    def to_json(self) -> dict[str, Any]:
        error = self.error if self.error is not None and np.isfinite(self.error) else None
        names = ("statement", "claim", "against", "verdict", "passed")
        return {name: getattr(self, name) for name in names} | {"error": error, "tolerance": float(self.tolerance)}


def sampled_risks(name: str, model: GaussianModel, classifiers: list[LinearClassifier], seed: int) -> Check:
    gaps: list[float] = []
    for classifier in classifiers:
        margins = measure(model, SAMPLES, "id", seed, classifier.margin)
        losses = (margins <= 0).astype(float), np.logaddexp(0, -margins)
        gaps += map(standard_errors, losses, both_risks(model, classifier) @ model.env_weights)
    return Check(name, "the exact 0-1 and logistic risks are right", "sampling", worst(gaps), STANDARD_ERRORS)


def with_projection(model: GaussianModel, shortcut: Shortcut) -> tuple[Floats, Floats]:
    """M_inv and M_e of the features [z_inv, t]."""
    s = model.mu_inv.size
    return np.eye(s + 1, s), np.outer(np.eye(s + 1)[-1], shortcut.p)


def both_risks(model: GaussianModel, classifier: LinearClassifier) -> Floats:
    return np.array([zero_one_risks(model, classifier), logistic_risks(model, classifier)])


def relative(found: ArrayLike, expected: ArrayLike) -> float:
    """The largest difference, relative to the largest expected value if that is above 1."""
    return float(np.abs(np.subtract(found, expected)).max() / max(1, np.abs(expected).max()))


def worst(errors: Iterable[Any]) -> float:
    """The largest error, or NaN if any is: the built-in max could pass over one."""
    return float(np.max(list(errors)))
