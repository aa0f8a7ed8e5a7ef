"""The correlated model: the paper's, with an environment that agrees with the label as it does in the experiments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from .metrics import Floats
from .model import generator
from .support.errors import InputError, choose

MOST_CLASSES = 30  # exact rates take time in proportion to its square
LEAST_TAU = 0.1  # the integrals need ever more nodes as OOD inputs narrow to a point
MOST_B_OVER_A = 30  # likewise


@dataclass(frozen=True)
class CorrelatedModel:
    """There are K classes y, and as many environments g. In training, g is y with probability `rho`, else any other.

    The invariant evidence z is a unit normal about its class's mean, and any two means are 2a apart. With two classes,
    that is z ~ N(+-a, 1). Spurious OOD has the environments of the test set, and z ~ N(0, tau^2).
    """

    a: float
    rho: float = 0.5
    tau: float = 1.0
    b: float | None = None  # g is seen exactly, or else as z shows y, with b in place of a
    priors: tuple[float, ...] = (0.5, 0.5)  # P(y), in training and in the test set
    test_rho: float | None = None  # the test set's rho; by default, g tells nothing about y there

    def __post_init__(self) -> None:
        check_range("The number of classes", self.classes, 2, MOST_CLASSES)
        for prior in self.priors:
            check_range("A class's share", prior, 1e-6, 1)
        if abs(sum(self.priors) - 1) > 1e-9:
            raise InputError(f"The classes' shares must sum to 1, not {sum(self.priors):.10g}.")
        check_range("r", self.rho, 0, 1)
        check_range("The test set's r", self.test_rho or 0, 0, 1)
        if self.tau != 0 or self.b is not None or self.classes > 2:  # the closed forms also hold for a point
            check_range("tau", self.tau, LEAST_TAU, 10)
        check_range("b", self.b or 0, 0, 10)
        check_range("With this b and tau, a" if self.b else "a", self.a, self.least_a, 20)
        if self.b is None and not 1e-9 <= self.rho <= 1 - 1e-9:
            raise InputError(f"At r = {self.rho:g} the environment alone decides. Use r from 1e-9 to 1 - 1e-9, or b.")

    @property
    def classes(self) -> int:
        return len(self.priors)

    @property
    def least_a(self) -> float:
        """The weakest evidence for which the rates are solved."""
        return max(0.1, self.b / MOST_B_OVER_A / min(self.tau, 1)) if self.b else 0.1

    @property
    def training_groups(self) -> Floats:
        """P(y, g) in training."""
        return self._groups(self.rho)

    @property
    def test_groups(self) -> Floats:
        """P(y, g) in the test set."""
        return self._groups(1 / self.classes if self.test_rho is None else self.test_rho)

    def changed(self, **values: Any) -> Self:
        return replace(self, **values)

    def _groups(self, rho: float) -> Floats:
        given_class = np.where(np.eye(self.classes, dtype=bool), rho, (1 - rho) / (self.classes - 1))
        return np.array(self.priors)[:, None] * given_class


@dataclass(frozen=True, eq=False)
class CorrelatedSample:
    y: NDArray[np.int64]  # from 0; for spurious OOD, a class that only chose g
    g: NDArray[np.int64]
    z: Floats  # (n, K)
    z_env: Floats  # (n, K): g through noise, or one-hot if it is seen exactly


def sample_correlated(
    model: CorrelatedModel, n: int, kind: str = "test", seed: int | np.random.Generator = 0
) -> CorrelatedSample:
    """Draw n inputs of the kind `train`, `test` or `spurious`."""
    choose("kind of input", kind, ("train", "test", "spurious"))
    check_range("The number of inputs", n, 1, 10**8 // model.classes)
    rng, k = generator(seed), model.classes
    groups = model.training_groups if kind == "train" else model.test_groups
    y, g = np.divmod(rng.choice(k * k, n, p=groups.ravel()), k)
    means, noise = np.sqrt(2) * (np.eye(k) - 1 / k), rng.standard_normal((n, k))  # any two of these are 2 apart
    z = model.tau * noise if kind == "spurious" else model.a * means[y] + noise
    z_env = np.eye(k)[g] if model.b is None else model.b * means[g] + rng.standard_normal((n, k))
    return CorrelatedSample(y, g, z, z_env)


def bayes_logits(model: CorrelatedModel, inputs: CorrelatedSample) -> Floats:
    """The log of each class's probability under the training distribution, up to a constant, as (n, K).

    With two classes and g seen exactly, their difference is 2 a z + g logit(rho) + k.
    """
    likelihood = inputs.z_env if model.b is None else np.exp(np.sqrt(2) * model.b * inputs.z_env)  # of each g
    return np.sqrt(2) * model.a * inputs.z + np.log(likelihood @ model.training_groups.T)


def msp_odds(logits: Floats) -> Floats:
    """The log-odds of the top softmax probability. They rank as MSP does, and never round to a tie."""
    if logits.shape[1] == 2:
        return np.abs(logits[:, 1].astype(np.float64) - logits[:, 0])
    ordered = np.sort(logits.astype(np.float64), axis=1)
    return ordered[:, -1] - logsumexp(ordered[:, :-1], axis=1)


def shares(sizes: Sequence[float]) -> tuple[float, ...]:
    """The classes' priors, from their sizes. One number says how many even classes there are.

    >>> shares([4]), shares([30, 10])
    ((0.25, 0.25, 0.25, 0.25), (0.75, 0.25))
    """
    if len(sizes) == 1:
        if sizes[0] not in range(2, MOST_CLASSES + 1):
            raise InputError(f"Give from 2 to {MOST_CLASSES} classes, or each one's size, not {sizes[0]:g}.")
        sizes = [1] * int(sizes[0])
    for size in sizes:
        check_range("A class's size", size, 1e-12, 1e12)
    return tuple(size / sum(sizes) for size in sizes)


def check_range(name: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise InputError(f"{name} must be from {least:g} to {most:g}, not {value:g}.")
