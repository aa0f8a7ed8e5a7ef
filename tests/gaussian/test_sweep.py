import tracemalloc

import numpy as np
import pytest

from theory import quadrature
from theory.mahalanobis import ExactMahalanobis
from theory.model import GaussianModel, default_model, random_model
from theory.shortcut import along_shortcut
from theory.solve import solve
from theory.sweep import shortcut_curve, sweep_beta

FPR95 = {
    ("msp", "spurious_perp"): [0, 0.083, 0.365, 0.628, 0.799, 0.884, 0.95],
    ("msp", "spurious_iso"): [0.671, 0.641, 0.579, 0.596, 0.774, 0.877, 0.95],
    ("msp", "nonspurious_perp"): [0, 0.053, 0.171, 0.094, 0.002, 0, 0],
    ("msp", "nonspurious_iso"): [0.671, 0.639, 0.540, 0.236, 0.005, 0, 0],
    ("mahalanobis", "spurious_iso"): [0.931, 0.903, 0.826, 0.663, 0.641, 0.641, 0.641],
    ("neyman_pearson", "spurious_iso"): [0.671, 0.636, 0.538, 0.390, 0.361, 0.361, 0.361],
    ("floor", "spurious_iso"): [0.361] * 7,
}


def test_the_default_model_from_zero_to_the_limit():
    points = [p for p in sweep_beta(default_model(), [0, 0.5, 1, 2, 4, 8, 1e7]) if p.classifier == "shortcut"]
    for key, expected in FPR95.items():
        assert [p.fpr95 for p in points if (p.score, p.ood_set) == key] == pytest.approx(expected, abs=5e-4)


@pytest.mark.parametrize("beta", [0, 1e-20])
def test_beta_zero_is_the_invariant_classifier(beta):
    points = {(p.classifier, p.ood_set): p for p in sweep_beta(random_model(), [beta], 500) if p.score == "msp"}
    for (classifier, kind), point in points.items():
        if classifier == "env_only":
            assert (point.fpr95, point.auroc) == (None, None)
            assert point.zero_one_risk == pytest.approx(min(random_model().priors))
        else:
            assert (point.fpr95, point.auroc) == pytest.approx(
                (points["invariant", kind].fpr95, points["invariant", kind].auroc)
            )


@pytest.mark.parametrize("sigma_out", [None, 2.0])
def test_monte_carlo_lands_on_the_exact_values(sigma_out):
    points = sweep_beta(random_model(1).changed(sigma_out=sigma_out), [0.7], 100_000)
    for point in points:
        if point.score != "floor":
            assert point.fpr95_mc == pytest.approx(point.fpr95, abs=0.015)
            assert (point.auroc_mc, point.zero_one_risk_mc) == pytest.approx(
                (point.auroc, point.zero_one_risk), abs=0.006
            )
    sampled = {point.score: point.sampled for point in points}
    others = {"neyman_pearson": "fpr95 auroc"} if sigma_out else {"neyman_pearson": "auroc", "floor": ""}
    assert sampled == {"msp": "", "mahalanobis": "auroc", **others}


def test_risk_falls_while_spurious_fpr_rises():
    curve = shortcut_curve([[1], [2]], np.linspace(0.5, 5, 20))
    assert (np.diff(curve.zero_one_risk) < 0).all()
    assert (np.diff(curve.fpr95["spurious_perp"]) > 0).all()


def test_a_rare_class_makes_the_curve_dip():
    assert shortcut_curve(1, [0, 2, 1e5], 0.01).fpr95["spurious_perp"] == pytest.approx([1, 0.913, 0.95], abs=5e-4)


@pytest.mark.parametrize(("s", "sigma_out", "beta"), [(1, 0.01, 3), (2, 0.02, 0.3), (3, 50, 1), (500, 1, 1e4)])
def test_a_finer_rule_leaves_hard_integrals_unchanged(monkeypatch, s, sigma_out, beta):
    model = GaussianModel(mu_inv=np.full(s, 2 / s**0.5), mu_env=np.eye(2), sigma_env=[0.2, 3], sigma_out=sigma_out)
    detector = ExactMahalanobis(*along_shortcut(model, beta))
    rates = detector.rates()[1]
    for name, value in zip(("_NODES", "_WEIGHTS"), quadrature._rule(64), strict=True):
        monkeypatch.setattr(quadrature, name, value)
    assert detector.rates()[1] == pytest.approx(rates, abs=1e-7)


def test_wide_features_need_no_square_matrix():
    model = GaussianModel(mu_inv=[2, 0], mu_env=np.random.default_rng(0).normal(0, 0.1, (10, 10_000)))
    tracemalloc.start()
    solution = solve(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000**2 * 8 / 20
    np.testing.assert_allclose(model.mu_env @ solution["p"], solution["beta"])
