"""Whom a detector's threshold falls on: the ID images that it rejects and the OOD images that it accepts, by group."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from empirical.analysis.calibration import calibration, group_name, has_threshold
from empirical.analysis.figures import Comparison, outside_tiny_groups
from empirical.data.groups import group_numbers
from empirical.data.image_sets import UNKNOWN
from empirical.store.run import Run

Shares = dict[tuple[str, str], dict[str, list[float]]]  # by group and then by detector, a share for each seed


def rejected(results: pd.DataFrame) -> Shares:
    """By class and environment, without the tiny groups."""
    shares: Shares = defaultdict(lambda: defaultdict(list))
    for row in results.drop_duplicates(["detector", "seed"]).itertuples():
        data, test = row.run.data, row.run.test.outputs
        weight = test.weight * outside_tiny_groups(test.y, test.env)
        for y, env, share in _shares(row.comparison.id_scores < row.comparison.threshold, test.y, test.env, weight):
            if UNKNOWN not in (y, env):
                shares[data.classes[y], data.envs[env]][row.detector].append(share)
    return shares


def accepted(results: pd.DataFrame) -> Shares:
    """By OOD set and environment."""
    shares: Shares = defaultdict(lambda: defaultdict(list))
    for row in results.sort_values("ood_type", ascending=False, kind="stable").itertuples():  # spurious first
        ood, kept = row.comparison.ood.outputs, row.comparison.ood_scores >= row.comparison.threshold
        for _, env, share in _shares(kept, np.zeros_like(ood.env), ood.env, ood.weight):
            shares[row.ood_set, "none known" if env == UNKNOWN else row.run.data.envs[env]][row.detector].append(share)
    return shares


def rejected_by_group(run: Run, detector: str, threshold: float) -> dict[str, float]:
    """Of the test images, under the names that a calibration gives the groups."""
    test = run.test.outputs
    shares = _shares(run.test.scores(detector) < threshold, test.y, test.env, test.weight)
    return {group_name(run.data, y, env): share for y, env, share in shares}


def accepted_as_deployed(comparison: Comparison, keep: float, overall: bool) -> float | None:
    """The share of the OOD set that the deployed threshold accepts, if the run has one."""
    if not has_threshold(comparison.run, keep):
        return None
    deployed = calibration(comparison.run, comparison.detector, keep, overall=overall)
    return comparison.ood.accepted(comparison.detector, deployed.threshold)


def _shares(chosen: np.ndarray, y: np.ndarray, env: np.ndarray, weight: np.ndarray) -> Iterator[tuple[int, int, float]]:
    """Each group's class and environment, and the share of its weight that is chosen."""
    _, first, group = np.unique(group_numbers(y, env), return_index=True, return_inverse=True)
    for row, part, whole in zip(first, np.bincount(group, weight * chosen), np.bincount(group, weight), strict=True):
        if whole:
            yield y[row], env[row], float(part / whole)
