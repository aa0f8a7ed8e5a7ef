"""Whole runs and audits of networks, and with detectors, that are not what is usual."""

import random
from dataclasses import replace

import numpy as np
import odd_networks as odd
import pytest
import timm
import torch
import toy
from safetensors.torch import load_file

import empirical
from empirical.detectors import Detector
from empirical.runs.plan import plan
from empirical.training.trainer import Trainer
from theory.support.errors import InputError

TOLD = {"classes": ("c0", "c1"), "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class Misspelt(Detector):
    def score(self, out):
        return out.logit[:, 0]


class FailsInFitting(Detector):
    def fit(self, train):
        raise RuntimeError("not this time")

    def score(self, out):
        return out.logits[:, 0]


class NeedsManyImages(Detector):
    def fit(self, train):
        self.level = train.logits[:, 0].topk(100).values[-1]

    def score(self, out):
        return out.logits[:, 0] - self.level


@pytest.fixture(scope="module")
def usual(toy_manifest, tmp_path_factory):
    """In plain float32, so that networks which compute the same end with the same weights."""
    settings = toy.settings(toy_manifest, arch=odd.arch("Net"), fast=False, epochs=2)
    return settings, empirical.run(settings, tmp_path_factory.mktemp("runs"))


@pytest.fixture
def audit(usual, tmp_path):
    settings, run = usual
    told = replace(settings, **TOLD, weights=str(run.weights_file))
    return lambda name, **changes: empirical.evaluate(replace(told, arch=odd.arch(name), **changes), tmp_path)


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(Trainer, "steps", lambda *_: pytest.fail("Training began."))


@pytest.mark.parametrize("name", ["Softmax", "LogitsFirst", "Object", "parallel", "compiled"])
def test_an_audit_stores_the_true_logits(usual, audit, name):
    run = audit(name)
    np.testing.assert_allclose(run.test.outputs.logits, usual[1].test.outputs.logits, atol=1e-5)
    assert empirical.detect(run, [run.settings.dataset.replace("toy.csv", "0.png")])[0].prediction == "c0"


@pytest.mark.parametrize("name", ["View", "LogSoftmax", "Sigmoid", "FeaturesFirst", "Auxiliary", "parallel"])
def test_a_network_trains_as_its_plain_twin_does(usual, tmp_path, name):
    settings, twin = usual
    run = empirical.run(replace(settings, arch=odd.arch(name)), tmp_path)
    np.testing.assert_allclose(run.record["training"]["losses"], twin.record["training"]["losses"], rtol=1e-3)
    np.testing.assert_allclose(run.test.outputs.logits, twin.test.outputs.logits, atol=1e-2)


@pytest.mark.parametrize(
    ("name", "objective"), [("View", "erm"), ("Softmax", "ascood"), ("Auxiliary", "dann"), ("one_logit", "erm")]
)
def test_it_learns_on_the_fast_path_too(toy_manifest, tmp_path, name, objective):
    settings = toy.settings(toy_manifest, arch=odd.arch(name), objective=objective, epochs=5, batch_size=16)
    assert empirical.run(settings, tmp_path).accuracy > 0.9


def test_a_seed_repeats_whichever_generators_the_network_draws_from(toy_manifest, tmp_path):
    settings, weights = toy.settings(toy_manifest, arch=odd.arch("Jittered"), epochs=1, detectors=()), []
    for name in "ab":
        random.random()
        before = random.getstate()
        weights.append(empirical.run(settings, tmp_path / name).weights_file.read_bytes())
        assert random.getstate() == before
    assert weights[0] == weights[1]


def test_a_timm_model_with_two_heads_trains_both(toy_manifest, tmp_path):
    options = {"img_size": 16, "depth": 1, "embed_dim": 12}
    name = "deit_tiny_distilled_patch16_224"
    torch.save(timm.create_model(name, **options).state_dict(), tmp_path / "start.pt")
    arch = f"timm:{name}" + "".join(f"@{key}={value}" for key, value in options.items())
    changes = {"weights": str(tmp_path / "start.pt"), "input_size": None, "epochs": 1, "detectors": ("knn",)}
    run = empirical.run(toy.settings(toy_manifest, arch=arch, **changes), tmp_path)
    weights = load_file(run.weights_file)
    assert weights["head.bias"].any() and weights["head_dist.bias"].any() and len(run.results) == 2


def test_googlenet_trains_with_its_auxiliary_outputs(tmp_path):
    manifest = toy.write_manifest(tmp_path / "data", splits={"train": 8, "val": 40, "test": 8}, ood=False)
    settings = toy.settings(manifest, arch="googlenet@aux_logits=true@init_weights=false", input_size=32, epochs=1)
    assert np.isfinite(empirical.run(replace(settings, detectors=()), tmp_path).record["training"]["losses"]).all()


def test_a_timm_model_is_audited_with_no_flags_about_its_input(toy_manifest, tmp_path):
    torch.manual_seed(0)
    torch.save(timm.create_model("test_vit", img_size=16, num_classes=2).state_dict(), tmp_path / "model.pt")
    told = {"arch": "timm:test_vit@img_size=16", "weights": str(tmp_path / "model.pt"), "classes": TOLD["classes"]}
    found = empirical.evaluate(toy.settings(toy_manifest, input_size=None, **told), tmp_path).preprocessing
    assert (found.crop, found.mean, found.std) == (16, (0.5,) * 3, (0.5,) * 3)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Dropout", "same image"),
        ("batch_statistics", "other images"),
        ("TwoArguments", "'y'"),
        ("configured", "config"),
    ],
)
def test_a_network_that_cannot_be_scored_is_refused_before_training(toy_manifest, tmp_path, no_training, name, message):
    with pytest.raises(InputError, match=message):
        empirical.run(toy.settings(toy_manifest, arch=odd.arch(name)), tmp_path)


