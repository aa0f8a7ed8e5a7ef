"""`presence` against a plain computation of its formula, and on maps with a planted answer."""

import numpy as np
import pytest
import torch
from detector_kit import batched
from scipy import ndimage, special
from torch import nn

from empirical.detectors import Scorer, presence
from theory.metrics import fpr95
from theory.support.errors import InputError

CHANNELS, SIDE = 12, 8
UNKNOWN, NOTHING = 2, 3  # objects beside the two known ones


class Maps(nn.Module):
    """Its input is its feature map. The feature is the map's average, and if `wider` its maximum too."""

    def __init__(self, wider=False):
        super().__init__()
        self.cells, self.head, self.wider = nn.Identity(), nn.Identity(), wider

    def forward(self, x):
        x = self.cells(x)
        return self.head(torch.cat([x.mean((2, 3)), x.amax((2, 3))][: 1 + self.wider], 1))[:, :2]


class Tokens(Maps):
    """The same cells as a transformer gives them, after a class token that is far from all."""

    def forward(self, x):
        tokens = self.cells(torch.cat([torch.full_like(x[:, :, :1, :1], 50), x.flatten(2)[..., None]], 2))
        return self.head(tokens[:, :, 1:].mean((2, 3)))[:, :2]


def scorer(spec, *train, model=None, size=64):
    return Scorer(spec, model or Maps(), taps=["cells"], head="head").fit(batched(train, size))


def pictures(objects, env, seed, corners=range(1, 5), shape=(SIDE, SIDE)):
    """Environment e lights channel 8 + e everywhere. Object k lights channels k and 7, on 3 x 3 cells."""
    random = np.random.default_rng(seed)
    x = 0.1 * random.normal(size=(len(objects), CHANNELS, *shape))
    for maps, k, e in zip(x, objects.tolist(), env.tolist(), strict=True):
        maps[8 + e] += random.uniform(0.7, 1.3)
        top, left = random.choice(corners, 2)
        maps[[k, 7], top : top + 3, left : left + 3] += (k != NOTHING) * random.uniform(0.7, 1.3)
    return torch.tensor(x, dtype=torch.float32)


def correlated(n=400, **options):
    y = torch.arange(n) % 2
    env = torch.where(torch.arange(n) % 25 == 0, 1 - y, y)
    return pictures(y, env, seed=0, **options), y, env


