"""Intervals of FPR95 and AUROC on tiny sets, and at 0 or 100%."""

import json

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

from spood.app import app
from theory.bootstrap import bootstrap, interval
from theory.metrics import ood_metrics


def intervals(inside, outside, **options):
    return bootstrap(inside, outside, **options).intervals(ood_metrics(inside, outside))


@pytest.mark.parametrize("n", [1, 10, 500])
def test_with_no_ood_image_accepted_or_all_the_intervals_are_clopper_and_pearsons(n):
    exact = stats.binomtest(0, n).proportion_ci().high
    none, every = (intervals(np.arange(1000), np.full(n, score)) for score in (-1, 1000))
    assert none["fpr95_ci"] == every["auroc_ci"] == pytest.approx([0, exact])
    assert every["fpr95_ci"] == none["auroc_ci"] == pytest.approx([1 - exact, 1])


def test_copies_of_one_source_count_as_one_image():
    found = intervals(np.arange(1000), np.full(50, -1), ood_sources=np.zeros(50))
    assert found["fpr95_ci"] == pytest.approx([0, 0.975])


@pytest.mark.parametrize(("n_id", "n_ood", "gap"), [(200, 1, 3), (200, 5, 4), (10, 100, 2), (80, 30, 4), (3, 3, 2)])
def test_the_intervals_cover_on_tiny_sets(n_id, n_ood, gap):
    rng = np.random.default_rng(0)
    found = [intervals(rng.normal(gap, 1, n_id), rng.normal(0, 1, n_ood), resamples=100) for _ in range(200)]
    truth = {"fpr95_ci": stats.norm.sf(gap + stats.norm.ppf(0.05)), "auroc_ci": stats.norm.cdf(gap / np.sqrt(2))}
    for name, value in truth.items():
        assert np.mean([each[name][0] <= value <= each[name][1] for each in found]) >= 0.93


def test_on_large_sets_the_intervals_are_the_bootstraps():
    rng = np.random.default_rng(0)
    scores = rng.normal(2, 1, 3000), rng.normal(0, 1, 3000)
    assert intervals(*scores)["fpr95_ci"] == pytest.approx(interval(bootstrap(*scores).fpr95), abs=1e-4)


def test_the_metrics_command_gives_an_honest_interval_for_one_score(tmp_path):
    np.save(tmp_path / "id.npy", np.arange(100.0))
    np.save(tmp_path / "ood.npy", [-1.0])
    printed = CliRunner().invoke(app, ["metrics", str(tmp_path / "id.npy"), str(tmp_path / "ood.npy"), "--json"])
    assert json.loads(printed.stdout)["fpr95_ci"] == pytest.approx([0, 0.975])
