"""Refusing an audit whose `--classes` are plainly not in the order of the logits."""

from collections.abc import Callable

import numpy as np

from empirical.data.groups import group_numbers
from empirical.data.image_sets import ImageSet
from empirical.tasks.task import TaskData
from theory.support.errors import InputError

FIRST_LOOK, SECOND_LOOK = 5, 60  # images of each class; the second only if another order does better on the first
MOST_IMAGES, AT_ONCE = 2000, 64
LEVEL = 1e-4  # of the sign test
LEAST_ACCURACY, TIMES_BETTER = 0.7, 6  # under the other order; an untrained network's best order often gets less

Predict = Callable[[ImageSet, np.ndarray], np.ndarray]  # the index of the top logit, for these rows of a set


def check_class_order(task: TaskData, predict: Predict) -> None:
    """A network fits its training images. Other images may be chosen to mislead it, so there every group must agree."""
    images, n_classes = task.train or task.val or task.test, len(task.classes)
    if (most := MOST_IMAGES // n_classes) < FIRST_LOOK:
        return
    for per_class in FIRST_LOOK, min(SECOND_LOOK, most):
        rows = _of_each_class(images.y, per_class)
        if not len(rows):
            return
        y = images.y[rows]
        predicted = np.concatenate([predict(images, part) for part in np.array_split(rows, -(-len(rows) // AT_ONCE))])
        logit_of = _best_order(y, predicted, n_classes)
        if np.array_equal(logit_of, np.arange(n_classes)):
            return
    as_given, reordered, moved = predicted == y, predicted == logit_of[y], logit_of[y] != y
    env = images.env[rows][moved]
    parts = y[moved] if task.train else group_numbers(y[moved], env)
    if _plainly_better(reordered[moved], as_given[moved], parts) and (task.train or not _confounded(y[moved], env)):
        order = ",".join(task.classes[index] for index in np.argsort(logit_of))
        raise InputError(
            f"--classes is not in the order of the logits. As given, the network is right on {as_given.mean():.0%} of "
            f"{len(rows)} images; with --classes {order} it is right on {reordered.mean():.0%}."
        )


def _of_each_class(y: np.ndarray, count: int) -> np.ndarray:
    """A class with too few images to judge by is left out."""
    shuffled = np.random.default_rng(0).permutation(len(y))
    chosen = [shuffled[y[shuffled] == label][:count] for label in np.flatnonzero(np.bincount(y) >= FIRST_LOOK)]
    return np.sort(np.concatenate([shuffled[:0], *chosen]))


def _best_order(y: np.ndarray, predicted: np.ndarray, n_classes: int) -> np.ndarray:
    """For each class, its logit in the order that gets most images right. Ties keep the order as given."""
    from scipy.optimize import linear_sum_assignment

    counts = np.bincount(y * n_classes + predicted, minlength=n_classes**2).reshape(n_classes, n_classes)
    return linear_sum_assignment(counts + np.eye(n_classes) / (n_classes + 1), maximize=True)[1]


def _plainly_better(new: np.ndarray, old: np.ndarray, parts: np.ndarray) -> bool:
    """Is the new order right on most images, far more often than the old one, beyond chance, and in every part?"""
    from scipy.special import bdtr

    everywhere = all(new[parts == part].sum() > old[parts == part].sum() for part in _large(parts))
    by_far = new.mean() > max(LEAST_ACCURACY, TIMES_BETTER * old.mean())
    return bool(everywhere and by_far and bdtr(old.sum(), new.sum() + old.sum(), 0.5) < LEVEL)


def _large(parts: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.bincount(parts) >= 2)


def _confounded(y: np.ndarray, env: np.ndarray) -> bool:
    """Does each environment hold one class alone? Then a short-cut that misleads looks just like a wrong order."""
    return len(set(env)) > 1 and len(set(zip(y, env, strict=True))) == len(set(env))
