import subprocess
import sys

import numpy as np
import pytest
from made_up_runs import write_run, write_sweep

from empirical.analysis.results import results_frame, where
from empirical.analysis.studies import compare, without_paths


def test_the_frame_has_a_row_for_each_result_of_any_data_set_and_one_for_a_run_without(tmp_path):
    runs = [write_run(tmp_path / "a"), write_run(tmp_path / "b", name="other", detectors=())]
    frame = results_frame(runs)
    assert frame.groupby(["dataset", "arch"]).size().to_dict() == {("made-up", "resnet18"): 6, ("other", "resnet18"): 1}
    assert list(frame.fpr95.dropna()) == [result.fpr95 for result in runs[0].results]
    assert list(compare(runs)[1].accuracies.accuracy) == [runs[1].accuracy]


def test_a_condition_gives_the_mean_and_sample_deviation_over_seeds(tmp_path):
    runs = write_sweep(tmp_path, rs=(0.9, 0.7), objectives=("irm", "erm"))
    (study,) = compare(runs)
    assert list(study.accuracies.condition) == ["erm, r = 0.7", "erm, r = 0.9", "irm, r = 0.7", "irm, r = 0.9"]
    values = [run.evaluation["results"][0]["fpr95"] for run in runs[:3]]
    (row,) = where(study.means, objective="irm", r=0.9, detector="msp", ood_set="backgrounds").itertuples()
    assert (row.fpr95, row.fpr95_sd, row.seeds) == pytest.approx((np.mean(values), np.std(values, ddof=1), 3))


@pytest.mark.parametrize(
    "change", [{"origin": "other"}, {"protocol": "released"}, {"half": "dev"}, {"recipe": "other"}, {"counts": 50}]
)
def test_runs_of_different_settings_are_never_averaged(tmp_path, change):
    first, second = compare([write_run(tmp_path / "a"), write_run(tmp_path / "b", seed=1, **change)])
    assert len(first.runs) == len(second.runs) == 1
    assert first.title != second.title


@pytest.mark.parametrize("change", [{"source": "edited"}, {"images": "other"}])
def test_one_name_for_two_detectors_or_sets_is_never_averaged(tmp_path, change):
    (study,) = compare([write_run(tmp_path / "a"), write_run(tmp_path / "b", seed=1, **change)])
    assert list(study.means.seeds) == [1] * 12


def test_an_edited_objective_and_other_taps_are_kept_apart(tmp_path):
    first, second, third = write_sweep(tmp_path, rs=(0.9,))
    second.record["training"]["objective_source"] = "edited"
    third.evaluation["detectors"]["mahalanobis"]["taps"] = ["layer2"]
    (study,) = compare([first, second, third])
    assert (len(study.objectives), len(study.detectors)) == (2, 4)


def test_two_audits_are_two_studies(tmp_path):
    assert len(compare([write_run(tmp_path / name, audit=True, seed=seed) for seed, name in enumerate("ab")])) == 2


def test_the_test_set_may_differ_between_values_of_r(tmp_path):
    assert len(compare([write_run(tmp_path / "a", r=0.7), write_run(tmp_path / "b", r=0.9, counts=50)])) == 1


def test_a_copied_run_counts_once(tmp_path):
    (study,) = compare([write_run(tmp_path / "a"), write_run(tmp_path / "b")])
    assert set(study.accuracies.seeds) == set(study.means.seeds) == {1}


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("my work/d.py:D", "D"),
        (r"C:\me\bank.npy", "..."),
        ("knn@bank=me/b.npy@k=1", "knn@bank=...@k=1"),
        ("N/A", "N/A"),
    ],
)
def test_paths_are_taken_out_of_names(text, shown):
    assert without_paths(text) == shown


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("spood.results", "torch pandas matplotlib"),
        ("empirical.report.reliance_tables", "torch pandas matplotlib"),
        ("empirical.report.tables", "torch matplotlib"),
        ("empirical.report.page", "torch"),
    ],
)
def test_imports_stay_light(module, heavy):
    code = f"import sys, {module}; print(set(sys.modules) & set({heavy.split()}))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
