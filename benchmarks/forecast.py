"""How near `spood link`'s forecast comes on real networks: `python -m benchmarks.forecast DATA`.

The method and its intervals were settled on the design networks. The others were first trained and scored after that.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import probes
from benchmarks.forecast_figure import plot_networks
from empirical import Settings, run
from empirical.store.schema import SetOutputs
from theory.correlated import msp_odds
from theory.forecast import forecast
from theory.metrics import fpr95

SMALL_CNN = f"{Path(__file__).with_name('small_cnn.py')}:small_cnn"
EVERY_R = (0.25, 0.35, 0.45, 0.49, 0.499)

# ColorMNIST: the network, its epochs, the ID digits, the OOD digits (None for all the others), and the values of r
COLORMNIST: dict[str, list[tuple]] = {
    "design": [
        (SMALL_CNN, 4, (0, 1), (5, 6, 7, 8, 9), (0.25, 0.45, 0.49, 0.499)),
        (SMALL_CNN, 4, (4, 7), (5, 6, 8, 9), (0.25, 0.45, 0.49, 0.499)),
        (SMALL_CNN, 4, (2, 3), (5, 6, 7, 8, 9), (0.25, 0.45, 0.49, 0.499)),
        (SMALL_CNN, 4, (6, 9), (0, 1, 2, 3, 4), (0.35, 0.45, 0.49)),
        (SMALL_CNN, 3, (0, 1, 4, 7), (5, 6, 8, 9), (0.25, 0.49)),
        ("resnet18", 2, (4, 7), (5, 6, 8, 9), (0.35, 0.49)),
    ],
    "evaluation": [
        *((SMALL_CNN, 4, digits, None, EVERY_R) for digits in ((3, 8), (1, 7), (0, 6), (5, 9))),
        (SMALL_CNN, 3, (2, 5, 8, 9), None, (0.25, 0.49)),
        ("resnet18", 2, (1, 2), None, (0.25, 0.45, 0.49, 0.499)),
    ],
}
# Probes: the half of the images that they are scored on, their seed, Waterbirds' values of r, and PACS's ID classes
PROBES = {
    "design": ("dev", 100, (0.5, 0.7, 0.9, 0.95, 0.99), ([0, 1, 2, 3], [6, 4, 3, 1])),
    "evaluation": ("test", 0, (0.5, 0.7, 0.8, 0.9, 0.95), ([4, 0, 6, 2], [3, 2, 1, 4])),
}
PACS_COUNTS = ((20, 20), (56, 8), (74, 2))  # training images of a class in its own style, and in each other one

Row = dict[str, Any]


def colormnist_rows(which: str, out: Path) -> Iterator[Row]:
    for arch, epochs, digits, unseen, rs in COLORMNIST[which]:
        unseen = unseen or tuple(digit for digit in range(10) if digit not in digits)
        network = f"{'small CNN' if arch == SMALL_CNN else 'ResNet-18'}, digits {' '.join(map(str, digits))}"
        for r in rs:
            task = {"id_digits": digits, "ood_digits": unseen, "r": r, "nonspurious_ood": ()}
            done = run(Settings(**task, arch=arch, weights="none", epochs=epochs, detectors=("msp",)), out)
            scored = _score(done.test.outputs, done.ood["unseen-digits"].outputs, done.data.favours)
            yield {"task": "ColorMNIST", "network": network, "rho": 2 * r, **scored}


def probe_rows(which: str, data: Path, out: Path) -> Iterator[Row]:
    half, seed, rs, class_sets = PROBES[which]
    birds, pacs = probes.waterbirds(data, out), probes.pacs(data, out)
    for r in rs:
        counts = np.rint(np.array([[600], [378]]) * [[r, 1 - r], [1 - r, r]]).astype(int)
        scored = _score(*probes.probe(birds, [0, 1], counts, half, seed), [0, 1])
        yield {"task": "Waterbirds-128", "network": "probe", "rho": r, **scored}
    for classes in class_sets:
        network = f"probe, {' '.join(probes.PACS_CLASSES[label] for label in classes)}"
        for own, other in PACS_COUNTS:
            counts = np.where(np.eye(4, dtype=bool), own, other)
            scored = _score(*probes.probe(pacs, classes, counts, half, seed), [0, 1, 2, 3])
            yield {"task": "PACS", "network": network, "rho": own / (own + 3 * other), **scored}


def _score(test: SetOutputs, ood: SetOutputs, favours: list[int]) -> Row:
    told = forecast(test.logits, test.y, test.env, favours, test.weight, test.source)
    row = {"classes": test.logits.shape[1], "a": told.a}
    row |= _compared(
        "fpr95", fpr95(msp_odds(test.logits), msp_odds(ood.logits), test.weight), told.fpr95, told.fpr95_ci
    )
    if told.follow_rate is not None and told.follow_rate_ci:
        follows = float(np.mean(ood.logits.argmax(axis=1) == np.take(favours, ood.env)))
        row |= _compared("follow_rate", follows, told.follow_rate, told.follow_rate_ci)
    return row


def _compared(name: str, measured: float, told: float, ci: tuple[float, float]) -> Row:
    return {name: measured, f"{name}_forecast": told, f"{name}_low": ci[0], f"{name}_high": ci[1]}


def summary(networks: pd.DataFrame, name: str) -> pd.DataFrame:
    """By task and overall, in points. The best constant is the median of the very networks that it is judged on."""
    networks, rows = networks.dropna(subset=name), {}
    for task, own in [*networks.groupby("task", sort=False), ("All", networks)]:
        measured, told, low, high = (own[name + ending] for ending in ("", "_forecast", "_low", "_high"))
        rows[task] = {
            "networks": len(own),
            "error": 100 * (told - measured).abs().mean(),
            "best constant's": 100 * (measured - measured.median()).abs().mean(),
            "bias": 100 * (told - measured).mean(),
            "covered": measured.between(low, high).sum(),
            "width": 100 * (high - low).mean(),
            "error in arcsin root": np.sqrt(np.mean((np.arcsin(told**0.5) - np.arcsin(measured**0.5)) ** 2)),
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.forecast", description=__doc__)
    parser.add_argument("data", type=Path, help="holds waterbirds/, ood/backgrounds/{land,water} and pacs/STYLE/CLASS")
    parser.add_argument("--out", type=Path, default=Path("runs/forecast"), help="keeps the runs, features and results")
    parser.add_argument("--networks", choices=list(PROBES), default="evaluation")
    arguments = parser.parse_args()
    which, out = arguments.networks, arguments.out
    on_probes = list(probe_rows(which, arguments.data, out))  # first, so that missing data shows at once
    networks = pd.DataFrame([*colormnist_rows(which, out / which), *on_probes])
    networks.to_csv(out / f"forecast-{which}.csv", index=False, float_format="%.4f")
    plot_networks(out / f"forecast-{which}.png", networks)
    for name in ("fpr95", "follow_rate"):
        print(name, summary(networks, name).to_string(float_format="{:.3g}".format), sep="\n", end="\n\n")


if __name__ == "__main__":
    main()
