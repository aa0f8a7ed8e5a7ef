import csv
from dataclasses import replace

import numpy as np
import pytest
import toy
from made_up_runs import write_run

import empirical
from empirical.analysis.calibration import calibration, enough_sources
from empirical.analysis.findings import ranking
from empirical.analysis.reliance import reliance
from empirical.analysis.studies import compare
from empirical.report.answers import answers
from empirical.report.deployed import deployed
from empirical.report.formats import as_csv
from empirical.report.page import write_report
from empirical.store.folder import write_json
from theory.conformal import sources_needed
from theory.metrics import threshold
from theory.support.errors import InputError


def test_the_number_needed_is_the_least_that_keeps_95_percent_of_new_images():
    """Scores are uniform, so a threshold t keeps a share 1 - t."""
    rng = np.random.default_rng(0)
    needed = sources_needed()
    kept = [1 - np.mean([threshold(scores) for scores in rng.random((3000, n))]) for n in (needed - 3, needed)]
    assert kept == pytest.approx([16 / 17, 0.95], abs=0.003)


def test_validation_images_are_counted_by_source():
    assert enough_sources(np.arange(19))
    assert not enough_sources(np.arange(180) // 10)


def test_four_validation_images_give_no_threshold_and_detect_says_how_many_it_takes(tmp_path):
    manifest = toy.write_manifest(tmp_path / "data", splits={"train": 40, "val": 4, "test": 20})
    run = empirical.run(toy.settings(manifest, epochs=1), tmp_path / "runs")
    assert run.detectors["energy"].threshold is None
    with pytest.raises(InputError, match=r"at least 19 validation images.* it has 4"):
        empirical.detect(run, [tmp_path / "data" / "0.png"])


def test_groups_are_classes_where_there_are_no_environments_and_an_absent_one_is_named(tmp_path):
    run = write_run(tmp_path, val_counts=[[30, 0], [5, 30]])
    assert "no promise, for landbird in water." in calibration(run, "msp").promise
    outputs = run.val.outputs
    run.write_outputs("val", replace(outputs, env=np.full_like(outputs.env, -1)))
    run = replace(run, record=run.record | {"data": run.record["data"] | {"envs": []}})
    groups = calibration(run, "msp").groups
    assert [(group.name, group.sources) for group in groups] == [("landbird", 30), ("waterbird", 35)]


@pytest.mark.parametrize(("keep", "overall", "rank"), [(0.95, False, 2), (0.8, False, 8), (0.95, True, 8)])
def test_the_report_gives_what_the_deployed_threshold_really_does(tmp_path, keep, overall, rank):
    run = write_run(tmp_path, val_counts=40, shift=3)
    _, promise, *tables = deployed(compare([run])[0], keep, overall).items
    thresholds, rejected, accepted = (list(csv.DictReader(as_csv(table).splitlines())) for table in tables)
    least = np.sort(run.val.scores("msp").reshape(1 if overall else 4, -1))[:, rank - 1].min()
    assert float(thresholds[0]["threshold"]) == least and f"{keep:.0%}" in promise
    low = run.test.scores("msp").reshape(4, -1) < least
    assert [float(row["msp mean"]) for row in rejected] == pytest.approx([low.mean(), *low.mean(axis=1)])
    expected = [np.mean(run.ood["backgrounds"].scores("msp") >= least), run.results[0].fpr95]
    assert [float(row["msp mean"]) for row in accepted[:2]] == pytest.approx(expected)


def test_the_report_says_when_there_is_no_threshold(tmp_path):
    (words,) = deployed(compare([write_run(tmp_path, val_counts=10)])[0], 0.99, False).items
    assert "from 99 sources, and this run has 40" in words


def test_the_recommendation_says_what_the_deployed_threshold_accepts(tmp_path):
    run = write_run(tmp_path, val_counts=20, detectors=(("knn", 7.0),))
    share = np.mean(run.ood["backgrounds"].scores("knn") >= run.val.scores("knn").min())
    answer = answers(compare([run])[0], reliance(run))["Which detector should I use?"]
    assert f"deployed, knn accepts {share:.1%} of spurious OOD" in answer.detail


def test_a_detector_fitted_against_emptied_images_is_ranked_by_the_real_ones(tmp_path):
    sets = ("emptied", "spurious"), ("real", "spurious")
    run = write_run(tmp_path / "run", ood=sets, detectors=(("energy", 0.3), ("fitted", 9.0)), val_counts=20)
    write_json(run.needs_file(run.detectors["fitted"].key), ["emptied"])
    run.evaluation["ood"]["emptied"]["spec"] = "emptied"
    run = replace(run)
    results = [each for each in run.evaluation["results"] if run.may_judge(each["detector"], each["ood_set"])]
    run = replace(run, evaluation=run.evaluation | {"results": results})
    assert len(results) == 3 and ranking(compare([run])[0]).best == "fitted"
    assert "fitted was fitted against emptied images" in write_report([run], tmp_path).read_text()
