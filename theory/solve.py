"""Everything that can be computed exactly about one model."""

from dataclasses import asdict
from typing import Any

from .classifiers import LinearClassifier, bayes_classifiers, invariant_classifiers
from .logits import detection, logistic_risks, zero_one_risks
from .mahalanobis import ExactMahalanobis
from .model import GaussianModel
from .neyman_pearson import NeymanPearson, auroc_ceiling, fpr95_floor
from .shortcut import NoShortcutError, Shortcut, confident_projection, find_shortcut

CONFIDENCES = (0.001, 0.25, 0.5, 0.9, 0.99, 0.999999)


def solve(model: GaussianModel) -> dict[str, Any]:
    """The short-cut, each classifier's risks and MSP rates, and the other detectors' rates, ready for JSON.

    Without a short-cut, `p` and `beta` are None and all that depends on them is left out.
    """
    try:
        shortcut = find_shortcut(model)
    except NoShortcutError:
        shortcut = None
    classifiers = invariant_classifiers(model, shortcut) | bayes_classifiers(model)
    return {
        "a": model.a,
        "k": model.k,
        **({"p": None, "beta": None} if shortcut is None else _given_shortcut(model, shortcut)),
        "classifiers": {name: _performance(model, classifier) for name, classifier in classifiers.items()},
    }


def _given_shortcut(model: GaussianModel, shortcut: Shortcut) -> dict[str, Any]:
    b = (shortcut.beta * model.sigma_env).tolist()
    threshold, fpr95 = ExactMahalanobis(model, shortcut).rates()
    return {
        "p": shortcut.p.tolist(),
        "beta": shortcut.beta,
        "b": b,
        "theorem1": [{"c": c, "projection": confident_projection(model, shortcut, c)} for c in CONFIDENCES],
        # The margin keeps rounding from deciding the strict inequality at b_e = a.
        "lemma3": [{"first": b_e > model.a * (1 + 1e-12), "second": 2 * model.a * b_e >= abs(model.k)} for b_e in b],
        "quadrature": {
            "mahalanobis_threshold": threshold,
            "mahalanobis_fpr95": fpr95,
            "neyman_pearson_fpr95": NeymanPearson(model, shortcut).fpr95(),
            "fpr95_floor": fpr95_floor(model),
            "auroc_ceiling": auroc_ceiling(model),
        },
    }


def _performance(model: GaussianModel, classifier: LinearClassifier) -> dict[str, Any]:
    result: dict[str, Any] = {}
    if classifier.w_env.ndim == 1:
        result = {"w_inv": classifier.w_inv.tolist(), "w_env": classifier.w_env.tolist(), "bias": classifier.bias}
    for name, risks in (("zero_one_risk", zero_one_risks), ("logistic_risk", logistic_risks)):
        by_env = risks(model, classifier)
        result |= {name: float(model.env_weights @ by_env), f"{name}_by_env": by_env.tolist()}
    rates = detection(model, classifier)
    return result | (asdict(rates) if rates else dict.fromkeys(("threshold", "fpr95", "auroc")))
