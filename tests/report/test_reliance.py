import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import simulated_patients as patients
from made_up_runs import Plan, made_up_outputs, write_run
from scipy import stats

from empirical.analysis.figures import worst_group_accuracy
from empirical.analysis.reliance import measure, reliance
from empirical.analysis.shifts import Partition
from spood.reliance import print_reliance

CLINIC = {"classes": tuple("abcde"), "envs": ("north", "south", "west"), "shift": 0.0, "margin": 3.0}


def outputs(seed=0, counts=60, swaps=False, **changes):
    plan = Plan(**CLINIC | changes)
    return made_up_outputs(plan, np.random.default_rng(seed), counts, plan.margin, swaps)


def measured(test, swaps=None):
    return measure(test, list(CLINIC["classes"]), list(CLINIC["envs"]), swaps)


@pytest.mark.parametrize("counts", [60, 3, 1, np.where(np.eye(5, 3), 40, 4)], ids=["even", "few", "one", "lopsided"])
def test_a_network_that_ignores_the_environment_is_almost_never_flagged(counts):
    assert sum(bool(measured(outputs(seed, counts)).relies) for seed in range(100)) <= 3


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


@pytest.mark.parametrize("structure", patients.STRUCTURES)
def test_patients_and_tiny_groups_raise_no_false_alarms(structure):
    """benchmarks/false_alarms.py has 1,000 trials."""
    assert patients.alarms(patients.STRUCTURES[structure], 70) <= 0.03


def test_an_effect_on_patients_is_still_found():
    assert patients.alarms(lambda rng: patients.clinic(100), 20, shift=2.0) == 1


@pytest.mark.parametrize("columns", [2, 20])
def test_few_and_many_columns_are_summed_alike(columns):
    rng = np.random.default_rng(0)
    labels, values, weights = rng.integers(3, size=50), rng.normal(size=(50, columns)), rng.integers(3, size=50) / 2
    np.testing.assert_allclose(Partition(labels).sum(values, weights), (np.eye(3)[labels].T * weights) @ values)


def test_repeating_rows_changes_no_interval():
    def intervals(test):
        found = measured(test)
        return [each.ci for each in found.predictions + found.logits] + [each.accuracy_ci for each in found.groups]

    test = outputs(counts=25)
    repeated = {name: np.repeat(getattr(test, name), 5, axis=0) for name in ("logits", "y", "env", "source")}
    np.testing.assert_allclose(intervals(replace(test, **repeated)), intervals(test), atol=1e-9)


def test_with_sources_in_both_environments_the_interval_is_close_to_the_paired_t_tests():
    rng = np.random.default_rng(0)
    site, patient = np.arange(400) % 2, np.arange(400) // 2
    test = patients.outputs(rng, np.zeros(400, int) + (patient >= 100), site, patient, shift=1.0)
    gaps = np.diff((test.logits[:, 0] - test.logits.mean(axis=1)).reshape(-1, 2)).ravel() / -2
    expected = stats.ttest_1samp(gaps, 0).confidence_interval(1 - 0.01 / 4)
    assert patients.measured(test).logits[0].ci == pytest.approx(tuple(expected), abs=0.002)


def test_a_tiny_group_is_listed_apart_and_is_neither_the_worst_group_nor_evidence(capsys):
    test = patients.outputs(np.random.default_rng(0), *patients.groups_of([[100, 100, 8], [100, 100, 0]]), margin=30.0)
    test.logits[test.env == 2] *= -1
    found = patients.measured(test)
    assert (found.relies, found.tiny, worst_group_accuracy(test)) == (False, ["0 in 2"], 1)
    assert "Left out, for too few test images: 0 in 2." in found.verdict
    print_reliance(found)
    assert "Groups too small to count" in capsys.readouterr().out


def test_four_patients_cannot_clear_a_network():
    found = patients.measured(patients.outputs(np.random.default_rng(0), *patients.clinic(4, 100)))
    assert found.relies is None
    assert "too few sources" in found.verdict


@pytest.mark.parametrize("env", ["both", "device"])
def test_a_harmless_attribute_that_goes_with_the_short_cut_is_not_blamed(env):
    def blamed(seed):
        rng = np.random.default_rng(seed)
        y, site, patient = patients.clinic(800, images=1)
        device = np.where(rng.random(800) < 0.85, site, 1 - site)
        test = replace(patients.outputs(rng, y, site, patient, shift=2.0), attributes={"site": site, "device": device})
        assert patients.measured(replace(test, env=device)).relies
        test = replace(test, env=2 * site + device if env == "both" else device)
        found = patients.measured(test, attributes={"site": ["north", "south"], "device": ["old", "new"]})
        assert found.relies
        assert "relies on site (with " in found.verdict
        assert json.loads(json.dumps(found.to_json(), allow_nan=False))["attributes"]["site"]["relies"]
        return bool((found.attributes[1] if env == "both" else found).findings)

    assert sum(map(blamed, range(20))) <= 1


def test_a_network_that_predicts_one_class_is_not_cleared():
    test = outputs()
    test.logits[:, 1] += 100
    found = measured(test)
    assert found.relies is None
    assert "predicts b for every test image" in found.verdict
    assert "--mean" in found.verdict


@pytest.mark.parametrize("order", [[1, 2, 3, 4, 0], [1, 0, 2, 3, 4]], ids=["all", "two"])
@pytest.mark.parametrize("shift", [0.0, 1.0])
def test_classes_in_the_wrong_order_give_no_verdict(order, shift):
    test = outputs(margin=6.0, shift=shift)
    found = measured(replace(test, logits=test.logits[:, order]))
    assert found.relies is None
    assert "less often than chance" in found.verdict
    assert "--classes" in found.verdict


def test_a_network_that_guesses_is_not_cleared():
    found = measured(outputs(margin=1e-9))
    assert found.relies is None
    assert "not clearly better than chance" in found.verdict


@pytest.mark.parametrize("counts", [[[100, 100], [100, 100]], [[30, 200], [200, 30]]], ids=["even", "reversed"])
def test_a_network_that_follows_only_the_environment_is_flagged_even_when_mostly_wrong(counts):
    y, site, patient = patients.groups_of(counts)
    test = patients.outputs(np.random.default_rng(0), y, site, patient)
    assert patients.measured(replace(test, logits=np.eye(2)[site])).relies


def test_1000_classes_in_100_environments_take_memory_in_proportion_to_the_images(capsys):
    rng = np.random.default_rng(0)
    test = patients.outputs(rng, np.arange(3000) % 1000, rng.integers(100, size=3000), np.arange(3000), margin=9.0)
    tracemalloc.start()
    found = patients.measured(test)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * test.logits.nbytes  # classes x environments x classes would be 33 times, for each array
    assert not found.relies
    print_reliance(found)
    assert len(capsys.readouterr().out) < 100_000
