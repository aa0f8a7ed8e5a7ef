"""A run folder written in each released format still opens, whole. The stored folders must never be regenerated."""

import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import empirical
from empirical.analysis.link import link
from empirical.report.page import write_report
from spood.app import app

CASES = Path(__file__).parents[1] / "cases"


@pytest.mark.parametrize("case", sorted(CASES.glob("format-*")), ids=lambda path: path.name)
def test_a_stored_run_reports_links_and_detects(case, tmp_path):
    (run,) = empirical.open_runs(case)
    write_report([run], tmp_path)
    assert "contrast" in (tmp_path / "report.html").read_text()
    assert link(run)
    found = empirical.detect(run, [case / "first-test-image.png"], device="cpu")
    stored = {name: run.test.scores(name)[0] for name in run.detectors}
    assert {row.detector: row.score for row in found} == pytest.approx(stored, rel=1e-3, abs=1e-3)


def test_a_run_of_the_first_release_is_recalibrated_and_left_as_it_was():
    """Its groups have 7 to 23 validation images, so to keep 95% of each, the threshold must accept them all."""
    case = CASES / "format-1"
    (run,), files = empirical.open_runs(case), {file: file.stat().st_mtime_ns for file in case.rglob("*")}

    def detect(*words):
        command = ["empirical", "detect", str(case), str(case / "first-test-image.png"), "--device", "cpu"]
        return CliRunner().invoke(app, [*command, "--detectors", "energy,gram", *words]).stdout

    scores, found = np.sort(run.val.scores("energy")), json.loads(detect("--json"))
    energy = found["detections"][0]
    assert energy["threshold"] == scores[0] < run.detectors["energy"].threshold
    assert energy["accepted"] == (energy["p_value"] > 0.05)
    assert [group["sources"] for group in found["calibrations"]["energy"]["groups"]] == [20, 10, 7, 23]
    assert json.loads(detect("--json", "--overall", "--keep", "0.9"))["detections"][0]["threshold"] == scores[5]
    promise, caveat = detect().splitlines()[:2]
    assert "only 87% for c1 in s0" in promise and caveat.startswith("For gram, which was tuned")
    assert files == {file: file.stat().st_mtime_ns for file in case.rglob("*")}
