"""A run folder written in each released format still opens, whole. The stored folders must never be regenerated."""

from pathlib import Path

import pytest

import empirical
from empirical.analysis.link import link
from empirical.report.page import write_report


@pytest.mark.parametrize("case", sorted(Path(__file__).parents[1].glob("cases/format-*")), ids=lambda path: path.name)
def test_a_stored_run_reports_links_and_detects(case, tmp_path):
    (run,) = empirical.open_runs(case)
    write_report([run], tmp_path)
    assert "contrast" in (tmp_path / "report.html").read_text()
    assert link(run)
    found = empirical.detect(run, [case / "first-test-image.png"], device="cpu")
    stored = {name: run.test.scores(name)[0] for name in run.detectors}
    assert {row.detector: row.score for row in found} == pytest.approx(stored, rel=1e-3, abs=1e-3)
