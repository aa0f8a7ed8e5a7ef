"""Drawing ID and OOD inputs from the model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .metrics import Floats
from .model import OOD_KINDS, GaussianModel, generator
from .shortcut import confident_environment, find_shortcut
from .support.errors import InputError, choose
from .support.files import atomic

KINDS = ("id", *OOD_KINDS)
MOST_NUMBERS = 10**9  # in one sample
_BATCH_NUMBERS = 2**20


@dataclass(frozen=True, eq=False)
class Sample:
    y: NDArray[np.int64]  # +1 or -1; for spurious OOD the class that z_env imitates, and for non-spurious OOD 0
    env: NDArray[np.int64]
    z_inv: Floats  # (n, s); the paper calls it z_out for OOD inputs
    z_env: Floats  # (n, d)


def sample(model: GaussianModel, n: int, kind: str = "id", seed: int | np.random.Generator = 0) -> Sample:
    """Draw n inputs of one of `KINDS`."""
    _check(model, n, kind)
    rng = generator(seed)
    y = np.where(rng.random(n) < model.eta, 1, -1)
    env = rng.choice(model.n_envs, n, p=model.env_weights)
    z_inv, z_env = rng.standard_normal((n, model.mu_inv.size)), rng.standard_normal((n, model.mu_env.shape[1]))
    if kind == "id":
        z_inv = y[:, None] * model.mu_inv + model.sigma_inv * z_inv
    else:
        z_inv = model.sigma_out * (model.across(z_inv) if kind.endswith("perp") else z_inv)
    if kind.startswith("nonspurious"):
        return Sample(np.zeros_like(y), env, z_inv, model.sigma_out * z_env)
    return Sample(y, env, z_inv, y[:, None] * model.mu_env[env] + model.sigma_env[env, None] * z_env)


def measure(
    model: GaussianModel, n: int, kind: str, seed: int | np.random.Generator, statistic: Callable[[Sample], Floats]
) -> Floats:
    """A statistic of each of n inputs, which are drawn in batches so that wide features need little memory."""
    return np.concatenate([statistic(batch) for batch in _batches(model, n, kind, seed)])


def write_sample(
    path: Path, model: GaussianModel, n: int, kind: str = "id", seed: int = 0, confidence: float | None = None
) -> None:
    """Write a CSV with columns y, env, z_inv_* and z_env_*.

    With `confidence`, each z_env is moved until the short-cut classifier gives class +1 that probability (Theorem 1).
    """
    batches = _batches(model, n, kind, seed)
    if confidence is not None:
        if kind == "id":
            raise InputError("A confidence is set on OOD inputs only. Choose a kind such as spurious_perp.")
        shortcut = find_shortcut(model)
        batches = (
            replace(batch, z_env=confident_environment(model, shortcut, confidence, batch.z_inv, batch.z_env))
            for batch in batches
        )
    widths = {"z_inv": model.mu_inv.size, "z_env": model.mu_env.shape[1]}
    with atomic(path) as partial, partial.open("w") as file:
        print("y", "env", *(f"{name}_{i}" for name, width in widths.items() for i in range(width)), sep=",", file=file)
        for batch in batches:
            np.savetxt(file, np.c_[batch.y, batch.env, batch.z_inv, batch.z_env], "%.17g", ",")


def _batches(model: GaussianModel, n: int, kind: str, seed: int | np.random.Generator) -> Iterator[Sample]:
    _check(model, n, kind)
    rng, size = generator(seed), max(1, _BATCH_NUMBERS // _width(model))
    return (sample(model, min(size, n - start), kind, rng) for start in range(0, n, size))


def _width(model: GaussianModel) -> int:
    return model.mu_inv.size + model.mu_env.shape[1]


def _check(model: GaussianModel, n: int, kind: str) -> None:
    choose("kind of input", kind, KINDS)
    most = MOST_NUMBERS // _width(model)
    if not 1 <= n <= most:
        raise InputError(f"The number of inputs must be from 1 to {most:,} for this model, not {n:,}.")
