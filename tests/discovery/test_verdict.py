"""The verdict on made-up logits, where it is known what moves them."""

import json

import numpy as np
import pytest

from empirical.analysis.contrasts import difference
from empirical.analysis.verdict import judge
from empirical.store.schema import SetOutputs

CLASSES, ENVS = ["a", "b"], ["left", "right"]
SKEWED, EVEN = np.array([[270, 30], [30, 270]]), np.full((2, 2), 150)


def outputs(logit, y, env, source=None, seed=0, **attributes):
    logit = logit + np.random.default_rng(seed).normal(0, 0.3, len(y))
    source = np.arange(len(y)) if source is None else source
    return SetOutputs(np.column_stack([-logit, logit]), y, env, np.ones(len(y)), source, y[:0], y[:0], attributes)


def groups(counts):
    return np.divmod(np.repeat(np.arange(4), counts.ravel()), 2)


def unedited(network, counts=EVEN, **options):
    y, env = groups(counts)
    return outputs(network(y, env), y, env, **options)


def pasted(network, trace=0.0):
    """Most backgrounds once held the class that their environment favours, and `trace` of it is left."""
    removed, env = (values.repeat(2) for values in groups(SKEWED // 3))
    y, source = np.arange(len(env)) % 2, np.arange(len(env)) // 2
    return outputs(network(y, env) + trace * removed, y, env, source, removed=removed, panel=source % 6)


def honest(y, env):
    return y - 0.5


def shortcut(y, env):
    return y + 0.8 * env - 0.9


def answer(test, on_pasted=None, counts=SKEWED):
    return judge(test, CLASSES, ENVS, counts, on_pasted).answer


@pytest.mark.parametrize("counts", [SKEWED, EVEN, None])
def test_a_shortcut_is_found_whether_or_not_the_data_shows_its_direction(counts):
    verdict = judge(unedited(shortcut), CLASSES, ENVS, counts, pasted(shortcut))
    assert verdict.answer == "relies" and len(verdict.evidence) == 2 and verdict.decisive.images == "unedited"
    assert all(pull.ci[0] < 0.8 < pull.ci[1] for pull in verdict.pulls)
    assert json.loads(json.dumps(verdict.to_json()))["verdict"] == "relies"
    assert {answer(unedited(honest, seed=seed), pasted(honest), counts) for seed in range(10)} == {"no_evidence"}


@pytest.mark.parametrize(
    ("gap", "shift", "expected"),
    [(5, 1.5, "relies"), (10, 0.6, "no_evidence"), (5, 0.75, "cannot_tell"), (0.3, 0.15, "cannot_tell")],
)
def test_a_shortcut_is_large_against_both_the_gap_and_the_spread(gap, shift, expected):
    """The noise has a spread of 0.3."""

    def network(y, env):
        return gap * y + shift * env

    assert answer(unedited(network), pasted(network)) == expected


def test_a_pull_that_is_large_on_pasted_images_needs_only_a_clear_one_on_unedited_images():
    def slight(y, env):
        return y + 0.15 * env

    verdict = judge(unedited(slight, 4 * EVEN), CLASSES, ENVS, SKEWED, pasted(shortcut))
    assert verdict.answer == "relies" and verdict.decisive.images == "pasted"
    assert answer(unedited(slight, 4 * EVEN), pasted(slight)) == "cannot_tell"
    assert answer(unedited(slight, 4 * EVEN), pasted(shortcut), counts=EVEN) == "cannot_tell"


@pytest.mark.parametrize(("counts", "expected"), [(SKEWED, "relies"), (EVEN, "cannot_tell")])
def test_a_pull_just_within_the_spread_counts_only_if_the_data_teaches_it(counts, expected):
    def weak(y, env):
        return 0.5 * y + 0.25 * env

    assert answer(unedited(weak, 4 * EVEN), pasted(weak), counts) == expected


def test_an_environment_that_leans_less_still_gives_counter_examples():
    """The first and the last environment hold one class each, so all the evidence lies in the two between."""
    counts = np.array([[100, 30, 10, 0], [0, 10, 30, 100]])
    y, env = np.divmod(np.repeat(np.arange(8), counts.ravel()), 4)
    for network, expected in (shortcut, "relies"), (honest, "no_evidence"):
        test = outputs(network(y, env / 3), y, env)
        assert judge(test, CLASSES, list("pqrs"), counts).answer == expected


def test_a_model_that_is_moved_by_something_untested_is_not_cleared():
    def hidden(y, env):
        return y + 3 * (np.arange(len(y)) % 2)

    verdict = judge(unedited(hidden), CLASSES, ENVS, SKEWED)
    assert verdict.answer == "cannot_tell" and "not tested" in verdict.sentence


def test_a_harder_environment_is_no_shortcut():
    def harder(y, env):  # on the right, every image looks more like b
        return np.where(env == 1, 0.5, y - 0.5)

    verdict = judge(unedited(harder), CLASSES, ENVS, SKEWED, pasted(harder))
    assert verdict.answer != "relies" and "harder" in verdict.evidence[0]


def test_environments_that_leak_the_class_and_traces_of_the_object_are_no_shortcut():
    """The objects on the right look more like b, and so does what is left of them; the surroundings do nothing."""
    assert answer(unedited(shortcut), pasted(honest, trace=1.0)) == "cannot_tell"


def test_an_effect_of_editing_alone_is_no_shortcut():
    assert answer(unedited(honest), pasted(shortcut)) == "no_evidence"


def test_nothing_is_claimed_without_images_to_compare():
    confounded, one_env = np.array([[100, 0], [1, 100]]), np.array([[100, 0], [100, 0]])
    for network in honest, shortcut:
        assert answer(unedited(network, confounded), counts=confounded) == "cannot_tell"
        assert answer(unedited(network, one_env), counts=None) == "cannot_tell"
    assert answer(unedited(lambda y, env: 0.0 * y)) == "cannot_tell"
    y = groups(EVEN)[0]
    assert judge(outputs(y - 0.5, y, np.full(len(y), -1)), CLASSES, []).answer == "cannot_tell"


def test_swaps_compare_each_object_with_itself():
    y, env, source = np.repeat(np.arange(40) % 2, 2), np.arange(80) % 2, np.arange(80) // 2
    for network, expected in (shortcut, "relies"), (honest, "no_evidence"):
        swapped = outputs(network(y, env), y, env, source)
        assert judge(swapped, CLASSES, ENVS, SKEWED, swapped=swapped).answer == expected


def test_a_difference_is_the_regression_coefficient_and_counts_a_source_once():
    rng = np.random.default_rng(0)
    side, stratum, values = rng.choice([-1, 1], 60), rng.integers(3, size=60), rng.normal(size=60)
    design = np.column_stack([side > 0, np.eye(3)[stratum]])
    coefficients, [squares], *_ = np.linalg.lstsq(design, values)
    once = difference(values, side, stratum, np.arange(60))
    assert once.size == pytest.approx(coefficients[0])
    assert 1 - 1e-9 <= once.error / np.sqrt(squares / 56 * np.linalg.inv(design.T @ design)[0, 0]) < 1.2
    copied = difference(*(each.repeat(5) for each in (values, side, stratum, np.arange(60))))
    assert (copied.size, copied.error, copied.sources) == pytest.approx((once.size, once.error, once.sources))


def test_a_side_between_the_two_counts_in_proportion():
    rng = np.random.default_rng(0)
    side, stratum, values = rng.uniform(-1, 1, 60), rng.integers(3, size=60), rng.normal(size=60)
    slope = np.linalg.lstsq(np.column_stack([side, np.eye(3)[stratum]]), values)[0][0]
    assert difference(values, side, stratum, np.arange(60)).size == pytest.approx(2 * slope)
