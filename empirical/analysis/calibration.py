"""Whether there are enough validation images to set a threshold."""

import math

import numpy as np

from empirical.store.run import Run
from theory.metrics import TPR
from theory.support.errors import InputError


def sources_needed(keep: float = TPR) -> int:
    """The lowest of n independent scores keeps a share n / (n + 1) of new images, and no threshold among them more.

    >>> sources_needed(0.95), sources_needed(0.99)
    (19, 99)
    """
    return math.ceil(round(keep / (1 - keep), 6))


def enough_sources(source: np.ndarray, keep: float = TPR) -> bool:
    return len(np.unique(source)) >= sources_needed(keep)


def check_threshold(run: Run, keep: float = TPR) -> None:
    """Refuse a run whose validation images cannot give a threshold that keeps this share."""
    source = run.val.outputs.source if run.val else np.empty(0)
    if not enough_sources(source, keep):
        raise InputError(
            f"{run.path} has no threshold. Keeping {100 * keep:g}% of ID images takes at least {sources_needed(keep)} "
            f"validation images, each from a source of its own, and it has {len(np.unique(source))}. "
            "Add `val` rows and repeat the run."
        )
