"""The forecast, on logits that the correlated model itself made."""

import numpy as np
import pytest
from scipy.special import expit

from theory import forecast as module
from theory.correlated import CorrelatedModel, bayes_logits, msp_odds, sample_correlated, shares
from theory.correlated_rates import exact_rates
from theory.forecast import fit, fit_by_steps, forecast
from theory.metrics import fpr95
from theory.support.errors import InputError
from theory.top_two import TopTwo

MODEL = CorrelatedModel(2, 0.9)


def outputs(model, n, seed=0):
    test = sample_correlated(model, n, "test", seed)
    return bayes_logits(model, test), test.y, test.g


@pytest.mark.parametrize(
    "model", [MODEL, MODEL.changed(priors=(0.8, 0.2), rho=0.99), CorrelatedModel(2, 0.8, priors=shares([5]))]
)
def test_the_forecast_recovers_the_models_rates_from_id_inputs(model):
    logits, y, env = outputs(model, 100_000)
    on_ood = msp_odds(bayes_logits(model, sample_correlated(model, 100_000, "spurious", 1)))
    told = forecast(logits, y, env, favours=range(model.classes))
    assert told.fpr95 == pytest.approx(fpr95(msp_odds(logits), on_ood), abs=0.015)
    assert told.follow_rate == pytest.approx(exact_rates(model).follow_rate, abs=0.015)
    assert told.confidence == pytest.approx(expit(on_ood).mean(), abs=0.02)
    assert told.a == pytest.approx(model.a, abs=0.03)


def test_without_model_error_the_intervals_have_their_stated_coverage(monkeypatch):
    monkeypatch.setattr(module, "MODEL_ERROR", 0)
    truth, told = exact_rates(MODEL), [forecast(*outputs(MODEL, 4000, seed), (0, 1)) for seed in range(200)]
    assert 178 <= sum(each.fpr95_ci[0] <= truth.fpr95 <= each.fpr95_ci[1] for each in told) <= 198
    assert 178 <= sum(each.follow_rate_ci[0] <= truth.follow_rate <= each.follow_rate_ci[1] for each in told) <= 198


def test_copies_of_a_source_do_not_narrow_the_interval(monkeypatch):
    monkeypatch.setattr(module, "MODEL_ERROR", 0)
    once = outputs(MODEL.changed(a=1.3), 3000)
    copied = [np.repeat(each, 9, axis=0) for each in once]
    widths = [
        np.ptp(told.fpr95_ci)
        for told in (forecast(*once), forecast(*copied, sources=np.arange(27_000) // 9), forecast(*copied))
    ]
    assert widths[1] == pytest.approx(widths[0], rel=0.15)
    assert widths[2] < widths[0] / 2


def test_two_classes_forecast_ignores_the_temperature_and_the_numbering():
    logits, y, env = outputs(MODEL, 2000)
    told = forecast(logits, y, env, (0, 1))
    for other in forecast(7 * logits, y, env, (0, 1)), forecast(logits[:, ::-1], 1 - y, 2 * env, (1, -1, 0)):
        assert (other.fpr95, other.follow_rate, *other.fpr95_ci) == pytest.approx(
            (told.fpr95, told.follow_rate, *told.fpr95_ci)
        )
    assert forecast(logits, y, env).follow_rate is None


def test_the_closed_forms_for_two_classes_agree_with_the_general_ones(monkeypatch):
    monkeypatch.setattr(module, "_SMALL_STEP", 1e-9)
    monkeypatch.setattr(module, "_MOST_STEPS", 200)
    images, missed = np.array([[500.0, 300], [400, 200]]), np.array([[0.0, 40], [25, 3]])
    counts = np.array([images, missed, missed[:, ::-1], images])
    fast, plain = fit(counts), fit_by_steps(counts)
    np.testing.assert_allclose(np.c_[fast.shift, fast.lead], np.c_[plain.shift, plain.lead], atol=1e-6)
    np.testing.assert_allclose(fast.wins(0.7), TopTwo(fast.weight, fast.shift, fast.lead).wins(0.7), atol=1e-9)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("network", ["perfect", "constant", "follows the environment", "always wrong"])
@pytest.mark.parametrize("n", [1, 200])
def test_extreme_networks_get_a_finite_forecast(classes, network, n):
    y, env = np.divmod(np.arange(classes**2).repeat(n), classes)
    predicted = {"perfect": y, "constant": 0 * y, "follows the environment": env, "always wrong": (y + 1) % classes}
    told = forecast(np.eye(classes)[predicted[network]], y, env, range(classes))
    assert 0 <= told.fpr95_ci[0] <= told.fpr95 <= told.fpr95_ci[1] <= 1
    assert 0 <= told.follow_rate_ci[0] <= told.follow_rate <= told.follow_rate_ci[1] <= 1
    if n > 1 and network != "always wrong":
        assert (told.fpr95 < 0.4) if network == "perfect" else (told.fpr95 > 0.9)


def test_many_classes_may_lack_some_groups():
    model = CorrelatedModel(1.5, 0.7, priors=shares([4]))
    logits, y, env = outputs(model, 40_000)
    kept = (y != 0) | (env != 1)
    assert forecast(logits[kept], y[kept], env[kept]).fpr95 == pytest.approx(forecast(logits, y, env).fpr95, abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, np.nan]], [0], [0]), "finite"),
        (([0.5, 0.7], [0, 1], [0, 0]), "a column for each"),
        ((np.eye(2), [0, 1], [0]), "for each of the 2 images"),
        ((np.eye(2), [-1, 1], [0, 0]), "from 0"),
        ((np.eye(2), [0, 1], [0, 1]), "one class only"),
        ((np.eye(3)[:2], [0, 1], [0, 0]), "too few to fit a shift for each of 3 groups"),
        ((np.eye(2), [0, 1], [0, 0], (), [1, -1]), "weights"),
        ((np.empty((0, 2)), [], []), "from 0"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        forecast(*arguments)
