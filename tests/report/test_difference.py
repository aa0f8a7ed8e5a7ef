import numpy as np
import pytest
from made_up_runs import write_run, write_sweep
from scipy import stats

from empirical.analysis.difference import Measured, paired_difference
from theory.support.errors import InputError

RESAMPLES = 256


def test_the_difference_is_that_of_the_means_over_seeds(tmp_path):
    runs = write_sweep(tmp_path, rs=(0.8,))
    found = paired_difference(runs, "mahalanobis", "msp", "backgrounds")
    for metric, sign in (("fpr95", -1), ("auroc", 1)):
        gaps = [run.evaluation["results"][4][metric] - run.evaluation["results"][0][metric] for run in runs]
        assert found[metric].mean == pytest.approx(np.mean(gaps))
        assert found[metric].clear
        assert np.sign(found[metric].mean) == sign


def test_two_detectors_that_agree_can_differ_only_on_images_that_the_set_missed(tmp_path):
    runs = write_sweep(tmp_path, rs=(0.8,), detectors=(("msp", 0.0), ("twin", 0.0)))
    unseen = stats.binomtest(0, runs[0].results[0].n_ood).proportion_ci().high
    assert paired_difference(runs, "twin", "msp", "backgrounds")["fpr95"].ci == pytest.approx((-unseen, unseen))


@pytest.mark.parametrize(("n_ood", "clear"), [(4, False), (8, True)])
def test_detectors_that_disagree_on_every_image_differ_clearly_when_the_sign_test_says_so(tmp_path, n_ood, clear):
    run = write_run(tmp_path, n_ood=n_ood, detectors=(("bad", -50.0), ("good", 50.0)))
    found = paired_difference([run], "bad", "good", "backgrounds")["fpr95"]
    assert (found.mean, found.clear) == (1, clear) == (1, stats.binomtest(0, n_ood).pvalue < 0.05)


def test_without_noise_from_images_the_intervals_are_students():
    def steady(values):
        return Measured({seed: np.full((1 + RESAMPLES, 2), value) for seed, value in enumerate(values)})

    first, second = [0.3, 0.5, 0.35, 0.42], [0.1, 0.2, 0.22, 0.12]
    paired = (steady(first) - steady(second)).differences()["fpr95"]
    assert paired.ci == pytest.approx(tuple(stats.ttest_rel(first, second).confidence_interval()))
    apart = steady(first).change_from(steady([0.1] * 3))["fpr95"]
    assert np.add(apart.ci, 0.1) == pytest.approx(tuple(stats.ttest_1samp(first, 0).confidence_interval()))


@pytest.mark.parametrize("seeds", [2, 3])
def test_the_interval_covers_with_few_seeds(seeds):
    rng = np.random.default_rng(0)

    def wrongly_clear():
        images = rng.normal(0, 0.2) + np.r_[0, rng.normal(0, 0.2, RESAMPLES)][:, None] * [1, 1]
        return Measured({seed: images + rng.normal() for seed in range(seeds)}).differences()["fpr95"].clear

    assert 0.005 < np.mean([wrongly_clear() for _ in range(2000)]) < 0.05


def test_with_one_seed_the_interval_has_the_width_that_fresh_images_give(tmp_path):
    plan = {"counts": 500, "n_ood": 2000, "detectors": (("a", 0.0), ("b", 3.0))}
    runs = [write_run(tmp_path / str(seed), seed=seed, **plan) for seed in range(30)]
    found = [paired_difference([run], "b", "a", "backgrounds")["auroc"] for run in runs]
    claimed = np.mean([each.ci[1] - each.mean for each in found]) / 1.96
    assert claimed == pytest.approx(np.std([each.mean for each in found]), rel=0.3)


def test_runs_that_differ_in_more_than_the_seed_are_refused(tmp_path):
    runs = write_sweep(tmp_path, seeds=1)
    with pytest.raises(InputError, match="3 settings"):
        paired_difference(runs, "energy", "msp", "backgrounds")
    with pytest.raises(InputError, match="Choose from: msp, energy"):
        paired_difference(runs[:1], "knn", "msp", "backgrounds")