@pytest.mark.parametrize(("objective", "message"), [("ascood", "no_grad"), ("dann", "frozen")])
def test_an_objective_that_a_frozen_backbone_defeats_is_refused(toy_manifest, tmp_path, objective, message):
    with pytest.raises(InputError, match=message):
        empirical.run(toy.settings(toy_manifest, arch=odd.arch("NoGrad"), objective=objective), tmp_path)


@pytest.mark.parametrize("name", ["NoGrad", "InferenceMode"])
def test_a_backbone_without_gradients_costs_only_the_detectors_that_need_them(usual, audit, name):
    run = audit(name, detectors=empirical.Settings.detectors, taps=("bn",))
    assert list(run.ruled_out) == ["odin", "mahalanobis"] and "no_grad" in run.ruled_out["odin"]
    assert list(run.detectors) == ["msp", "energy", "gram"]
    np.testing.assert_allclose(run.test.scores("energy"), usual[1].test.scores("energy"), atol=1e-5)


def test_detectors_that_cannot_work_are_named_before_training(tmp_path, no_training):
    manifest = toy.write_manifest(tmp_path / "data", splits={"train": 200, "val": 40, "test": 40})
    rows = manifest.read_text().splitlines()
    rows[1:201] = [f"{row}-{index}" for index, row in enumerate(rows[1:201])]
    manifest.write_text("\n".join(rows))
    detectors = ("energy", "react", "contrast", f"{__file__}:Misspelt", f"{__file__}:NeedsManyImages")
    settings = toy.settings(manifest, arch=odd.arch("wrapped_head"), taps=("bn",), detectors=detectors)
    with pytest.warns(UserWarning) as said, pytest.raises(pytest.fail.Exception, match="Training began"):
        empirical.run(settings, tmp_path)
    left_out = dict(str(each.message).split(" is left out: ") for each in said if "is left out: " in str(each.message))
    assert list(left_out) == ["react", "contrast", "Misspelt"]
    assert "envs=false" in left_out["contrast"] and "no attribute 'logit'" in left_out["Misspelt"]


def test_a_detector_that_fails_late_stops_no_other(audit):
    run = audit("Net", detectors=(f"{__file__}:FailsInFitting", f"{__file__}:NeedsManyImages", "energy"))
    assert run.ruled_out == {"FailsInFitting": "it failed with RuntimeError: not this time"}
    assert list(run.detectors) == ["NeedsManyImages", "energy"] and len(run.results) == 4


def test_each_network_in_a_file_has_a_folder_of_its_own(usual, audit, tmp_path):
    raw, ema = odd.Net().state_dict(), load_file(usual[1].weights_file)
    torch.save({"state_dict": raw, "state_dict_ema": ema}, file := tmp_path / "both.pt")
    with pytest.raises(InputError, match=r"both\.pt@state_dict_ema"):
        audit("Net", weights=str(file))
    run = audit("Net", weights=f"{file}@state_dict_ema")
    np.testing.assert_allclose(run.test.outputs.logits, usual[1].test.outputs.logits, atol=1e-5)
    assert plan(replace(run.settings, weights=f"{file}@state_dict"), tmp_path, audit=True).folder.path != run.path


@pytest.mark.parametrize("spoil", [lambda file: file.unlink(), lambda file: file.write_bytes(file.read_bytes()[:-9])])
def test_lost_weights_get_a_way_out_that_works(usual, tmp_path, spoil):
    settings, twin = usual
    run = empirical.run(settings, tmp_path)
    spoil(run.weights_file)
    with pytest.raises(InputError, match=r"missing or damaged.*delete .*run\.json"):
        empirical.add_detectors([run], ["msp"])
    run.record_file.unlink()
    assert empirical.run(settings, tmp_path).weights_file.read_bytes() == twin.weights_file.read_bytes()
