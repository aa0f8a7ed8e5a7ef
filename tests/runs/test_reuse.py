"""What is stored is used again for as long as what made it is unchanged, and no longer."""

import json
from dataclasses import replace

import numpy as np
import pytest
import toy

import empirical
from empirical.analysis.difference import paired_difference
from empirical.names import DETECTOR_REVISIONS
from empirical.runs import scoring, worker

DIGESTS_IN_THE_FIRST_RELEASE = {"energy": "e76d5c4819e8ff5f", "msp": "56c01fd0f3b36286"}


def as_first_released(run):
    """0.1.0 knew a detector by its file's digest, and named its folder after that."""
    evaluation = json.loads(run.evaluation_file("all").read_text())
    for name, detector in evaluation["detectors"].items():
        (run.path / "detectors" / detector["key"]).rename(run.path / "detectors" / f"{name}-old")
        detector |= {"source": DIGESTS_IN_THE_FIRST_RELEASE[name], "key": f"{name}-old"}
    run.evaluation_file("all").write_text(json.dumps(evaluation))


def test_a_run_of_the_first_release_is_reused_and_averaged_with_new_seeds(toy_manifest, tmp_path, monkeypatch):
    settings = toy.settings(toy_manifest, epochs=1, detectors=("energy", "msp"))
    old = empirical.run(settings, tmp_path)
    as_first_released(old)
    empirical.run(replace(settings, seed=1), tmp_path)
    monkeypatch.setattr(worker, "work", lambda *_: pytest.fail("worked on it again"))
    assert empirical.run(settings, tmp_path).results == old.results
    assert paired_difference(empirical.open_runs(tmp_path), "energy", "msp", "spurious")["auroc"].seeds == 2


def test_a_revised_detector_is_fitted_again(toy_manifest, tmp_path, monkeypatch):
    settings = toy.settings(toy_manifest, epochs=1, detectors=("energy", "knn"))
    before = empirical.run(settings, tmp_path).detectors
    monkeypatch.setitem(DETECTOR_REVISIONS, "knn", 99)
    after = empirical.run(settings, tmp_path).detectors
    assert after["energy"] == before["energy"] and after["knn"].key != before["knn"].key


def test_new_labels_on_the_same_images_rescore_nothing(tmp_path, monkeypatch):
    manifest = toy.write_manifest(tmp_path / "data")
    settings = toy.settings(manifest, epochs=1, detectors=("energy", "knn"))
    before = empirical.run(settings, tmp_path / "runs")
    manifest.write_text(
        manifest.read_text().replace("test,c0,s0", "test,c0,s1", 4).replace("spurious,,s0", "spurious,,s1")
    )
    fresh = empirical.run(settings, tmp_path / "fresh")
    monkeypatch.setattr(scoring, "score", lambda *_: pytest.fail("scored again"))
    after = empirical.run(settings, tmp_path / "runs")
    assert not np.array_equal(after.test.outputs.env, before.test.outputs.env)
    assert after.summary() | {"path": ""} == fresh.summary() | {"path": ""}
