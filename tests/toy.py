"""A tiny task and tiny networks, for tests that train. The class is a bar's place, the site a tint."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from empirical.settings import Settings

SIDE = 12
DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def net(num_classes):
    def block(channels_in, channels_out):
        return nn.Conv2d(channels_in, channels_out, 3, 2, 1, bias=False), nn.BatchNorm2d(channels_out), nn.ReLU()

    return nn.Sequential(
        *block(3, 8), *block(8, 16), *block(16, 16), *block(16, 32), nn.Flatten(), nn.Linear(32, num_classes)
    )


def pooled_net(num_classes):
    model = net(num_classes)
    model.insert(len(model) - 2, nn.AdaptiveAvgPool2d(1))
    return model


def net_with_dropout(num_classes):
    model = net(num_classes)
    model.insert(len(model) - 1, nn.Dropout(0.2))
    return model


def picture(rng, label, site, contrast=120, side=SIDE):
    image = rng.normal(60, 20, (SIDE, SIDE, 3))
    if site is not None:
        image[..., site] += 60
    if label is not None:
        image[2 * label + 1 : 2 * label + 3] += contrast
    return Image.fromarray(image.clip(0, 255).astype(np.uint8)).resize((side, side), Image.Resampling.NEAREST)


def write_manifest(folder, classes=2, sites=2, agree=0.8, splits=None, contrast=120, side=SIDE, ood=True):
    """In training and validation, the site agrees with the label with probability `agree`; the test set is even."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, rows = np.random.default_rng(0), []
    for split, count in (splits or {"train": 160, "val": 60, "test": 60}).items():
        for index in range(count):
            label, turn = index % classes, index // classes
            even = split == "test" or turn < sites
            site = turn % sites if even else (label + (rng.random() > agree) * rng.integers(1, sites)) % sites
            rows.append((split, label, site))
    rows += [("spurious", None, index % sites) for index in range(24 * ood)] + [("nonspurious", None, None)] * 24 * ood
    with (folder / "toy.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "split", "label", "env"])
        for index, (split, label, site) in enumerate(rows):
            picture(rng, label, site, contrast, side).save(folder / f"{index}.png")
            writer.writerow(
                [f"{index}.png", split, "" if label is None else f"c{label}", "" if site is None else f"s{site}"]
            )
    return folder / "toy.csv"


def settings(manifest, **changes):
    small = {"arch": f"{Path(__file__)}:net", "weights": "none", "input_size": SIDE, "epochs": 3, "batch_size": 32}
    return Settings(dataset=str(manifest), **small | {"detectors": ("energy",), "device": "cpu"} | changes)


def arguments(manifest, out, **changes):
    """The same small run, as command-line options."""
    given, default = settings(manifest, **changes), Settings()
    words = ["--out", str(out)]
    for name, value in vars(given).items():
        if value != getattr(default, name):
            words += [
                f"--{name.replace('_', '-')}",
                ",".join(map(str, value)) if isinstance(value, tuple) else str(value),
            ]
    return words
