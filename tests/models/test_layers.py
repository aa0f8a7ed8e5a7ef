"""Heads and stages that are found by a forward pass, and backbones that a detector names."""

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
import toy
import transformers
from saved_models import TINY, audit, save_vit
from torch import nn

import empirical
from empirical.detectors import Scorer, Subject
from theory.support.errors import InputError

X = torch.randn(4, 3, 64, 64, generator=torch.Generator().manual_seed(0))
SWIN = {"image_size": 64, "embed_dim": 24, "window_size": 2, "depths": [1] * 4}
WIDTHS = {"depths": [1, 1, 2, 1], "hidden_sizes": [8, 8, 16, 16]}


def hugging_face(name, **options):
    return getattr(transformers, f"{name}ForImageClassification")(getattr(transformers, f"{name}Config")(**options))


NETWORKS = {
    "densenet": (lambda: torchvision.models.DenseNet(4, (2, 2, 9, 2), 8), "classifier", [256, 64, 16, 4]),
    "efficientnet": (torchvision.models.efficientnet_b0, "classifier.1", [256, 64, 16, 4]),
    "swin": (lambda: torchvision.models.SwinTransformer([4, 4], 8, [1] * 4, [1] * 4, [2, 2]), "head", [256, 64, 16, 4]),
    "vit": (lambda: torchvision.models.VisionTransformer(64, 16, 8, 2, 8, 8), "heads.head", [17] * 4),
    "timm convnext": (lambda: timm.create_model("test_convnext"), "head.fc", [256, 64, 16, 4]),
    "timm vit": (lambda: timm.create_model("test_vit", img_size=64), "head", [17] * 4),
    "hf resnet": (lambda: hugging_face("ResNet", **WIDTHS), "classifier.1", [256, 64, 16, 4]),
    "hf convnext": (lambda: hugging_face("ConvNext", **WIDTHS), "classifier", [256, 64, 16, 4]),
    "hf swin": (lambda: hugging_face("Swin", **SWIN), "classifier", [256, 64, 16, 4]),
    "hf dinov2": (
        lambda: hugging_face("Dinov2", **TINY | {"patch_size": 16, "image_size": 64}),
        "classifier",
        [17] * 4,
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_the_head_and_four_stages_are_found(name):
    build, head, positions = NETWORKS[name]
    subject = Subject(nn.Sequential(build()))  # as a Lightning module would hold it
    out = subject.forward(X)
    assert subject.head == f"0.{head}"
    torch.testing.assert_close(subject.model.get_submodule(subject.head)(out.features), out.logits)
    assert [maps.shape[2:].numel() for maps in subject.forward(X, subject.taps).taps.values()] == positions


def test_a_layer_that_does_not_give_the_logits_is_no_head():
    subject = Subject(nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2), nn.Tanh()))
    subject.forward(X)
    assert (subject.head, subject.taps) == (None, ())


def test_a_scorer_finds_the_layers_and_loses_no_batch():
    model, train = timm.create_model("test_vit", img_size=64, num_classes=2), [(X, torch.tensor([0, 1, 0, 1]))]
    named = Scorer("knn@k=2", model, head="head").fit(train)
    found = Scorer("knn@k=2", model)
    found.detector.load_state(named.detector.state())
    np.testing.assert_allclose(found.score(iter(X.split(2))), named.score(X), atol=1e-5)
    np.testing.assert_allclose(Scorer("knn@k=2", model).fit(train).score(X), named.score(X), atol=1e-5)


@torch.no_grad()
def test_a_named_backbone_sees_the_pixels_in_its_own_way(tmp_path):
    model, _ = save_vit(tmp_path)
    pixels = torch.rand(3, 3, 24, 24)
    backbone = Subject(toy.pooled_net(2), mean=(0.1, 0.2, 0.3), std=(0.25,)).backbone(str(tmp_path))
    features = backbone.forward((pixels - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)) / 0.25).features
    x = (F.interpolate(pixels, toy.SIDE, mode="bilinear", antialias=True) - 0.3) / 0.5
    torch.testing.assert_close(features, model.vit(x).last_hidden_state[:, 0], rtol=0, atol=1e-4)


@pytest.mark.filterwarnings("ignore:No training image is predicted")
def test_an_audit_runs_every_detector_and_one_on_a_backbone_of_its_own(toy_manifest, tmp_path, monkeypatch):
    save_vit(tmp_path / "model")
    save_vit(tmp_path / "backbone", seed=1)
    monkeypatch.chdir(tmp_path)
    frozen = ("knn@frozen=./backbone", "contrast@frozen=./backbone", "mahalanobis@frozen=./backbone")
    run = audit(toy_manifest, tmp_path, model="model", detectors=(*empirical.Settings.detectors, "knn", "vim", *frozen))
    assert not run.evaluation["ruled_out"]
    direct = audit(toy_manifest, tmp_path, model="backbone", detectors=("knn",))
    np.testing.assert_allclose(run.test.scores(frozen[0]), direct.test.scores("knn"), atol=1e-4)

    monkeypatch.chdir(toy_manifest.parent)
    (verdict,) = empirical.detect(run, ["220.png"], frozen[:1])
    assert verdict.score == pytest.approx(run.test.scores(frozen[0])[0], abs=1e-4)
    save_vit(tmp_path / "backbone", seed=2)
    with pytest.raises(InputError, match="no longer the backbone"):
        empirical.detect(run, ["220.png"], frozen[:1])
    with pytest.raises(InputError, match="brings its weights"):
        empirical.add_detectors([run], ["knn@frozen=os:getcwd"])


def test_a_probe_shows_a_named_backbone_the_images(toy_manifest, tmp_path):
    save_vit(tmp_path / "model")
    save_vit(tmp_path / "backbone", seed=1)
    spec = f"knn@frozen={tmp_path}/backbone"
    run = empirical.run(
        toy.settings(toy_manifest, model=tmp_path / "model", weights=None, probe=True, detectors=(spec,)), tmp_path
    )
    direct = audit(toy_manifest, tmp_path, model=tmp_path / "backbone", detectors=("knn",))
    np.testing.assert_allclose(run.test.scores(spec), direct.test.scores("knn"), atol=1e-4)
