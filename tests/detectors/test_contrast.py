"""`contrast` against a plain computation of its formula, and on problems with a planted answer."""

import numpy as np
import pytest
import torch
import torchvision
from detector_kit import batched
from torch import nn

from empirical.detectors import Scorer, contrast
from theory.metrics import auroc, fpr95
from theory.support.errors import InputError

CHANNELS, SIDE = 12, 5


class Maps(nn.Module):
    """Its input is its feature map."""

    def __init__(self):
        super().__init__()
        self.cells, self.head = nn.Identity(), nn.Identity()

    def forward(self, x):
        return self.head(self.cells(x).mean((2, 3)))[:, :3]


def scorer(spec, *train, size=64):
    return Scorer(spec, Maps(), taps=["cells"], head="head").fit(batched(train, size))


def pictures(y, env, seed, strength=1.0):
    """Environment e lights channel 8 + e everywhere, over clutter. Object y lights channel y, off the centre."""
    generator, rows = torch.Generator().manual_seed(seed), torch.arange(len(y))
    x = 0.1 * torch.randn(len(y), CHANNELS, SIDE, SIDE, generator=generator, dtype=torch.float64)
    x[:, :8] += 0.05 * torch.randn(len(y), 8, 1, 1, generator=generator)
    x[rows, 8 + env] += 1
    x[rows, y, :2, 3:] += strength * (0.4 + torch.rand(len(y), 1, 1, generator=generator))
    return x


def correlated(n, seed, agreement=0.95, classes=2):
    y = torch.arange(n) % classes
    env = (y + (torch.rand(n, generator=torch.Generator().manual_seed(seed)) > agreement)) % 2
    return pictures(y, env, seed), y, env


def plain(x, y, env, new, weight, patterns):
    cells, new = (each.flatten(2).mT.numpy() for each in (x, new))
    y, env = y.numpy(), env.numpy()
    classes = y.max() + 1
    design = np.hstack([np.eye(classes)[y], np.eye(env.max() + 1)[env]])
    effects = np.linalg.lstsq(design, cells.reshape(len(y), -1), rcond=1e-9)[0].reshape(-1, *cells.shape[1:])
    of_class, of_env = (part - part.mean(0) for part in (effects[:classes], effects[classes:]))

    overlap = np.einsum("kpc,kqc->pq", of_class, of_class)
    values, vectors = np.linalg.eigh(overlap)
    spatial = vectors[:, -patterns:] * values[-patterns:] ** 0.5
    strength = overlap.diagonal() + 1e-6 * overlap.diagonal().mean()
    scatter = np.einsum("epc,epd->cd", of_env, of_env)
    metric = np.linalg.inv(np.eye(CHANNELS) + scatter / (3 * scatter.diagonal().mean()))

    def unit(z):
        return z / np.linalg.norm(z, axis=1, keepdims=True)

    def content(maps):
        return unit(np.einsum("npc,pk,cd->nkd", maps, spatial, np.linalg.cholesky(metric)).reshape(len(maps), -1))

    _, group, sizes = np.unique(10 * y + env, return_inverse=True, return_counts=True)

    def log_distances(train, labels, ridge, z):
        weights = 1 / sizes[group]
        means = np.stack([np.average(train[labels == i], 0, weights[labels == i]) for i in np.unique(labels)])
        covariance = np.cov((train - means[labels]).T, aweights=weights, ddof=0)
        precision = np.linalg.inv(covariance + ridge * covariance.diagonal().mean() * np.eye(len(covariance)))
        return np.log([[(row - mean) @ precision @ (row - mean) for mean in means] for row in z])

    def from_env(maps):
        return log_distances(unit(1 / strength @ cells), env, 1.0, unit(strength @ maps)).min(1)

    from_groups, of_train = log_distances(content(cells), group, 0.1, content(new)), from_env(cells)
    usual = np.array([of_train[group == nearest].mean() for nearest in from_groups.argmin(1)])
    return -from_groups.min(1) + weight * np.minimum(0, from_env(new) - usual)


@pytest.mark.parametrize(("spec", "weight"), [("contrast", 0.5), ("contrast@weight=0", 0), ("contrast@weight=2", 2)])
@pytest.mark.parametrize("agreement", [0.8, 1.0])
def test_the_formula(spec, weight, agreement, monkeypatch):
    monkeypatch.setattr(contrast, "SIZE", 4 * CHANNELS)
    train = correlated(150, 0, agreement, classes=3)
    x, y, env = correlated(30, 1, 0.5, classes=3)
    new = torch.cat([x, pictures(y, env, 2, strength=0), pictures(y + 3, env, 3)])
    np.testing.assert_allclose(scorer(spec, *train, size=37).score(new), plain(*train, new, weight, 4), atol=1e-5)


