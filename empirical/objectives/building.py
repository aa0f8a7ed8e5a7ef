"""An objective from its name."""

import inspect

import numpy as np
import torch

from empirical import names
from empirical.objectives.base import Objective
from theory.errors import InputError


def build_objective(text: str, counts: np.ndarray, feature_dim: int) -> Objective:
    spec = names.Spec.parse(text)
    kind = names.load(spec.entry("objective", names.OBJECTIVES))
    if not (inspect.isclass(kind) and issubclass(kind, Objective)):
        raise InputError(f"{spec.name} is not a subclass of empirical.objectives.base.Objective.")
    try:
        return kind(torch.from_numpy(counts), feature_dim, **spec.options)
    except (TypeError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        options = ", ".join(list(inspect.signature(kind).parameters)[2:]) or "none"
        raise InputError(f"Cannot make objective {text!r}: {error}. Its options: {options}.") from error
