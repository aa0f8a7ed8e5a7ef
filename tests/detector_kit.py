"""Small models and data for the detectors' tests."""

from collections import OrderedDict
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

from empirical.detectors import Subject, build, fit, score
from theory.metrics import auroc

CLASSES = 3
STD = (0.5, 0.25, 1.0)
TAPS = ("early", "middle", "late")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def images(n, seed, size=8):
    """A class's pattern under noise, with a tint that tends to go with the class."""
    patterns = torch.randn(CLASSES, 3, size, size, generator=torch.Generator().manual_seed(1234))
    generator = torch.Generator().manual_seed(seed)
    y = torch.arange(n) % CLASSES
    env = torch.where(torch.rand(n, generator=generator) < 0.8, y % 2, 1 - y % 2)
    return patterns[y] + 0.5 * torch.randn(n, 3, size, size, generator=generator) + 0.2 * env.view(-1, 1, 1, 1), y, env


def batched(columns, size=32):
    return list(zip(*(column.split(size) for column in columns), strict=True))


def network(seed=0):
    """The tap `middle` is signed, and is overwritten by the ReLU after it."""
    torch.manual_seed(seed)
    return nn.Sequential(
        OrderedDict(
            early=nn.Sequential(nn.Conv2d(3, 8, 3, 1, 1), nn.BatchNorm2d(8), nn.ReLU(inplace=True)),
            middle=nn.Conv2d(8, 12, 3, 2, 1),
            relu=nn.ReLU(inplace=True),
            late=nn.Sequential(nn.Conv2d(12, 32, 4), nn.BatchNorm2d(32), nn.ReLU()),
            flatten=nn.Flatten(),
            dropout=nn.Dropout(0.1),
            fc=nn.Linear(32, CLASSES),
        )
    )


@cache
def _weights():
    model, (x, y, _) = network(), images(120, seed=0)
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(40):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimiser.step()
    return model.state_dict()


def trained():
    """A fresh copy, left in training mode."""
    weights, model = _weights(), network()
    model.load_state_dict(weights)
    return model


def subject_of(model):
    return Subject(model, std=STD, taps=TAPS, head="fc", frozen=lambda: network(seed=1))


def fitted(spec, subject, size=32):
    detectors = {spec: build(spec)}
    fit(detectors, subject, batched(images(120, seed=0), size), batched(images(60, seed=1), size))
    return detectors


def scores(detectors, subject, x, size=32):
    (values,) = score(detectors, subject, x.split(size)).scores.values()
    return values


def feature_auroc(spec, train, y, inside, outside):
    """The AUROC of a detector that is handed these rows as penultimate features."""
    model = nn.Sequential(nn.Linear(train.shape[1], 2)).to(train.dtype)
    subject, detectors = Subject(model, head="0"), {spec: build(spec)}
    fit(detectors, subject, batched((train, y), 64))
    values = [scores(detectors, subject, x, 500) for x in (inside, outside)]
    assert np.isfinite(values).all()
    return auroc(*values), values