def balanced(objects, seed, n=200, **options):
    return pictures(np.resize(objects, n), np.arange(n) // 2 % 2, seed, **options)


def plain(x, y, env, new, wider):
    """With the true environments, which the planted maps make easy to find."""

    def unit(z, axis=-1):
        return z / np.linalg.norm(z, axis=axis, keepdims=True)

    def cells(maps):
        return unit(maps.double().numpy().transpose(0, 2, 3, 1))

    def precision(covariance, ridge):
        return np.linalg.inv(covariance + ridge * covariance.diagonal().mean() * np.eye(len(covariance)))

    place = np.linspace(-1, 1, 2 * SIDE + 1)[1::2]
    radius = np.add.outer(place**2, place**2)
    gap = np.einsum("hw,hwc->c", special.softmax(-8 * radius) - special.softmax(2 * radius), cells(x).mean(0))
    direction = precision(np.cov(cells(x).reshape(-1, CHANNELS).T, ddof=0), 3) @ gap

    def average(maps, factor):
        objectness = ndimage.uniform_filter(cells(maps) @ direction / (direction @ gap), (1, 3, 3), mode="nearest")
        return unit(np.einsum("nhw,nhwc->nc", special.softmax(factor * objectness, (1, 2)), cells(maps)))

    def log_distance(train, labels, ridge, z):
        _, group, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        means = np.stack([train[group == each].mean(0) for each in range(len(sizes))])
        inverse = precision(np.cov((train - means[group]).T, aweights=1 / sizes[group], ddof=0), ridge)
        return np.log([min((row - mean) @ inverse @ (row - mean) for mean in means) for row in z])

    def from_surroundings(maps):
        return log_distance(average(x, -3), np.zeros(len(x)), 2, average(maps, 16))

    def feature(maps):
        return unit(torch.cat([maps.mean((2, 3)), maps.amax((2, 3))][: 1 + wider], 1).double().numpy())

    groups = (2 * y + env).numpy()
    score = 0.8 * np.minimum(from_surroundings(new), np.median(from_surroundings(x)))
    score -= log_distance(average(x, 16), groups, 0.4, average(new, 16))
    return score - (1 if wider else 0.15) * log_distance(feature(x), groups, 0.4, feature(new))


@pytest.mark.parametrize("wider", [False, True])
def test_it_agrees_with_a_plain_computation(wider):
    (x, y, env), new = correlated(101), balanced([0, 1, UNKNOWN, NOTHING], seed=1, n=24)
    got = scorer("presence@envs=2", x, y, model=Maps(wider)).score(new)
    np.testing.assert_allclose(got, plain(x, y, env, new, wider), atol=1e-3)


@pytest.mark.parametrize("outside", [NOTHING, UNKNOWN])
def test_it_rejects_familiar_surroundings_without_a_known_object(outside):
    x, y, _ = correlated()
    fitted = scorer("presence", x, y)
    assert fpr95(fitted.score(balanced([0, 1], seed=1)), fitted.score(balanced([outside], seed=2))) < 0.02


def test_an_object_is_accepted_where_none_lay_in_training():
    x, y, _ = correlated(corners=[2, 3])
    fitted = scorer("presence", x, y)
    in_a_corner = fitted.score(balanced([0, 1], seed=1, corners=[0, 5]))
    assert fpr95(in_a_corner, fitted.score(balanced([NOTHING], seed=2))) < 0.02


def test_environment_labels_are_not_read():
    (x, y, env), new = correlated(100), balanced([0, NOTHING], seed=1, n=8)
    assert np.array_equal(scorer("presence", x, y, env).score(new), scorer("presence", x, y).score(new))


@pytest.mark.parametrize("shape", [(8, 8), (7, 10)])
def test_tokens_score_as_the_map_that_they_form(shape):
    (x, y, _), new = correlated(100, shape=shape), balanced([0, NOTHING], seed=1, n=8, shape=shape)
    expected = scorer("presence", x, y).score(new)
    np.testing.assert_allclose(scorer("presence", x, y, model=Tokens()).score(new), expected, atol=1e-4)


def test_a_large_set_is_sampled_evenly_for_the_objects_place_and_used_whole_for_the_rest(monkeypatch):
    monkeypatch.setattr(presence, "MOST_IMAGES", 50)
    x, y, _ = correlated()
    x, y = x[y.argsort(stable=True)], y.sort().values
    first, second = (scorer("presence", x, y, size=size) for size in (7, 400))
    torch.testing.assert_close(first.detector.direction, scorer("presence", x[::8], y[::8]).detector.direction)
    inside, outside = balanced([0, 1], seed=1), balanced([NOTHING], seed=2)
    np.testing.assert_allclose(first.score(inside), second.score(inside), atol=1e-3)
    assert fpr95(first.score(inside), first.score(outside)) < 0.02


@pytest.mark.parametrize("n, side", [(1, 8), (2, 8), (40, 1), (40, 2)])
def test_too_little_to_learn_from_still_gives_numbers(n, side):
    x, y = correlated(n)[0][..., :side, :side], torch.zeros(n, dtype=torch.long)
    assert np.isfinite(scorer("presence", x, y).score(torch.cat([x, 0 * x, x + 1]))).all()


@pytest.mark.parametrize("option", ["weight=-1", "envs=0", "envs=1.5", "pooled=2", "tap=nowhere"])
def test_a_bad_option_is_named(option):
    with pytest.raises(InputError, match=option.partition("=")[0]):
        scorer(f"presence@{option}", *correlated(8))
