import pytest
from made_up_runs import write_run, write_sweep

from empirical.analysis.reliance import reliance
from empirical.analysis.studies import compare
from empirical.report.answers import NONE_FIT, ONE_SEED, UNSURE, answers


def answered(runs):
    (study,) = compare(runs)
    return list(answers(study, reliance(study.focus.runs[0])).values())


def test_clear_effects_are_stated(tmp_path):
    runs = write_sweep(tmp_path, margin=7.0, seeds=4, detectors=(("energy", 0.3), ("knn", 9.0)))
    worse, grows, detector, relies = answered(runs)
    gaps = [run.evaluation["results"][0]["fpr95"] - run.evaluation["results"][1]["fpr95"] for run in runs[-4:]]
    assert worse.headline == f"{100 * sum(gaps) / 4:.0f} points worse"
    assert grows.headline.startswith("Yes")
    assert (detector.headline, relies.headline) == ("knn", "Yes")
    assert not any(answer.caveats for answer in (worse, grows, detector))


def test_noise_is_not_called_an_effect(tmp_path):
    _, grows, detector, relies = answered(write_sweep(tmp_path, shift=0.0, detectors=(("a", 0.5), ("b", 0.5))))
    assert (grows.headline, detector.headline, relies.headline) == (UNSURE, NONE_FIT, "No evidence")


def test_an_effect_in_the_other_direction_is_stated(tmp_path):
    plans = [(r, shift, seed) for r, shift in ((0.5, 4.0), (0.9, 0.0)) for seed in range(3)]
    runs = [write_run(tmp_path / f"{r}-{seed}", r=r, shift=shift, seed=seed, margin=7.0) for r, shift, seed in plans]
    assert answered(runs)[1].headline.startswith("No, easier")


def test_detectors_that_cannot_be_told_apart_are_both_named(tmp_path):
    runs = write_sweep(tmp_path, rs=(0.9,), seeds=5, margin=7.0, detectors=(("a", 0.0), ("b", 8.0), ("c", 8.0)))
    assert answered(runs)[2].headline in ("b or c", "c or b")


def test_no_detector_is_recommended_if_each_accepts_a_third_of_spurious_ood(tmp_path):
    run = write_run(tmp_path, margin=7.0, shift=2.0, counts=500, n_ood=2000, detectors=(("msp", 0.0), ("knn", 0.1)))
    assert all(0.3 < result.fpr95 < 0.5 for result in run.results if result.ood_type == "spurious")
    answer = answered([run])[2]
    assert answer.headline == NONE_FIT
    assert "--detectors presence,contrast,mahalanobis++." in answer.detail


def test_a_detector_that_accepts_ordinary_ood_is_not_recommended(tmp_path):
    run = write_run(tmp_path, margin=7.0, detectors=(("fair", 1.0), ("blind", 9.0)))
    run.evaluation["results"][3] |= {"fpr95": 0.9, "fpr95_ci": [0.85, 0.95]}
    assert run.results[2].fpr95 < run.results[0].fpr95
    assert answered([run])[2].headline == "fair"


@pytest.mark.parametrize("skill", [-20.0, 20.0])
def test_four_ood_images_neither_recommend_a_detector_nor_show_a_gap(tmp_path, skill):
    worse, _, detector, _ = answered([write_run(tmp_path, n_ood=4, detectors=(("a", 0.0), ("b", skill)))])
    assert worse.headline == UNSURE
    assert detector.headline in (UNSURE, NONE_FIT)


def test_one_seed_cannot_show_a_trend(tmp_path):
    worse, grows, *_ = answered(write_sweep(tmp_path, seeds=1, margin=7.0))
    assert grows.headline == UNSURE
    assert worse.caveats == grows.caveats == [ONE_SEED]


@pytest.mark.parametrize("control", [0.93, 0.2])
def test_a_set_that_is_detected_by_its_resizing_is_named(tmp_path, control):
    assert "resizing of backgrounds" in answered([write_run(tmp_path, control_auroc=control)])[0].caveats[0]


def test_a_test_set_that_changes_with_r_is_named(tmp_path):
    runs = [write_run(tmp_path / "a", r=0.7), write_run(tmp_path / "b", r=0.9, counts=50)]
    assert "The ID test set changes with r too." in answered(runs)[1].caveats
