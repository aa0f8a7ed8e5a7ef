"""The sample metrics and their intervals, beside scikit-learn."""

import itertools
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from theory.bootstrap import bootstrap
from theory.metrics import Floats, ood_metrics

from .timing import Row, command, timed

_unused_seeds = itertools.count(1)


def point_metrics(device: str) -> Iterator[Row]:
    for n_id, n_ood in ((8_500, 5_000), (10**6, 10**6)):
        scores = _scores(n_id, n_ood)
        ours, theirs = (timed(partial(function, *scores)) for function in (ood_metrics, _all_by_scikit_learn))
        yield Row(f"five metrics, {n_id:,} + {n_ood:,} scores", ours, "scikit-learn", theirs)


def intervals(device: str) -> Iterator[Row]:
    """A first call draws its resamples; later calls on sets of the same sizes reuse them."""
    for n_id, n_ood, resamples in ((8_500, 5_000, 1000), (200_000, 200_000, 100)):
        scores, against = _scores(n_id, n_ood), "a loop over scikit-learn"
        loop = timed(partial(_loop_over_scikit_learn, *scores, resamples), 1, warm_up=False)
        work = f"{resamples:,} resamples, {n_id:,} + {n_ood:,} scores"
        yield Row(f"{work}, first call", timed(partial(_fresh_bootstrap, *scores, resamples)), against, loop)
        yield Row(f"{work}, later calls", timed(partial(bootstrap, *scores, resamples=resamples)), against, loop)


def commands(device: str) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "id.txt"), Path(folder, "ood.txt")
        for n in (5_000, 200_000):
            for path, scores in zip(paths, _scores(n, n), strict=True):
                np.savetxt(path, scores)
            yield Row(f"spood metrics, two text files of {n:,} scores", command("metrics", *paths))


def _scores(n_id: int, n_ood: int) -> tuple[Floats, Floats]:
    rng = np.random.default_rng(0)
    return rng.normal(1.5, 1, n_id), rng.normal(0, 1, n_ood)


def _labelled(inside: Floats, outside: Floats) -> tuple[Floats, Floats]:
    return np.r_[np.ones(inside.size), np.zeros(outside.size)], np.r_[inside, outside]


def _all_by_scikit_learn(inside: Floats, outside: Floats) -> object:
    labels, scores = _labelled(inside, outside)
    precisions = average_precision_score(labels, scores), average_precision_score(1 - labels, -scores)
    return roc_auc_score(labels, scores), roc_curve(labels, scores), precisions


def _loop_over_scikit_learn(inside: Floats, outside: Floats, resamples: int) -> object:
    """The leanest such loop: one curve for each resample gives both FPR95 and AUROC."""
    rng, results = np.random.default_rng(0), []
    for _ in range(resamples):
        drawn = _labelled(rng.choice(inside, inside.size), rng.choice(outside, outside.size))
        fpr, tpr, _ = roc_curve(*drawn, drop_intermediate=False)
        results.append((fpr[tpr.searchsorted(0.95)], np.trapezoid(tpr, fpr)))
    return results


def _fresh_bootstrap(inside: Floats, outside: Floats, resamples: int) -> object:
    return bootstrap(inside, outside, resamples=resamples, seed=next(_unused_seeds))


BENCHMARKS = [point_metrics, intervals, commands]
