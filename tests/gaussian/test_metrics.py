import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr
from sklearn.metrics import average_precision_score, roc_auc_score

from theory import bootstrap as module
from theory.bootstrap import bootstrap, interval, resample_counts, resampled_sums
from theory.metrics import auroc, fpr95, ood_metrics, roc_curve, threshold
from theory.support.errors import InputError

CASES = json.loads((Path(__file__).parents[1] / "cases" / "metric_cases.json").read_text())["cases"]
pytestmark = pytest.mark.filterwarnings("ignore:Every ID and OOD score")

quick = settings(derandomize=True, deadline=None, max_examples=60)
scores = st.sampled_from([-np.inf, np.inf, *range(8)])
weighted = (
    st.lists(st.tuples(scores, st.integers(0, 4)), min_size=1, max_size=30).filter(lambda s: s[0][1]).map(np.transpose)
)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_golden_cases(case):
    inside, outside = case["id_scores"], case["ood_scores"]
    result = ood_metrics(inside, outside)
    for name, value in case["expected"].items():
        assert getattr(result, name.removesuffix("_id_positive")) == pytest.approx(float(Fraction(value)), abs=1e-14)
    assert threshold(inside) == case["threshold_id_positive"]
    assert (auroc(inside, outside), fpr95(inside, outside)) == (result.auroc, result.fpr95)
    assert (result.n_id, result.n_ood) == (len(inside), len(outside))


@quick
@given(weighted, weighted)
def test_integer_weights_equal_repeated_scores(inside, outside):
    repeated = [np.repeat(values, weights.astype(int)) for values, weights in (inside, outside)]
    result = ood_metrics(inside[0], outside[0], inside[1], outside[1])
    assert astuple(result)[:5] == pytest.approx(astuple(ood_metrics(*repeated))[:5])
    assert threshold(*inside) == threshold(repeated[0])


def test_real_weights_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    is_id, weights = np.arange(500) < 300, rng.random(500)
    values = rng.normal(is_id).round(1)
    sets = values[is_id], values[~is_id], weights[is_id], weights[~is_id]
    result, (fpr, tpr) = ood_metrics(*sets), roc_curve(*sets)
    assert result.auroc == pytest.approx(roc_auc_score(is_id, values, sample_weight=weights))
    assert result.aupr_in == pytest.approx(average_precision_score(is_id, values, sample_weight=weights))
    assert result.aupr_out == pytest.approx(average_precision_score(~is_id, -values, sample_weight=weights))
    assert (result.auroc, result.fpr95) == pytest.approx((np.trapezoid(tpr, fpr), fpr[tpr >= 0.95][0]))


@pytest.mark.parametrize("weight", [0.1, 1 / 3, 0.7, 1e-9, 1 / 8500])
@pytest.mark.parametrize("n", [20, 100, 8500, 200_000])
def test_rounding_does_not_spoil_exactly_95_percent(n, weight):
    assert threshold(np.arange(n), np.full(n, weight)) == n // 20


def test_inputs_are_left_alone():
    arrays = [np.array([3.0, 1.0, 2.0]) for _ in range(4)]
    ood_metrics(*arrays)
    bootstrap(*arrays, resamples=5)
    assert all(array.tolist() == [3, 1, 2] for array in arrays)


def test_infinite_scores_are_ranked():
    assert auroc([np.inf, 0], [np.inf, -np.inf]) == 5 / 8


def test_constant_scores_warn():
    with pytest.warns(UserWarning, match="separate nothing"):
        assert astuple(ood_metrics([1, 1], [1]))[:2] == (0.5, 1)


@pytest.mark.parametrize("function", [ood_metrics, bootstrap])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, np.nan, np.nan], [1]), "2 of the 3 ID scores are NaN"),
        (([1], []), "OOD set is empty"),
        ((np.ones((3, 2)), [1]), r"shape \(3, 2\)"),
        ((["1"], [1]), "real numbers"),
        (([1, 2], [1], [1]), "2 ID scores but 1 weights"),
        (([1, 2], [1], [2, -1]), "not negative"),
        (([1, 2], [1], None, [0]), "OOD weights"),
        (([1, 2], [1], [1, np.nan]), "finite"),
    ],
)
def test_bad_input_is_named(function, arguments, message):
    with pytest.raises(InputError, match=message):
        function(*arguments)


@quick
@given(weighted, weighted, st.integers(1, 4))
def test_each_resample_equals_the_plain_metrics(inside, outside, group):
    inside, outside = (pair[:, pair[1] > 0] for pair in (inside, outside))
    sources = np.arange(inside.shape[1]) // group
    drawn = bootstrap(inside[0], outside[0], inside[1] / 7, outside[1], id_sources=sources * 10, resamples=35, seed=3)
    id_counts = resample_counts(sources[-1] + 1, resamples=35, seed=3)
    ood_counts = resample_counts(outside.shape[1], resamples=35, seed=3, side="ood")
    for at in (0, 1, 34):
        plain = ood_metrics(inside[0], outside[0], inside[1] * id_counts[at, sources], outside[1] * ood_counts[at])
        assert (drawn.auroc[at], drawn.fpr95[at]) == pytest.approx((plain.auroc, plain.fpr95))


def test_copies_of_a_source_do_not_narrow_the_interval():
    inside, outside = np.random.default_rng(0).normal([[1], [0]], size=(2, 100))
    copied = bootstrap(np.tile(inside, 4), outside, id_sources=np.tile(np.arange(100), 4))
    np.testing.assert_allclose(copied.auroc, bootstrap(inside, outside).auroc)


def test_weightless_scores_never_make_up_a_whole_resample():
    assert interval(bootstrap([5, 0], [1], [1, 0]).auroc) == (1, 1)


def test_intervals_cover_the_true_auroc():
    rng, truth = np.random.default_rng(0), ndtr(1 / np.sqrt(2))
    ends = np.array(
        [interval(bootstrap(rng.normal(1, 1, 200), rng.normal(0, 1, 200), resamples=300).auroc) for _ in range(200)]
    )
    assert 0.9 <= np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1])) <= 0.99


def test_resamples_depend_on_neither_threads_nor_the_cache_nor_the_block_size(monkeypatch):
    inside, outside = np.random.default_rng(0).normal(size=(2, 300))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: bootstrap(inside, outside, seed=11).fpr95, range(8)))
    monkeypatch.setattr(module, "_KEPT_BYTES", 0)
    monkeypatch.setattr(module, "_width", lambda _: 7)
    np.testing.assert_array_equal(results, [bootstrap(inside, outside, seed=11).fpr95] * 8)


def test_resampled_sums_use_the_same_draws():
    values, sources = np.random.default_rng(0).normal(size=(6, 2)), np.array([2, 0, 0, 1, 2, 1])
    expected = resample_counts(3, resamples=40)[:, sources] @ values
    np.testing.assert_allclose(resampled_sums(values, sources, resamples=40), expected)
