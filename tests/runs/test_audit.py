from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision
import toy
from safetensors.torch import save_file
from torch import nn

import empirical
from empirical.analysis.reliance import reliance
from theory.support.errors import InputError

CLASSES = tuple(f"c{index}" for index in range(5))


def linear(num_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * toy.SIDE**2, num_classes))


def densenet(num_classes):
    return torchvision.models.DenseNet(4, (2, 2), 8, num_classes=num_classes)


def vit(num_classes):
    return torchvision.models.VisionTransformer(toy.SIDE, 4, 2, 2, 16, 32, num_classes=num_classes)


def to_tensor(image):
    return torchvision.transforms.functional.to_tensor(image)


def normalise(image):
    return torchvision.transforms.functional.normalize(to_tensor(image), [0.4] * 3, [0.2, 0.25, 0.5])


def bar_reader(classes, planted=0.0):
    """Reads each class's bar against the mean of the image. `planted` lets site 0's tint speak for class 2."""
    weight = torch.zeros(classes, 3, toy.SIDE, toy.SIDE)
    for label in range(classes):
        weight[label, :, 2 * label + 1 : 2 * label + 3] = 1
    weight -= weight.mean()
    weight[2] += planted * torch.tensor([2.0, -1, -1]).view(3, 1, 1)
    return {"1.weight": weight.flatten(1), "1.bias": torch.zeros(classes)}


@pytest.fixture(scope="module")
def test_rows(tmp_path_factory):
    return toy.write_manifest(tmp_path_factory.mktemp("sites"), 5, 3, splits={"test": 600}, contrast=6, ood=False)


def told(manifest, tmp_path, state, arch="linear", **changes):
    save_file(state, tmp_path / "model.safetensors")
    known = {"classes": CLASSES, "mean": (0.0,) * 3, "std": (1.0,) * 3, "weights": str(tmp_path / "model.safetensors")}
    return toy.settings(manifest, arch=f"{__file__}:{arch}", **known | changes)


@pytest.mark.parametrize(("planted", "relies"), [(0.0, False), (0.03, True)])
def test_a_planted_reliance_is_found_and_none_is_invented(test_rows, tmp_path, planted, relies):
    run = empirical.evaluate(told(test_rows, tmp_path, bar_reader(5, planted)), tmp_path)
    found = reliance(run)
    assert found.relies is relies
    assert not relies or "c2" in found.verdict


def test_test_rows_alone_rule_out_the_fitted_detectors_by_name(test_rows, tmp_path):
    run = empirical.evaluate(told(test_rows, tmp_path, bar_reader(5), detectors=empirical.Settings.detectors), tmp_path)
    assert list(run.evaluation["ruled_out"]) == ["mahalanobis", "gram"]
    with pytest.raises(InputError, match="no threshold"):
        empirical.detect(run, [test_rows.parent])


def test_a_class_that_was_held_out_becomes_spurious_ood(test_rows, tmp_path):
    settings = told(test_rows, tmp_path, bar_reader(4), classes=CLASSES[:4], holdout_class=("c4",))
    run = empirical.evaluate(settings, tmp_path)
    (result,) = run.evaluation["results"]
    assert (result["ood_type"], result["n_id"], result["n_ood"]) == ("spurious", 480, 120)
    assert result["auroc"] > 0.6
    assert empirical.add_detectors([run], ["msp"])[0].evaluation["results"][0]["n_ood"] == 120


def test_the_class_order_and_a_transform_are_obeyed(test_rows, tmp_path):
    settings = told(test_rows, tmp_path, bar_reader(5))
    right = empirical.evaluate(settings, tmp_path).evaluation["accuracy"]
    assert right > 0.7
    with pytest.raises(InputError, match="--classes c0,c1,c2,c3,c4 it is right"):
        empirical.evaluate(replace(settings, classes=CLASSES[1:] + CLASSES[:1]), tmp_path)
    reversed_ = {key: value.flip(0) for key, value in bar_reader(5).items()}
    (tmp_path / "reversed").mkdir()
    in_that_order = told(test_rows, tmp_path / "reversed", reversed_, classes=CLASSES[::-1])
    assert empirical.evaluate(in_that_order, tmp_path).accuracy == pytest.approx(right)
    transformed = replace(settings, input_size=None, mean=None, std=None, transform=f"{__file__}:to_tensor")
    assert empirical.evaluate(transformed, tmp_path).evaluation["accuracy"] == pytest.approx(right)
    scaled = empirical.evaluate(replace(transformed, transform=f"{__file__}:normalise"), tmp_path)
    assert scaled.record["preprocessing"]["std"] == [0.2, 0.25, 0.5]


@pytest.mark.parametrize(
    ("arch", "taps", "head"),
    [
        (densenet, ("features.denseblock1", "features.denseblock2"), "classifier"),
        (vit, ("encoder.layers.encoder_layer_0", "encoder.layers.encoder_layer_1"), "heads.head"),
    ],
)
def test_other_architectures_are_audited_at_the_layers_named(tmp_path, arch, taps, head):
    manifest = toy.write_manifest(tmp_path / "data", 5, 3)
    torch.manual_seed(0)
    model = arch(5)
    nn.init.normal_(model.get_submodule(head).weight)
    detectors = (*empirical.Settings.detectors, "knn")
    settings = told(manifest, tmp_path, model.state_dict(), arch.__name__, taps=taps, head=head, detectors=detectors)
    run = empirical.evaluate(settings, tmp_path)
    assert len(run.evaluation["results"]) == 12 and not run.evaluation["ruled_out"]
    assert np.isfinite([row.score for row in empirical.detect(run, [manifest.with_name("0.png")])]).all()
    with pytest.raises(InputError, match=f"no layer 'layer9'.*{head}"):
        empirical.evaluate(replace(settings, taps=("layer9",)), tmp_path)


@pytest.mark.parametrize("left_out", ["classes", "input_size", "mean", "std", "weights"])
def test_nothing_is_guessed(test_rows, tmp_path, left_out):
    with pytest.raises(InputError, match=f"--{left_out.replace('_', '-')}"):
        empirical.evaluate(replace(told(test_rows, tmp_path, bar_reader(5)), **{left_out: None}), tmp_path / "runs")
    assert not (tmp_path / "runs").exists()


def test_a_wrong_input_size_is_one_line(test_rows, tmp_path):
    with pytest.raises(InputError, match="fails on images of 16 x 16"):
        empirical.evaluate(told(test_rows, tmp_path, bar_reader(5), input_size=16), tmp_path)
