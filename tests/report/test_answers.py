import pytest
from made_up_runs import write_run, write_sweep

from empirical.analysis.reliance import reliance
from empirical.analysis.studies import compare
from empirical.report.answers import ONE_SEED, UNSURE, answers


def answered(runs):
    (study,) = compare(runs)
    return list(answers(study, reliance(study.focus.runs[0])).values())


def test_clear_effects_are_stated(tmp_path):
    runs = write_sweep(tmp_path, margin=7.0, seeds=4, detectors=(("energy", 0.3), ("knn", 5.0)))
    worse, grows, detector, relies = answered(runs)
    gaps = [run.evaluation["results"][0]["fpr95"] - run.evaluation["results"][1]["fpr95"] for run in runs[-4:]]
    assert worse.headline == f"{100 * sum(gaps) / 4:.0f} points worse"
    assert grows.headline.startswith("Yes")
    assert (detector.headline, relies.headline) == ("knn", "Yes")
    assert not any(answer.caveats for answer in (worse, grows, detector))


def test_noise_is_not_called_an_effect(tmp_path):
    _, grows, detector, relies = answered(write_sweep(tmp_path, shift=0.0, detectors=(("a", 0.5), ("b", 0.5))))
    assert (grows.headline, detector.headline, relies.headline) == (UNSURE, UNSURE, "No evidence")


def test_an_effect_in_the_other_direction_is_stated(tmp_path):
    plans = [(r, shift, seed) for r, shift in ((0.5, 4.0), (0.9, 0.0)) for seed in range(3)]
    runs = [write_run(tmp_path / f"{r}-{seed}", r=r, shift=shift, seed=seed, margin=7.0) for r, shift, seed in plans]
    assert answered(runs)[1].headline.startswith("No, easier")


def test_detectors_that_cannot_be_told_apart_are_both_named(tmp_path):
    runs = write_sweep(tmp_path, rs=(0.9,), seeds=5, margin=7.0, detectors=(("a", 0.0), ("b", 4.0), ("c", 4.0)))
    assert answered(runs)[2].headline in ("b or c", "c or b")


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
