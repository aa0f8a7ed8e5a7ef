"""Ordinary situations in which a careless detector is silently wrong."""

import numpy as np
import pytest
import torch
from detector_kit import batched, feature_auroc, fitted, images, scores, subject_of, trained
from torch import nn

from empirical.detectors import Scorer, build, fit
from empirical.detectors.gram_rows import gram_rows
from theory.metrics import auroc
from theory.support.errors import InputError


def features(dim=16, n=1000, spreads=1.0, shift=1.2):
    """Training rows and labels, ID rows, and OOD rows that are shifted in units of each feature's spread."""
    generator = torch.Generator().manual_seed(0)
    train, inside, outside = (torch.randn(size, dim, generator=generator) for size in (n, 500, 500))
    y = torch.arange(n) % 2
    train[:, 0] += 4 * y
    return train * spreads, y, inside * spreads, (outside + shift) * spreads


@pytest.mark.parametrize("spec", ["msp", "energy", "odin"])
@pytest.mark.parametrize("gap", [20, 50, 1000])
def test_saturated_logits_still_rank(spec, gap):
    logits = torch.stack([gap + torch.arange(20.0), torch.zeros(20)], 1)
    values = Scorer(spec, nn.Identity()).score(logits)
    assert (np.diff(values) > 0).all()


def test_odin_still_steps_when_the_softmax_is_saturated():
    values = Scorer("odin@temperature=1@eps=0.5", nn.Identity()).score(torch.tensor([[1000.0, 0.0]]))
    assert values == [1001.0]


@pytest.mark.parametrize("spec", ["mahalanobis@last", "mahalanobis++"])
def test_fewer_samples_than_features(spec):
    area, values = feature_auroc(spec, *features(dim=512, n=200, shift=0.6))
    assert np.max(values) < 0
    assert area > (0.97 if spec == "mahalanobis@last" else 0.5)


def test_float64_features():
    train, y, inside, outside = features()
    double = feature_auroc("mahalanobis@last", train.double(), y, inside.double(), outside.double())[1]
    np.testing.assert_allclose(double, feature_auroc("mahalanobis@last", train, y, inside, outside)[1], rtol=1e-9)


@pytest.mark.parametrize("flicker", [0.0, 0.01])
def test_constant_features_do_no_harm(flicker):
    train, y, inside, outside = features()
    expected = feature_auroc("mahalanobis@last", train, y, inside, outside)[0]
    train, inside, outside = (nn.functional.pad(x, (0, 4)) for x in (train, inside, outside))
    inside[::10, -1] = outside[::10, -1] = flicker
    assert 0.9 < expected == pytest.approx(feature_auroc("mahalanobis@last", train, y, inside, outside)[0], abs=0.002)


@pytest.mark.parametrize("spec", ["mahalanobis@last", "mahalanobis++", "knn", "sprod"])
@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_the_scale_of_the_features_does_not_matter(spec, scale):
    train, y, inside, outside = features(spreads=torch.logspace(0, -2, 16))
    scaled = feature_auroc(spec, train * scale, y, inside * scale, outside * scale)[1]
    np.testing.assert_allclose(scaled, feature_auroc(spec, train, y, inside, outside)[1], rtol=1e-4)


def test_a_large_offset_in_the_features_does_not_matter():
    train, y, inside, outside = features()
    train, inside, outside = train.double(), inside.double(), outside.double()
    shifted = feature_auroc("mahalanobis@last", train + 1e8, y, inside + 1e8, outside + 1e8)[1]
    np.testing.assert_allclose(shifted, feature_auroc("mahalanobis@last", train, y, inside, outside)[1], rtol=1e-5)


def test_one_sample_for_each_class():
    train, y, _, outside = features()
    assert feature_auroc("mahalanobis@last", train[:2], y[:2], train[:2].repeat(250, 1), outside)[0] == 1


@pytest.mark.parametrize("spec", ["mahalanobis@last", "mahalanobis++", "knn", "sprod", "vim"])
def test_a_nan_in_training_is_refused(spec):
    train, y, inside, outside = features()
    train[700, 3] = torch.nan
    with pytest.raises(InputError, match="NaN or infinite outputs for 1 of the images in the training set"):
        feature_auroc(spec, train, y, inside, outside)


def test_gram_falls_back_to_labels_for_a_class_never_predicted():
    x, y = torch.tensor([[3.0, 1], [4, 1], [5, 2], [6, 2]]), torch.tensor([0, 0, 1, 1])
    with pytest.warns(UserWarning, match="predicted as class 1"):
        scorer = Scorer("gram", nn.Sequential(nn.Identity()), taps=["0"]).fit([(x, y)], [(x + 1, y)])
    first_order = scorer.detector.ranges["0"][:, :, :2]
    torch.testing.assert_close(first_order, torch.tensor([[[12.0, 4], [35, 14]], [[48, 16], [48, 16]]]))
    assert np.isfinite(scorer.score(x.flip(1))).all()


@pytest.mark.parametrize("spec", ["gram", "mahalanobis", "mahalanobis++", "sprod"])
def test_training_images_of_only_some_classes(spec):
    subject, detectors, (x, y, _) = subject_of(trained()), {spec: build(spec)}, images(120, seed=0)
    fit(detectors, subject, [(x[y != 1], y[y != 1])], batched(images(60, seed=1)))
    assert np.isfinite(scores(detectors, subject, x)).all()


@pytest.mark.parametrize("value", [100.0, 1e4, 1e12])
def test_gram_does_not_overflow(value):
    assert gram_rows(torch.full((1, 2, 2, 2), value))[0, -1].tolist() == pytest.approx([8**0.1 * value**2] * 2)


@pytest.mark.parametrize("spec", ["mahalanobis", "gram", "knn@k=2"])
@pytest.mark.parametrize("labels", [(1, 3), (3, 7), (-1, 1)])
@pytest.mark.parametrize("good_batches", [0, 1])
def test_labels_that_are_not_class_indices_are_listed(spec, labels, good_batches):
    x = images(20, seed=0)[0]
    data = [(x, torch.ones(20, dtype=torch.long))] * good_batches + [(x, torch.tensor(labels).repeat(10))]
    with pytest.raises(InputError, match=f"{labels[0]}, {labels[1]}, but the model has 3 logits"):
        fit({spec: build(spec)}, subject_of(trained()), data, data)


def test_a_model_left_in_training_mode_scores_as_in_evaluation_mode():
    inside, outside = images(30, seed=2)[0], 3 * images(30, seed=3)[0] + 1
    results = []
    for model in trained(), trained().eval():
        subject = subject_of(model)
        results.append([scores(fitted("mahalanobis@last", subject), subject, x) for x in (inside, outside)])
    assert np.array_equal(*results) and auroc(*results[0]) == 1


@pytest.mark.parametrize("spec", ["knn@k=50", "nnguide@k=50"])
def test_more_neighbours_than_images(spec):
    subject = subject_of(trained())
    assert "50, but there are only 10" in build(spec).ruled_out(subject, True, True, train_size=10)
    with pytest.raises(InputError, match=r"50.*10"):
        fit({spec: build(spec)}, subject, batched(images(10, seed=0)))
