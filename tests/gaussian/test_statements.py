"""`verify`, and worked examples of where the paper's statements end."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

from theory import classifiers, logits, shortcut
from theory import verify as module
from theory.classifiers import invariant_classifiers
from theory.model import GaussianModel, random_model
from theory.sampling import sample
from theory.shortcut import NoShortcutError, Shortcut, find_shortcut
from theory.verify import verify

CASES = json.loads((Path(__file__).parents[1] / "cases" / "theory_golden.json").read_text())["cases"]
UNIT = GaussianModel(mu_inv=[1], mu_env=[[1]])
pytestmark = pytest.mark.filterwarnings("ignore:.*nearly collinear")


def failures(model, seed=0):
    return {check.statement for check in verify(model, seed) if not check.passed}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_verify_passes_on_the_golden_models(case):
    checks = verify(GaussianModel(**case["inputs"]))
    extra = {"not applicable"} if case["name"] == "no_shortcut" else set()
    assert {check.verdict for check in checks} == {"holds", "counterexample"} | extra
    assert len({check.statement for check in checks}) == 7


@pytest.mark.parametrize("seed", range(3))
def test_verify_passes_on_random_and_wide_models(seed):
    rng = np.random.default_rng(seed)
    assert not failures(random_model(seed), seed)
    assert not failures(GaussianModel(mu_inv=rng.normal(0, 0.05, 900), mu_env=rng.normal(0, 0.02, (3, 5000))), seed)


def halved_weights(*arguments):
    return classifiers.bayes_weights(*arguments) / 2


def unnormalised(model):
    found = find_shortcut(model)
    return Shortcut(found.p / found.beta, found.beta)


def halved_shortcut(model, found):
    return invariant_classifiers(model, found and replace(found, beta=found.beta / 2))


@pytest.mark.parametrize(
    ("owner", "name", "broken", "statement"),
    [
        (module, "bayes_weights", halved_weights, "Lemma 1"),
        (classifiers, "_invariant_weights", lambda model: model.mu_inv / model.sigma_inv**2, "Proposition 1"),
        (module, "find_shortcut", unnormalised, "Lemma 2"),
        (module, "invariant_classifiers", halved_shortcut, "Lemma 2"),
        (shortcut, "confident_projection", lambda m, s, c: (np.log(c / (1 - c)) - m.k) / s.beta, "Theorem 1"),
        (shortcut, "confident_projection", lambda m, s, c: np.nan, "Theorem 1"),
        (logits, "ndtr", expit, "Lemma 3"),
    ],
)
def test_verify_fails_when_a_formula_is_broken(monkeypatch, owner, name, broken, statement):
    monkeypatch.setattr(owner, name, broken)
    assert statement in failures(random_model(0))


@pytest.mark.parametrize(
    ("mu_env", "sigma_env", "beta"),
    [
        ([[1], [4]], [1, 2], 1),
        ([[1, 0], [2, 1e-5]], 1, 1e-5),
        ([[1, 0], [1 + 1e-5, 1e-5]], 1, np.sqrt(0.5)),
        ([[1, 0], [1, 0]], 1, 1),
        ([[1e-9, 0], [0, 1e9]], [1e-9, 1e9], 1e-9),
    ],
)
def test_beta_at_the_edges_of_lemma_2(mu_env, sigma_env, beta):
    assert find_shortcut(UNIT.changed(mu_env=mu_env, sigma_env=sigma_env, env_weights=None)).beta == pytest.approx(beta)


@pytest.mark.parametrize("mu_env", [[[1], [2]], [[1, 0], [-1, 0]], [[0, 0]], [[1, 0], [0, 0]]])
def test_some_models_have_no_shortcut(mu_env):
    with pytest.raises(NoShortcutError):
        find_shortcut(GaussianModel(mu_inv=[1], mu_env=mu_env))


@pytest.mark.parametrize(("b", "share"), [(0.5, 0.00002), (1, 0.098), (2, 0.80)])
def test_theorem_1_gives_existence_not_likelihood(b, share):
    model = UNIT.changed(mu_env=[[b]])
    scores = logits.magnitude(model, invariant_classifiers(model, find_shortcut(model))["shortcut"], "spurious_perp")
    assert scores.reaching(np.log(99)) == pytest.approx(share, rel=0.01, abs=5e-6)


def test_in_one_dimension_a_perpendicular_input_is_zero():
    assert not sample(UNIT, 10, "spurious_perp").z_inv.any()


def test_the_remark_on_theorem_1_fails_on_average_too():
    inputs = replace(sample(UNIT, 200_000, "spurious_iso"), z_env=np.ones((200_000, 1)))
    outputs = expit(invariant_classifiers(UNIT, find_shortcut(UNIT))["shortcut"].logit(inputs))
    assert outputs.mean() == pytest.approx(0.775, abs=0.003)  # the Remark says sigmoid(2) = 0.881


def test_lemma_3s_counterexample():
    model = UNIT.changed(mu_inv=[0.5], eta=0.9)
    found = invariant_classifiers(model, find_shortcut(model))
    risks = [
        f(model, found[name])[0]
        for f in (logits.zero_one_risks, logits.logistic_risks)
        for name in ("env_only", "invariant")
    ]
    assert risks == pytest.approx([0.070, 0.099, 0.183, 0.282], abs=5e-4)
