"""The exact theory, beside Monte Carlo."""

import tempfile
from collections.abc import Iterator

import numpy as np

from theory.classifiers import LinearClassifier, invariant_classifiers
from theory.logits import detection, zero_one_risks
from theory.metrics import ood_metrics
from theory.model import OOD_KINDS, GaussianModel, default_model
from theory.sampling import measure
from theory.shortcut import along_shortcut, find_shortcut
from theory.solve import solve

from .timing import Row, command, timed

SAMPLES = 10**6


def sweep_point(device: str) -> Iterator[Row]:
    """Both sides give the 0-1 risk, and MSP's FPR95 and AUROC on all four kinds of OOD input."""
    base = default_model()

    def at_beta_2() -> tuple[GaussianModel, LinearClassifier]:
        model, shortcut = along_shortcut(base, 2)
        return model, invariant_classifiers(model, shortcut)["shortcut"]

    def exact() -> object:
        model, classifier = at_beta_2()
        return zero_one_risks(model, classifier), detection(model, classifier)

    def sampled() -> object:
        model, classifier = at_beta_2()
        margins = measure(model, SAMPLES, "id", 0, classifier.margin)
        outside = (measure(model, SAMPLES // 4, kind, 1, classifier.logit) for kind in OOD_KINDS)
        return np.mean(margins < 0), [ood_metrics(np.abs(margins), np.abs(logits)) for logits in outside]

    yield Row("exact MSP sweep point", timed(exact, 51), "Monte Carlo, a million ID and OOD inputs", timed(sampled))


def wide_model(device: str) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    model = GaussianModel(mu_inv=[2, 0], mu_env=rng.normal(0, 0.1, (100, 10_000)), sigma_env=rng.uniform(0.8, 1.2, 100))
    yield Row("short-cut, d_e = 10,000, 100 environments", timed(lambda: find_shortcut(model)))
    yield Row("solve (104 classifiers), the same model", timed(lambda: solve(model), 1, warm_up=False))


def commands(device: str) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as out:
        for name, *options in (["solve"], ["verify"], ["sweep-beta", "--out", out], ["figure", "--out", out]):
            yield Row(f"spood theory {name}", command("theory", name, *options))
        yield Row(
            "spood theory sweep-r, with a finite sample", command("theory", "sweep-r", "--n", 20264, "--out", out)
        )
        yield Row("spood theory sample, 100,000 inputs", command("theory", "sample", "--n", 100_000, "--out", out))


BENCHMARKS = [sweep_point, wide_model, commands]
