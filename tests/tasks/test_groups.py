import tracemalloc

import numpy as np
import pytest

from empirical.data.groups import balanced_weights, favoured_classes, tiny_groups
from theory.metrics import threshold


@pytest.mark.parametrize("strangers", [1, 5, 9])
def test_a_few_images_from_a_third_site_hardly_move_the_threshold(strangers):
    y, env = np.arange(400) % 2, np.arange(400) // 200
    y, env = np.append(y, [0] * strangers), np.append(env, [2] * strangers)
    scores = np.append(np.arange(400.0), [-1000] * strangers)
    assert tiny_groups(y, env) == [(0, 2)]
    assert threshold(scores, balanced_weights(y, env)) == pytest.approx(20 - strangers, abs=1)


def test_many_tiny_groups_together_keep_their_own_share():
    env = np.concatenate([np.repeat([0, 1], [150, 50]), np.arange(2, 52)])
    weights = balanced_weights(np.zeros_like(env), env)
    assert np.bincount(env, weights) == pytest.approx([100, 100] + [1] * 50)


@pytest.mark.parametrize("sizes", [(68, 8), (3, 1), (4000, 20)])
def test_other_minorities_get_an_equal_share(sizes):
    env = np.repeat([0, 1], sizes)
    assert tiny_groups(np.zeros_like(env), env) == []
    assert np.bincount(env, balanced_weights(np.zeros_like(env), env)) == pytest.approx([sum(sizes) / 2] * 2)


def test_a_thousand_classes_in_a_hundred_environments_take_little_memory():
    y, env = np.arange(3000) % 1000, np.arange(3000) // 30
    tracemalloc.start()
    balanced_weights(y, env), tiny_groups(y, env), favoured_classes(y, env, 1000, 100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6
