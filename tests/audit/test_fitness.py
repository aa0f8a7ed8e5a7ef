"""Which detectors are fit to ship, on made-up runs whose scores are set by hand."""

from dataclasses import asdict, replace

import numpy as np
import pytest
from made_up_runs import write_run

from empirical.analysis import figures
from empirical.analysis.audit_findings import AuditFindings
from empirical.report.audit_words import on_detectors
from empirical.store.folder import write_json

LOW = -10.0


def audited(folder, scores, counts=100, real=False, **plan):
    """`scores` gives, for each detector, what to add to its standard normal scores on each set."""
    sets = (("emptied", "spurious"), ("control", "spurious"), *([("real", "spurious")] if real else []))
    detectors = tuple((name, 0) for name in scores)
    run = write_run(folder, **{"ood": sets, "detectors": detectors, "counts": counts, "audit": True} | plan)
    ood, rng = dict(run.evaluation["ood"]), np.random.default_rng(0)
    for detector, shifts in scores.items():
        for name, stored in ({"test": run.test} | run.ood | ({"val": run.val} if run.val else {})).items():
            shift = shifts.get("test" if name == "val" else name, 0)
            outputs = stored.outputs
            values = rng.normal(size=len(outputs.y)) + (shift(outputs) if callable(shift) else shift)
            run.write_scores(run.detectors[detector].key, stored.fingerprint, values)
    if "control" in ood:
        ood["emptied"] |= {"spec": "emptied", "control": ood.pop("control")["set"]}
    run = replace(run, evaluation=run.evaluation | {"ood": ood})
    results = [asdict(figures.result(run, detector, name)) for detector in scores for name in ood]
    return replace(run, evaluation=run.evaluation | {"results": results})


def objections(findings):
    return {each.detector: each.objection for each in findings.detectors}


def test_the_best_of_the_fit_detectors_is_recommended(tmp_path):
    scores = {"blind": {}, "good": {"emptied": LOW, "real": -3}, "better": {"emptied": LOW, "real": LOW}}
    findings = AuditFindings.of(audited(tmp_path, scores, real=True))
    assert objections(findings) == {"better": None, "good": None, "blind": "lets too much through"}
    assert findings.recommended == "better" and on_detectors(findings)[0] == "better is fit to ship."


def test_the_least_bad_detector_is_not_recommended(tmp_path):
    findings = AuditFindings.of(audited(tmp_path, {"blind": {}, "weak": {"emptied": -1.5}}))
    assert findings.recommended is None and findings.to_json()["recommended"] is None
    assert on_detectors(findings)[0] == "No detector is fit to ship." and "weak" in on_detectors(findings)[1]


@pytest.mark.parametrize("val_counts", [None, 100])
def test_a_detector_gets_no_credit_for_noticing_the_traces_of_removal(tmp_path, val_counts):
    run = audited(tmp_path, {"traces": {"emptied": LOW, "control": LOW}}, val_counts=val_counts)
    assert run.results[0].fpr95 == 0
    (found,) = AuditFindings.of(run).detectors
    assert found.objection and found.accepted["emptied"].share == pytest.approx(0.95, abs=0.06)


def test_a_detector_must_stop_real_images_too(tmp_path):
    run = audited(tmp_path, {"edits": {"emptied": LOW}, "both": {"emptied": -3, "real": -3}}, real=True)
    assert objections(AuditFindings.of(run)) == {"both": None, "edits": "lets too much through"}


@pytest.mark.parametrize(("real", "objection"), [(False, "not confirmed on real images"), (True, None)])
def test_a_narrow_pass_on_emptied_images_needs_real_ones(tmp_path, real, objection):
    findings = AuditFindings.of(audited(tmp_path, {"fair": {"emptied": -2.8, "real": -3}}, real=real))
    assert 0.05 < findings.detectors[0].accepted["emptied"].share < 0.2
    assert objections(findings) == {"fair": objection}


def test_a_detector_may_not_buy_its_result_by_rejecting_rare_groups(tmp_path):
    """Each rare group is too small to tell by itself."""
    scores = {"unfair": {"emptied": 2 * LOW, "test": lambda test: LOW * (test.y != test.env)}}
    (found,) = AuditFindings.of(audited(tmp_path, scores, counts=[[400, 12], [12, 400]])).detectors
    assert found.objection == "rejects too many good images" and found.rejected.share == 1


def test_a_detector_is_judged_at_the_threshold_that_would_be_deployed(tmp_path):
    """The rare groups score as low as the OOD images do. To keep them is to let those through."""
    scores = {"unfair": {"emptied": LOW, "test": lambda test: LOW * (test.y != test.env)}}
    run = audited(tmp_path, scores, counts=[[800, 20], [20, 800]], val_counts=[[100, 19], [19, 100]])
    (found,) = AuditFindings.of(run).detectors
    assert run.results[0].fpr95 == 0 and found.objection == "lets too much through"
    assert found.rejected.share <= 0.25 and found.kept > 0.99 and "each of the 4 groups" in found.promise


@pytest.mark.parametrize("val_counts", [None, 100])
def test_a_handful_of_images_makes_no_detector_fit(tmp_path, val_counts):
    run = audited(tmp_path, {"lucky": {"emptied": LOW}}, counts=2, n_ood=4, val_counts=val_counts)
    assert objections(AuditFindings.of(run)) == {"lucky": "too few images to tell"}


def test_unrelated_images_alone_make_no_detector_fit(tmp_path):
    run = audited(tmp_path, {"far": {"textures": LOW}}, ood=(("textures", "nonspurious"),))
    assert AuditFindings.of(run).recommended is None


@pytest.mark.parametrize(("real", "recommended"), [(False, "plain"), (True, "fitted")])
def test_a_detector_fitted_against_emptied_images_is_judged_by_real_ones_alone(tmp_path, real, recommended):
    scores = {"fitted": {"emptied": LOW, "real": LOW}, "plain": {"emptied": -3.8, "real": -3}}
    run = audited(tmp_path, scores, real=real)
    write_json(run.needs_file(run.detectors["fitted"].key), ["train", "emptied"])
    findings = AuditFindings.of(run)
    assert findings.recommended == recommended
    assert [list(each.accepted) for each in findings.detectors if each.detector == "fitted"] == [["real"] * real]
