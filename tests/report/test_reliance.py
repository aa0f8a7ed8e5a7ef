import json
from dataclasses import replace

import numpy as np
import pytest
from made_up_runs import Plan, made_up_outputs, write_run
from scipy import stats

from empirical.analysis.reliance import measure, reliance
from spood.reliance import print_reliance

CLINIC = {"classes": tuple("abcde"), "envs": ("north", "south", "west"), "shift": 0.0, "margin": 3.0}


def outputs(seed=0, counts=60, swaps=False, **changes):
    plan = Plan(**CLINIC | changes)
    return made_up_outputs(plan, np.random.default_rng(seed), counts, plan.margin, swaps)


def measured(test, swaps=None):
    return measure(test, list(CLINIC["classes"]), list(CLINIC["envs"]), swaps)


@pytest.mark.parametrize("counts", [60, 3, 1, np.where(np.eye(5, 3), 300, 4)], ids=["even", "few", "one", "lopsided"])
def test_a_network_that_ignores_the_environment_is_almost_never_flagged(counts):
    assert sum(measured(outputs(seed, counts)).relies for seed in range(100)) <= 3


def test_a_swing_in_predictions_is_found_although_every_site_has_the_same_accuracy():
    test = outputs(counts=100, margin=30.0)
    wrong = np.arange(len(test.y)) % 100 < 50
    for env, mistaken_for in enumerate([1, 2, 2]):  # half of classes a and e go to b at one site, and to c elsewhere
        test.logits[wrong & np.isin(test.y, [0, 4]) & (test.env == env), mistaken_for] += 100
    found = measured(test)

    by_site = [np.mean([group.accuracy for group in found.groups if group.env == env]) for env in CLINIC["envs"]]
    assert by_site == pytest.approx([0.8] * 3)
    assert [shift.level for shift in found.predictions if shift.label == "b"] == pytest.approx([0.4, 0.2, 0.2])
    assert found.relies
    assert "predicted as class b swings from 20.0% in south to 40.0% in north" in found.verdict


def test_a_sites_own_mix_of_classes_is_not_reliance():
    found = measured(outputs(counts=np.where(np.eye(5, 3), 900, 30), margin=30.0))
    assert [shift.level for shift in found.predictions] == pytest.approx([0.2] * 15)
    assert found.relies is False


def test_errors_that_cancel_in_the_shares_are_found_in_the_accuracies():
    test = outputs(counts=100, margin=30.0)
    swapped = (test.env == 0) & (test.y < 2)
    test.logits[swapped] = test.logits[swapped][:, [1, 0, 2, 3, 4]]
    found = measured(test)
    assert not any(shift.clear for shift in found.predictions)
    assert "from 0.0% in north to 100.0%" in found.verdict


def test_intervals_hold_the_planted_logit_shifts():
    found = measured(outputs(shift=1.5))
    planted = 1.5 * (np.eye(5, 3) - np.eye(5, 3).mean(axis=1, keepdims=True))
    for shift in found.logits:
        assert shift.ci[0] < planted["abcde".index(shift.label), CLINIC["envs"].index(shift.env)] < shift.ci[1]
    assert found.margin == pytest.approx(3.0, abs=0.2)


def test_raising_every_logit_at_one_site_changes_nothing():
    test = outputs()
    raised = replace(test, logits=test.logits + 8 * (test.env == 1)[:, None])
    assert [s.shift for s in measured(raised).logits] == pytest.approx(
        [s.shift for s in measured(test).logits], abs=1e-5
    )


def test_swaps_find_a_shift_that_group_means_cannot_but_ignore_a_negligible_one():
    def found(shift):
        swaps = outputs(counts=3, swaps=True, shift=shift)
        return measured(outputs(counts=9, shift=shift), swaps).relies, measured(outputs(counts=9, shift=shift)).relies

    assert found(0.3) == (True, False)
    assert found(0.01) == found(0.0) == (False, False)


def test_reliance_that_shows_only_on_spurious_ood_is_found():
    swaps, names = outputs(swaps=True), (list(CLINIC["classes"]), list(CLINIC["envs"]))
    assert measure(swaps, *names, swaps, outputs(swaps=True, margin=0.0)).relies is False
    found = measure(swaps, *names, swaps, outputs(swaps=True, margin=0.0, shift=2.0))
    assert found.relies
    assert "when it sees no known class" in found.verdict


def test_accuracy_intervals_are_wilsons():
    for group in measured(outputs()).groups:
        expected = stats.binomtest(round(group.accuracy * 60), 60).proportion_ci(method="wilson")
        assert group.accuracy_ci == pytest.approx(tuple(expected))


def test_an_empty_group_is_named_and_stops_only_what_needs_it(tmp_path, capsys):
    counts = np.full((5, 3), 60)
    counts[3, 2] = 0
    found = reliance(write_run(tmp_path, **CLINIC | {"shift": 3.0}, counts=counts, audit=True, r=None, ood=()))
    assert found.relies
    assert found.empty == ["d in west"]
    assert {shift.env for shift in found.predictions if shift.level is None} == {"west"}
    assert len(found.logits) == 15
    assert json.loads(json.dumps(found.to_json(), allow_nan=False))["empty_groups"] == ["d in west"]
    print_reliance(found)
    assert "d in west" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("env", ["one per class", "unknown"])
def test_without_a_class_in_two_environments_it_cannot_tell(env):
    test = outputs()
    found = measured(replace(test, env=test.y % 3 if env == "one per class" else np.full_like(test.y, -1)))
    assert found.relies is None
    assert found.verdict.startswith("Cannot tell")
    json.dumps(found.to_json(), allow_nan=False)
