"""The paper's Gaussian model (Section 5), and the four kinds of OOD input that it is tested on."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .metrics import Floats
from .support.config import read_config
from .support.errors import InputError, choose

# spurious: z_e is distributed as in training; nonspurious: z_e ~ N(0, sigma_out^2 I).
# iso: z_inv ~ N(0, sigma_out^2 I); perp: the same, without its component along mu_inv.
OOD_KINDS = ("spurious_perp", "spurious_iso", "nonspurious_perp", "nonspurious_iso")

MOST_ENVIRONMENTS = 256  # comparing every Bayes classifier on every pair of environments is cubic
MOST_SEPARATION = 1e7  # in standard deviations; rates lose one digit to rounding for each factor of ten
LEAST_SEPARATION = 1e-6
_LARGEST = 1e30


@dataclass(frozen=True, eq=False, init=False)
class GaussianModel:
    """P(y = 1) = eta and P(e) = env_weights[e], independently. Given both, and again independently,
    z_inv ~ N(y mu_inv, sigma_inv^2 I) and z_e ~ N(y mu_env[e], sigma_env[e]^2 I).

    Environments weigh the same unless told otherwise, and sigma_out defaults to sigma_inv.

    >>> GaussianModel(mu_inv=[3, 4], sigma_inv=2, mu_env=[[1, 0], [0, 1]]).a
    2.5
    """

    mu_inv: Floats  # (s,)
    sigma_inv: float
    mu_env: Floats  # (envs, d)
    sigma_env: Floats  # (envs,)
    env_weights: Floats  # (envs,)
    eta: float
    sigma_out: float

    def __init__(
        self,
        *,
        mu_inv: ArrayLike,
        mu_env: ArrayLike,
        sigma_inv: float = 1.0,
        sigma_env: ArrayLike = 1.0,
        env_weights: ArrayLike | None = None,
        eta: float = 0.5,
        sigma_out: float | None = None,
    ) -> None:
        means = _numbers("mu_env", mu_env, 2)
        envs = len(means)
        if envs > MOST_ENVIRONMENTS:
            raise InputError(f"mu_env has {envs} environments. At most {MOST_ENVIRONMENTS} are supported.")
        vars(self).update(
            mu_inv=_numbers("mu_inv", mu_inv, 1),
            sigma_inv=float(_numbers("sigma_inv", sigma_inv, 0)),
            mu_env=means,
            sigma_env=_numbers("sigma_env", [sigma_env] * envs if np.isscalar(sigma_env) else sigma_env, 1),
            env_weights=_numbers("env_weights", [1 / envs] * envs if env_weights is None else env_weights, 1),
            eta=float(_numbers("eta", eta, 0)),
            sigma_out=float(_numbers("sigma_out", sigma_inv if sigma_out is None else sigma_out, 0)),
        )
        self._check()
        vars(self).update(env_weights=self.env_weights / self.env_weights.sum())

    def _check(self) -> None:
        for name in ("sigma_env", "env_weights"):
            if (length := len(getattr(self, name))) != self.n_envs:
                raise InputError(f"mu_env has {self.n_envs} rows but {name} has {length}. Give one per environment.")
        for name in ("sigma_inv", "sigma_env", "sigma_out"):
            if (least := np.min(getattr(self, name))) < 1 / _LARGEST:
                raise InputError(f"{name} must be positive (at least {1 / _LARGEST:g}), not {least:g}.")
        if not 0 < self.eta < 1:
            raise InputError(f"eta is P(y = 1), so it must lie strictly between 0 and 1, not {self.eta:g}.")
        if (least := self.env_weights.min()) < 0:
            raise InputError(f"env_weights must not be negative, but one is {least:g}.")
        if abs((total := self.env_weights.sum()) - 1) > 1e-6:
            raise InputError(f"env_weights must sum to 1, not {total:.7g}. Leave them out for equal weights.")
        if self.a < LEAST_SEPARATION:
            raise InputError(f"|mu_inv| / sigma_inv must be at least {LEAST_SEPARATION:g}, not {self.a:g}.")
        if (widest := max(self.a, *np.linalg.norm(self.mu_env, axis=1) / self.sigma_env)) > MOST_SEPARATION:
            raise InputError(
                f"A class mean lies {widest:g} standard deviations from the origin. "
                f"Rates are accurate up to {MOST_SEPARATION:g}, so use smaller means or a smaller beta."
            )

    @property
    def n_envs(self) -> int:
        return len(self.mu_env)

    @property
    def a(self) -> float:
        """The invariant margin, |mu_inv| / sigma_inv."""
        return float(np.linalg.norm(self.mu_inv) / self.sigma_inv)

    @property
    def k(self) -> float:
        """The prior log-odds of class +1."""
        return float(np.log(self.eta / (1 - self.eta)))

    @property
    def priors(self) -> Floats:
        """P(y) for y = +1, -1."""
        return np.array([self.eta, 1 - self.eta])

    def across(self, z: Floats) -> Floats:
        """Vectors (..., s) without their component along mu_inv."""
        direction = self.mu_inv / np.linalg.norm(self.mu_inv)
        return z - (z @ direction)[..., None] * direction

    def changed(self, **values: Any) -> Self:
        return replace(self, **values)

    def to_json(self) -> dict[str, Any]:
        """What a model file holds."""
        return {field.name: np.asarray(getattr(self, field.name)).tolist() for field in fields(self)}


def default_model() -> GaussianModel:
    """Two environments that agree along one axis: a = 2 and beta = 1."""
    return GaussianModel(mu_inv=[2, 0], mu_env=[[1, 1, 0], [1, -1, 0]])


def random_model(seed: int = 0) -> GaussianModel:
    """A small model with nothing symmetric about it and fewer environments than dimensions."""
    rng = generator(seed)
    envs = int(rng.integers(2, 5))
    return GaussianModel(
        mu_inv=rng.normal(size=rng.integers(2, 5)),
        sigma_inv=rng.uniform(0.7, 1.5),
        mu_env=rng.normal(0.5, 1, (envs, envs + rng.integers(1, 4))),
        sigma_env=rng.uniform(0.7, 1.5, envs),
        env_weights=rng.dirichlet(np.full(envs, 4)),
        eta=rng.uniform(0.2, 0.8),
    )


def load_model(path: Path) -> GaussianModel:
    """Read a JSON or TOML file whose keys are `GaussianModel`'s arguments."""
    choose("kind of model file", path.suffix.lower(), (".json", ".toml"))
    values = read_config(path)
    try:
        for key in values:
            choose("key", key, [field.name for field in fields(GaussianModel)])
        if missing := sorted({"mu_inv", "mu_env"} - set(values)):
            raise InputError(f"Add {' and '.join(missing)}.")
        return GaussianModel(**values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def generator(seed: int | np.random.Generator) -> np.random.Generator:
    if isinstance(seed, int) and seed < 0:
        raise InputError(f"The seed must not be negative, but is {seed}.")
    return np.random.default_rng(seed)


def _numbers(name: str, value: object, ndim: int) -> Floats:
    shape = ("a number", "a list of numbers", "a list of equally long lists of numbers, one per environment")[ndim]
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.empty(0)  # ragged
    if array.dtype.kind not in "iuf" or array.ndim != ndim or not array.size:
        raise InputError(f"{name} must be {shape}, not {' '.join(repr(value)[:60].split())}.")
    if not np.abs(array).max() <= _LARGEST:
        raise InputError(f"{name} must be finite and at most {_LARGEST:g} in size, not {np.abs(array).max():g}.")
    return array.astype(np.float64)