@pytest.mark.parametrize("shift", [0, 4], ids=["no object", "another object"])
def test_it_halves_the_error_of_plain_distances(shift):
    train, (inside, y, env) = correlated(2000, 0), correlated(1000, 1, 0.5)
    outside = pictures(y + shift, env, 2, strength=float(shift > 0))
    errors = {}
    for spec in ["contrast", "mahalanobis++", "knn", "sprod"]:
        fitted = scorer(spec, *train)
        errors[spec] = fpr95(fitted.score(inside), fitted.score(outside))
    assert errors.pop("contrast") < min(errors.values()) / 2


def test_subtracting_the_environment_helps_against_an_empty_background():
    train, (inside, y, env) = correlated(2000, 0), correlated(1000, 1, 0.5)
    outside = pictures(y, env, 2, strength=0)
    with_it, without = (scorer(spec, *train) for spec in ["contrast", "contrast@weight=0"])
    errors = [1 - auroc(each.score(inside), each.score(outside)) for each in (with_it, without)]
    assert errors[0] < errors[1] / 2


def test_minority_groups_are_accepted_as_readily_as_the_rest():
    fitted, (x, y, env) = scorer("contrast", *correlated(2000, 0)), correlated(1000, 1, 0.5)
    scores = fitted.score(x)
    assert auroc(scores[y == env], scores[y != env]) == pytest.approx(0.5, abs=0.1)


def test_scale_and_the_numbering_of_environments_do_not_matter():
    (x, y, env), new = correlated(200, 0), correlated(20, 1)[0]
    expected = scorer("contrast", x, y, env).score(new)
    np.testing.assert_allclose(scorer("contrast", 1e4 * x, y, 63 - 64 * env).score(1e4 * new), expected, atol=1e-6)


def test_without_environments_it_is_as_if_there_were_one():
    (x, y, env), new = correlated(200, 0), correlated(20, 1)[0]
    scores = scorer("contrast", x, y).score(new)
    assert np.isfinite(scores).all()
    np.testing.assert_allclose(scorer("contrast@envs=false", x, y, 1000 * env).score(new), scores)


def test_pooling_forgets_where_things_are():
    train, new = correlated(200, 0), correlated(20, 1)[0]
    pooled, whole = scorer("contrast@pooled@weight=0", *train), scorer("contrast@weight=0", *train)
    np.testing.assert_allclose(pooled.score(new.flip(2)), pooled.score(new), atol=1e-9)
    assert (whole.score(new.flip(2)) < whole.score(new)).all()


def test_a_larger_image_is_read_on_the_training_grid():
    fitted, new = scorer("contrast", *correlated(200, 0)), correlated(20, 1)[0]
    np.testing.assert_allclose(fitted.score(new.repeat_interleave(2, 2).repeat_interleave(2, 3)), fitted.score(new))


def test_blank_maps_get_finite_scores():
    x, y, env = correlated(20, 0)
    assert np.isfinite(scorer("contrast", x, y, env).score(0 * x)).all()
    assert np.isfinite(scorer("contrast", 0 * x, y, env).score(x)).all()


@pytest.mark.parametrize(
    ("spec", "side", "pretrained", "expected"),
    [
        ("contrast", 28, False, ("layer1", False)),
        ("contrast", 16, False, ("layer1", False)),
        ("contrast", 128, False, ("layer3", False)),
        ("contrast", 160, True, ("layer4", True)),
        ("contrast@tuned@tap=layer2", 28, True, ("layer2", False)),
    ],
)
def test_which_map_it_reads(spec, side, pretrained, expected):
    model = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4, num_classes=2)
    train = [(torch.randn(4, 3, side, side, generator=torch.Generator().manual_seed(0)), torch.arange(4) % 2)]
    detector = Scorer(spec, model, frozen=(lambda: model) if pretrained else None).fit(train).detector
    assert (detector.tap, detector.frozen) == expected


def test_what_it_cannot_use_is_refused():
    x, y, env = correlated(20, 0)
    with pytest.raises(InputError, match="numbered 0 to 63"):
        scorer("contrast", x, y, 64 * env)
    with pytest.raises(InputError, match="only one"):
        scorer("contrast", x, 0 * y, env)
    with pytest.raises(InputError, match="must be one of cells"):
        scorer("contrast@tap=layer9", x, y, env)
    with pytest.raises(InputError, match="weight must be"):
        scorer("contrast@weight=-1", x, y, env)
