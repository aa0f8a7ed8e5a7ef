"""`--classes` in the wrong order are refused, and a network that is merely bad is not."""

from types import SimpleNamespace

import numpy as np
import pytest

from empirical.runs.class_order import check_class_order
from theory.support.errors import InputError


def check(y, env, predicted, split="test"):
    classes = tuple("abcdefghijklmnopqrstuvwxyz"[: y.max() + 1])
    sets = {"train": None, "val": None, "test": None} | {split: SimpleNamespace(y=y, env=env)}
    check_class_order(SimpleNamespace(classes=classes, **sets), lambda _, rows: predicted[rows])


def noisy(right, accuracy, rng):
    return np.where(rng.random(len(right)) < accuracy, right, rng.integers(right.max() + 1, size=len(right)))


@pytest.mark.parametrize(("logit_of", "order"), [([1, 0], "b,a"), ([1, 2, 0], "c,a,b"), ([0, 1, 4, 3, 2], "a,b,e,d,c")])
@pytest.mark.parametrize("split", ["train", "test"])
def test_the_order_that_fits_is_named(logit_of, order, split):
    rng, y = np.random.default_rng(0), np.arange(300) % len(logit_of)
    with pytest.raises(InputError, match=f"--classes {order} it is right"):
        check(y, rng.integers(2, size=300), noisy(np.array(logit_of)[y], 0.9, rng), split)


@pytest.mark.parametrize("n_classes", [2, 5, 26])
@pytest.mark.parametrize("per_class", [1, 5, 60])
def test_a_weak_random_or_constant_network_is_not_blamed_on_the_order(n_classes, per_class):
    rng, y = np.random.default_rng(0), np.arange(n_classes * per_class) % n_classes
    for accuracy in [0, 0.2, 0.6] * 10:
        assert check(y, 0 * y, noisy(y, accuracy, rng), "train") is None
    assert check(y, 0 * y, 0 * y + 1, "train") is None


@pytest.mark.parametrize("against", [0.9, 1.0])
def test_a_short_cut_on_a_test_set_that_reverses_it_is_no_wrong_order(against):
    y = np.arange(400) % 2
    env = np.where(np.random.default_rng(0).random(400) < against, 1 - y, y)
    assert check(y, env, predicted=env) is None
