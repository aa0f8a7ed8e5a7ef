import json
from dataclasses import replace

import numpy as np
import pytest
from made_up_runs import write_run, write_sweep
from typer.testing import CliRunner

from empirical.analysis.link import beta_of_agreement, link
from spood.app import app
from theory.support.errors import InputError

COLOURS = {"envs": ("red", "green", "purple", "pink"), "detectors": ()}


def rewrite(run, image_set, change):
    outputs = run.outputs(image_set)
    run.write_outputs(image_set, replace(outputs, logits=change(outputs)))


@pytest.mark.parametrize("swaps", [False, True])
def test_the_intervals_hold_the_known_values_of_a_bayes_classifier(tmp_path, swaps):
    """Gaussian invariant features of margin a give the logit N(2 a^2 y, (2 a)^2), and a colour adds +-logit(rho)."""
    a, rho, trials = 1.5, 0.9, 100
    shift = np.log(rho / (1 - rho))
    truth = {"a_eff": a, "beta_eff": 0.93749, "reliance": shift / (2 * a**2)}
    plan = {"margin": 2 * a**2, "noise": 2 * a, "shift": shift, "r": rho, "swaps": swaps, "ood": (), **COLOURS}
    links = [link(write_run(tmp_path / str(seed), seed=seed, **plan)) for seed in range(trials)]
    for name, value in truth.items():
        estimates = [getattr(each, name) for each in links]
        assert sum(each.ci[0] <= value <= each.ci[1] for each in estimates) >= 89
        assert np.mean([each.value for each in estimates]) == pytest.approx(value, rel=0.03)
        width = np.mean([each.ci[1] - each.ci[0] for each in estimates])
        assert width == pytest.approx(3.92 * np.std([each.value for each in estimates]), rel=0.2)
    assert links[0].beta_of_r == pytest.approx(truth["beta_eff"], abs=1e-4)


def test_the_convention_for_r():
    assert [beta_of_agreement(2 * r) for r in (0.25, 0.35, 0.45)] == pytest.approx([0, 0.412, 0.937], abs=1e-3)
    assert beta_of_agreement(1.0) is None


def test_estimates_ignore_the_temperature(tmp_path):
    run = write_run(tmp_path)
    before = link(run)
    rewrite(run, run.evaluation["test"], lambda outputs: 8 * outputs.logits)
    for name in ("a_eff", "beta_eff", "reliance"):
        assert getattr(link(run), name).value == pytest.approx(getattr(before, name).value)


def test_without_correlation_beta_is_zero_but_reliance_shows(tmp_path):
    found = link(write_run(tmp_path, r=0.5, shift=2.0))
    assert found.beta_eff.value == 0
    assert found.reliance.ci[0] > 0.4


@pytest.mark.parametrize("swaps", [False, True])
def test_the_mechanism_is_confirmed_where_it_holds_and_refuted_where_it_does_not(tmp_path, swaps):
    run = write_run(tmp_path, swaps=swaps, shift=2.0, n_ood=800, **COLOURS)
    mechanism = link(run).mechanism
    assert mechanism.swaps == swaps
    assert mechanism.difference.value == pytest.approx(0, abs=1e-5 if swaps else 0.2)
    assert mechanism.by_env["red"]["ood"] == pytest.approx(-2, abs=0.3)

    spurious = run.evaluation["swaps"].get("spurious", run.evaluation["ood"]["backgrounds"]["set"])
    rewrite(run, spurious, lambda outputs: outputs.logits / 2)
    mechanism = link(run).mechanism
    assert mechanism.difference.ci[1] < 0
    assert mechanism.ood_shift.value == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("classes", ["ab", "abc"])
