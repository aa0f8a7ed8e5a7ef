"""Scores are uniform wherever a rate is checked, so that a threshold t keeps a share 1 - t exactly."""

import json

import numpy as np
import pytest

from theory.conformal import Calibration, calibrate, sources_needed
from theory.support.errors import InputError


def awkward(seed):
    """Ties, infinities, groups of every size, and sources that span groups."""
    rng = np.random.default_rng(seed)
    scores = rng.choice([-np.inf, *range(30), np.inf], 150) if seed % 2 else rng.normal(size=150)
    return scores, rng.choice(list("abcd"), 150, p=[0.6, 0.3, 0.08, 0.02]), rng.integers(90, size=150)


@pytest.mark.parametrize(("n", "keep", "rank"), [(19, 0.95, 1), (38, 0.95, 1), (39, 0.95, 2), (99, 0.9, 10)])
def test_independent_images_give_the_textbook_order_statistic(n, keep, rank):
    found = calibrate(np.arange(1, n + 1), keep=keep)
    assert found.threshold == rank
    assert found.p_values([0, 1, 2.5, n]) == pytest.approx(np.array([1, 2, 3, n + 1]) / (n + 1))


def test_each_group_is_kept_at_its_own_promise_and_the_tightest_no_more():
    """The rare group lies so far down that it alone sets the threshold."""
    rng = np.random.default_rng(0)
    for rare, rate in (39, 0.95), (4, 0.8):
        groups = ["common"] * 60 + ["rare"] * rare
        found = [calibrate(np.r_[1 + rng.random(60), rng.random(rare)], groups) for _ in range(500)]
        kept = 1 - np.array([each.threshold for each in found])
        assert (found[0].set_by, found[0].groups[1].rate) == ("rare", rate)
        assert kept.mean() == pytest.approx(rate, abs=3 * kept.std() / np.sqrt(len(kept)))


def test_the_promise_holds_where_a_sources_images_are_alike_and_counting_images_breaks_it():
    rng = np.random.default_rng(0)
    by_source, by_image = [], []
    for _ in range(500):
        score = rng.random(19)
        source = np.repeat(np.arange(19), np.where(score > 0.5, 10, 1))  # the easy ones were photographed more
        by_source.append(1 - calibrate(score[source], sources=source).threshold)
        by_image.append(1 - calibrate(score[source]).threshold)
    assert np.mean(by_source) == pytest.approx(0.95, abs=0.007)
    assert np.mean(by_image) < 0.85


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("keep", [0.5, 2 / 3, 0.8, 0.9, 0.95])
def test_p_values_are_the_definition_and_give_the_thresholds_verdicts(seed, keep):
    scores, groups, sources = awkward(seed)
    found, new = calibrate(scores, groups, sources, keep), np.r_[scores[:40], -np.inf, -9, 0.5, 99, np.inf]

    def in_group(rows, score):
        shares = [np.mean(scores[rows & (sources == each)] <= score) for each in set(sources[rows])]
        return (1 + sum(shares)) / (len(shares) + 1) if any(shares) or len(shares) >= sources_needed(keep) else 0

    members = [groups == name for name in set(groups)] + [groups == groups]
    assert found.p_values(new) == pytest.approx([max(in_group(rows, each) for rows in members) for each in new])
    new = np.r_[scores, new]
    assert np.array_equal(found.p_values(new) > 1 - keep, new >= found.threshold)
    assert Calibration.from_json(json.loads(json.dumps(found.to_json(), allow_nan=False))) == found


def test_the_promise_names_the_groups_with_too_few_sources_or_none():
    groups, sources = ["a"] * 30 + ["b"] * 30, [*range(30), *[40, 41, 42] * 10]
    found = calibrate(np.arange(60), groups, sources, expected="abc")
    assert [(each.sources, each.rate) for each in found.groups] == [(30, 0.95), (3, 0.75), (0, 0)]
    assert found.promise == (
        "On average, at least 95% of ID images in 1 of the 3 groups are kept. For that, a group needs validation "
        "images from 19 sources. The promise is only 75% for b (which has 3). There are none, and so no promise, for c."
    )
    assert found.p_values(np.nan) <= 0.05


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"keep": 95}, "between 0 and 1"),
        ({"keep": 1}, "between 0 and 1"),
        ({"keep": np.nan}, "between 0 and 1"),
        ({"keep": 0.99}, "at least 99 validation images.* there are 40"),
        ({"sources": np.arange(40) // 10}, "at least 19 validation images.* there are 4"),
        ({"groups": ["a"]}, "40 scores but groups"),
        ({"scores": [np.nan] * 40}, "are NaN"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        calibrate(**{"scores": np.arange(40)} | arguments)
