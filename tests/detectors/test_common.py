"""Checks that every detector in the table of names must pass."""

import copy

import numpy as np
import pytest
import torch
from detector_kit import DEVICES, batched, fitted, images, scores, subject_of, trained
from safetensors.numpy import load_file

from empirical.detectors import build, fit, score
from empirical.names import DETECTORS
from empirical.store.folder import write_arrays
from theory.metrics import auroc
from theory.support.errors import InputError

VARIANTS = [
    "mahalanobis@last",
    "mahalanobis@eps=0.002@monotone=false",
    "mahalanobis@frozen",
    "knn@k=3@frozen",
    "gram@frozen",
]
every_detector = pytest.mark.parametrize("spec", [*DETECTORS, *VARIANTS])

INSIDE = images(30, seed=2)[0]
OUTSIDE = torch.randn(30, 3, 8, 8, generator=torch.Generator().manual_seed(3))


def assert_close(got, expected, tolerance=1e-3):
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance * np.abs(expected).mean())


@every_detector
def test_in_distribution_images_score_higher(spec):
    subject = subject_of(trained())
    detectors = fitted(spec, subject)
    inside, outside = (scores(detectors, subject, x) for x in (INSIDE, OUTSIDE))
    assert inside.shape == (30,) and inside.dtype == np.float64
    assert np.isfinite([inside, outside]).all()
    assert auroc(inside, outside) > 0.7


@every_detector
@pytest.mark.parametrize("device", DEVICES)
def test_scores_repeat_and_ignore_batching_and_device(spec, device):
    subject, reference = subject_of(trained().to(device)), subject_of(trained())
    one_by_one = scores(fitted(spec, subject, size=7), subject, OUTSIDE, size=1)
    assert np.array_equal(one_by_one, scores(fitted(spec, subject, size=7), subject, OUTSIDE, size=1))
    assert_close(one_by_one, scores(fitted(spec, reference), reference, OUTSIDE))


@every_detector
def test_the_model_is_left_as_it_was(spec):
    model = trained()
    model.early.eval()
    model.middle.requires_grad_(False)
    before = copy.deepcopy(model)
    subject = subject_of(model)
    scores(fitted(spec, subject), subject, OUTSIDE)
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0, check_stride=True)
    assert [m.training for m in model.modules()] == [m.training for m in before.modules()]
    assert [p.requires_grad for p in model.parameters()] == [p.requires_grad for p in before.parameters()]
    assert all(p.grad is None for p in model.parameters())
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())


@every_detector
@pytest.mark.parametrize("device", DEVICES)
def test_a_saved_detector_scores_the_same(spec, device, tmp_path):
    first, subject = subject_of(trained()), subject_of(trained().to(device))
    detectors = fitted(spec, first)
    write_arrays(tmp_path / "state", detectors[spec].state())
    loaded = {spec: build(spec).load_state(load_file(tmp_path / "state"), device)}
    assert_close(scores(loaded, subject, OUTSIDE), scores(detectors, first, OUTSIDE), 0 if device == "cpu" else 1e-3)


@every_detector
def test_it_is_not_used_unfitted(spec):
    subject, detectors = subject_of(trained()), {spec: build(spec)}
    if detectors[spec].ruled_out(subject, has_train=False, has_val=False):
        with pytest.raises(InputError, match="before scoring"):
            scores(detectors, subject, INSIDE)
        with pytest.raises(InputError, match="training images"):
            fit(detectors, subject, None, None)
    else:
        assert np.array_equal(scores(detectors, subject, INSIDE), scores(fitted(spec, subject), subject, INSIDE))


@every_detector
def test_fitting_again_forgets_the_first_fit(spec):
    subject, detectors = subject_of(trained()), {spec: build(spec)}
    for seeds in [(5, 6), (0, 1)]:
        fit(detectors, subject, batched(images(120, seeds[0])), batched(images(60, seeds[1])))
    assert np.array_equal(scores(detectors, subject, OUTSIDE), scores(fitted(spec, subject), subject, OUTSIDE))


def test_company_changes_no_score_and_fit_returns_those_of_the_validation_set():
    subject, val = subject_of(trained()), batched(images(60, seed=1))
    together = {spec: build(spec) for spec in [*DETECTORS, *VARIANTS]}
    from_fit = fit(together, subject, batched(images(120, seed=0)), val)
    scored = score(together, subject, val)
    assert np.array_equal(from_fit.logits, scored.logits) and np.array_equal(from_fit.features, scored.features)
    for spec in together:
        alone = score(fitted(spec, subject), subject, val).scores[spec]
        assert_close(scored.scores[spec], alone, 1e-9)
        assert_close(from_fit.scores[spec], alone, 1e-9)
