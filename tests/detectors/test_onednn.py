"""Scoring through oneDNN's operators agrees with plain PyTorch, to float32's precision."""

import copy

import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.models.resnet import Bottleneck, ResNet
from transformers import ResNetConfig, ResNetForImageClassification

from empirical.detectors import Subject
from empirical.models import onednn, resnets

SMALL = {"embedding_size": 16, "hidden_sizes": [16, 32, 64, 128], "depths": [1, 2, 1, 1], "num_labels": 3}
NETWORKS = {
    "torchvision": lambda: ResNet(Bottleneck, [1, 1, 1, 1], num_classes=3, groups=2, width_per_group=4),
    "timm": lambda: timm.create_model("resnet10t", num_classes=3, channels=(8, 16, 64, 64), zero_init_last=False),
    "transformers": lambda: ResNetForImageClassification(ResNetConfig(layer_type="basic", **SMALL)),
    "transformers bottleneck": lambda: ResNetForImageClassification(ResNetConfig(**SMALL)),
    "vit": lambda: timm.models.VisionTransformer(40, 8, num_classes=3, embed_dim=128, depth=2, num_heads=2),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_logits_and_taps_are_those_of_float64(name):
    torch.manual_seed(0)
    model, x = NETWORKS[name](), torch.randn(32, 3, 40, 40)
    torch.optim.swa_utils.update_bn([x], model)
    fast, exact = Subject(model), Subject(copy.deepcopy(model).double(), fast=False)
    assert resnets.is_stock(model) == (name != "vit")
    for batch in x[:2], x[:5], x[:1]:  # weights are packed for the first
        for taps in (), exact.taps:
            got, expected = (subject.forward(batch, taps) for subject in (fast, exact))
            for values, wanted in (
                (got.logits, expected.logits),
                *zip(got.taps.values(), expected.taps.values(), strict=True),
            ):
                assert (values - wanted).abs().max() < 1e-4 * wanted.abs().max()
    steps = [each.forward(x[:2], gradient=True).ascend(lambda out: out.logits[:, 0], 1.0) for each in (fast, exact)]
    assert torch.isclose(steps[0].double(), steps[1], atol=1e-4).double().mean() > 0.99


@pytest.mark.parametrize("options", [{"padding": 2, "padding_mode": "reflect"}, {"padding": "same"}, {"dilation": 2}])
def test_a_resnet_whose_first_convolution_was_replaced(options):
    torch.manual_seed(0)
    model, x = NETWORKS["torchvision"]().eval(), torch.randn(2, 1, 20, 20)
    model.conv1 = nn.Conv2d(1, 64, 5, **options)
    torch.testing.assert_close(Subject(model).forward(x).logits, model(x))


def test_a_resnet_of_transformers_has_all_its_batch_norms_folded_unless_it_was_altered():
    model = NETWORKS["transformers"]()
    norms = [name for name, layer in model.named_modules() if isinstance(layer, nn.BatchNorm2d)]
    assert [norm for _, norm in resnets.normalised_convolutions(model)] == norms
    model.resnet.embedder.convolution = type("Mine", (nn.Conv2d,), {})(3, 16, 3)
    assert not resnets.is_stock(model)


@pytest.mark.parametrize("shape", [(200,), (0, 200), (1, 200), (3, 5, 200), (2, 3, 4, 200)])
@pytest.mark.parametrize("gradient", [False, True])
def test_linear_takes_whatever_torchs_own_does(shape, gradient):
    torch.manual_seed(0)
    x, weight = torch.randn(*shape, 2)[..., 0].requires_grad_(), torch.randn(200, 100).T
    for bias in None, torch.randn(200)[::2], torch.randn(1):
        with torch.set_grad_enabled(gradient):
            got = onednn.linear(x, weight, bias)
        torch.testing.assert_close(got, F.linear(x, weight, bias), rtol=0, atol=1e-4)
        assert got.requires_grad == gradient