def test_the_forecast_gives_the_measured_rates_where_the_model_is_true(tmp_path, classes):
    plan = {"classes": tuple(classes), "envs": tuple(classes.upper()), "counts": 4000, "n_ood": 12_000, "shift": 2.0}
    run = write_run(tmp_path, **plan)
    found = link(run)
    rates, confidence = found.spurious["backgrounds"].fpr95, found.spurious["backgrounds"].confidence
    assert rates["forecast"] == found.forecast.fpr95 == pytest.approx(rates["measured"], abs=0.02)
    assert confidence["forecast"] == pytest.approx(confidence["measured"], abs=0.02)
    assert found.forecast.follow_rate == pytest.approx(run.follow_rate, abs=0.02)
    if classes == "ab":
        assert rates["measured"] == run.results[0].fpr95
    else:
        assert found.a_eff is None


def test_the_forecast_reads_no_ood_image(tmp_path):
    run = write_run(tmp_path / "with")
    before = link(run).forecast
    rewrite(run, run.ood["backgrounds"].fingerprint, lambda outputs: -5 * outputs.logits)
    assert link(run).forecast == before == link(write_run(tmp_path / "without", ood=())).forecast


def test_swaps_fill_in_the_groups_that_a_correlated_test_set_lacks(tmp_path):
    run = write_run(tmp_path, swaps=True, shift=2.0, counts=[[3000, 0], [0, 3000]], n_ood=8000)
    rates = link(run).spurious["backgrounds"].fpr95
    assert rates["forecast"] == pytest.approx(rates["measured"], abs=0.04)


def test_an_audit_without_training_rows_has_a_margin_and_no_beta(tmp_path):
    found = link(write_run(tmp_path, audit=True, r=None))
    assert found.a_eff.ci[0] < 2 < found.a_eff.ci[1]
    assert (found.beta_eff, found.reliance, found.beta_of_r, found.mechanism) == (None,) * 4


def test_a_small_group_brings_a_warning(tmp_path):
    (warning,) = link(write_run(tmp_path, counts=[[100, 2], [100, 100]])).warnings
    assert "landbird in water" in warning


def test_runs_that_cannot_be_linked_are_named_and_do_not_stop_the_others(tmp_path):
    write_sweep(tmp_path, seeds=1)
    write_run(tmp_path / "alone", envs=("land",), origin="alone")
    write_run(tmp_path / "empty", counts=[[50, 0], [50, 50]], origin="empty")
    write_run(tmp_path / "reversed", margin=-4.0, seed=1)
    printed = json.loads(CliRunner().invoke(app, ["link", str(tmp_path), "--json"]).stdout)
    reasons = {each["path"]: each["reason"] for each in printed["not_linked"]}
    assert "fewer than two environments" in reasons[str(tmp_path / "alone")]
    assert "landbird in water" in reasons[str(tmp_path / "empty")]
    assert "do not separate" in reasons[str(tmp_path / "reversed")]
    assert [each["r"] for each in printed["runs"]] == [0.5, 0.7, 0.9]
    assert max(each["correlation"] or 0 for each in printed["studies"]) > 0.99
    assert all({"fpr95", "fpr95_ci", "follow_rate"} <= set(each["forecast"]) for each in printed["runs"])
    assert 0 < printed["studies"][-1]["fpr95_error"]["forecast"] < 0.1
    assert printed["figures"] == [str(path) for path in (tmp_path / "link").glob("*.png")]

    text = CliRunner().invoke(app, ["link", str(tmp_path)]).stdout
    assert all(path in text for path in reasons)
    assert "3 of 3 intervals hold the measured value" in " ".join(text.split())
    assert isinstance(CliRunner().invoke(app, ["link", str(tmp_path / "alone")]).exception, InputError)


@pytest.mark.parametrize(
    "plan",
    [
        {"classes": tuple("abcd"), "envs": tuple("ABCD")},
        {"classes": tuple("abc")},
        {"audit": True, "r": None},
        {"ood": ()},
        {"audit": True, "r": None, "ood": ()},
        {"r": 1.0},
    ],
)
def test_every_kind_of_run_gets_a_forecast_in_words(tmp_path, plan):
    write_run(tmp_path / "run", **plan)
    assert "MSP is forecast to accept" in " ".join(
        CliRunner().invoke(app, ["link", str(tmp_path)], catch_exceptions=False).stdout.split()
    )
