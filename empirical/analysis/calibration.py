"""The threshold that is deployed with a run's detector, from its stored validation scores."""

from dataclasses import replace
from itertools import product

import numpy as np

from empirical.data.image_sets import UNKNOWN
from empirical.store.run import Run
from empirical.store.schema import DataFacts
from theory.conformal import Calibration, calibrate, sources_needed
from theory.metrics import TPR
from theory.support.errors import InputError


def calibration(run: Run, detector: str, keep: float = TPR, *, overall: bool = False) -> Calibration:
    """Keep this share of each class in each environment; or, if `overall`, only of all validation images together."""
    check_threshold(run, keep)
    assert run.val
    scores, val, data = run.val.scores(detector), run.val.outputs, run.data
    pairs = product(range(len(data.classes)), range(len(data.envs)) or [UNKNOWN])
    expected = [group_name(data, y, env) for y, env in pairs]
    groups = [group_name(data, y, env) for y, env in zip(val.y.tolist(), val.env.tolist(), strict=True)]
    found = calibrate(scores, None if overall else groups, val.source, keep, () if overall else expected)
    if "val" in run.needs(detector):
        return replace(found, caveat=f"For {detector}, which was tuned on the validation images, this is approximate.")
    return found


def group_name(data: DataFacts, y: int, env: int) -> str:
    if not data.envs:
        return data.classes[y]
    return f"{data.classes[y]} in {'an unknown environment' if env == UNKNOWN else data.envs[env]}"


def validation_sources(run: Run) -> int:
    return len(np.unique(run.val.outputs.source)) if run.val else 0


def has_threshold(run: Run, keep: float = TPR) -> bool:
    return validation_sources(run) >= sources_needed(keep)


def enough_sources(source: np.ndarray) -> bool:
    return len(np.unique(source)) >= sources_needed()


def check_threshold(run: Run, keep: float) -> None:
    """Refuse a run whose validation images cannot give a threshold that keeps this share."""
    if not has_threshold(run, keep):
        raise InputError(
            f"{run.path} has no threshold. Keeping {100 * keep:g}% of ID images takes at least "
            f"{sources_needed(keep):,} validation images, each from a source of its own, and it has "
            f"{validation_sources(run):,}. Add `val` rows and repeat the run, or lower --keep."
        )
