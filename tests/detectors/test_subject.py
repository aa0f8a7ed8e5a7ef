"""Reading a model: taps, heads, and the fast copy of a ResNet."""

import copy

import numpy as np
import pytest
import timm
import torch
import torchvision
from detector_kit import DEVICES, batched, images, network, trained
from torch import nn
from torchvision.models.resnet import BasicBlock, Bottleneck, ResNet

from empirical.detectors import Scorer, Subject, build, fit, score
from empirical.names import PAPER_DETECTORS
from theory.support.errors import InputError

RESNETS = {
    "basic": lambda: ResNet(BasicBlock, [2, 1, 1, 1], num_classes=3),
    "bottleneck": lambda: ResNet(Bottleneck, [1, 1, 1, 1], num_classes=3, width_per_group=8),
    "timm": lambda: timm.create_model("resnet10t", num_classes=3, channels=(8, 8, 16, 16), zero_init_last=False),
    "timm bottleneck": lambda: timm.create_model(
        "seresnext26d_32x4d", num_classes=3, channels=(16, 16, 16, 16), zero_init_last=False
    ),
}


def resnet(kind, size=28):
    """With batch norms that matter, and every class predicted."""
    torch.manual_seed(0)
    model, x = RESNETS[kind](), images(24, seed=0, size=size)[0]
    torch.optim.swa_utils.update_bn([x], model)
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.weight.uniform_(0.8, 1.2)
                module.bias.normal_(0, 0.1)
        model.fc.bias -= model.eval()(x).mean(0)
    return model.train()


@pytest.mark.parametrize("kind", RESNETS)
@pytest.mark.parametrize("size", [28, 40])
@pytest.mark.parametrize("device", DEVICES)
def test_the_fast_copy_gives_the_same_taps_and_gradient(kind, size, device):
    model, x = resnet(kind, size).to(device), images(4, seed=1, size=size)[0]
    before = copy.deepcopy(model.state_dict())
    fast, plain = Subject(model), Subject(model, fast=False)
    for taps in [(), fast.taps, fast.gram_taps, ("bn1:input", "bn1", "layer2.0.downsample.1:input")]:
        got, expected = (subject.forward(x, taps, gradient=True) for subject in (fast, plain))
        torch.testing.assert_close(
            (got.logits, got.features, got.taps), (expected.logits, expected.features, expected.taps), rtol=0, atol=1e-3
        )
        steps = [out.ascend(lambda each: each.logits[:, 0], 1.0) for out in (got, expected)]
        assert (steps[0] == steps[1]).float().mean() > 0.99
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0, check_stride=True)
    assert all(m.training for m in model.modules()) and all(p.requires_grad for p in model.parameters())


@pytest.mark.parametrize("device", DEVICES)
def test_the_papers_detectors_agree_on_both_paths(device):
    model, results = resnet("basic").to(device), []
    train, val, test = (batched(images(24, seed, size=28)) for seed in range(3))
    for fast in True, False:
        subject, detectors = Subject(model, fast=fast), {name: build(name) for name in PAPER_DETECTORS}
        fit(detectors, subject, train, val)
        results.append(score(detectors, subject, test).scores)
    for name, expected in results[1].items():
        np.testing.assert_allclose(results[0][name], expected, atol=0.01 * np.abs(expected).mean(), err_msg=name)


def test_gram_reads_six_values_of_each_basic_block():
    model, x = resnet("basic").eval(), images(2, seed=0, size=28)[0]
    subject = Subject(model)
    out = subject.forward(x, subject.gram_taps)
    expected, x = [], model.maxpool(model.bn1(model.conv1(x)).relu())
    for block in [*model.layer1, *model.layer2, *model.layer3, *model.layer4]:
        first = block.conv1(x)
        second = block.conv2(hidden := block.bn1(first).relu())
        expected += [first, hidden, second, block.bn2(second), (block.downsample or nn.Identity())(x), x := block(x)]
    torch.testing.assert_close([out.taps[tap] for tap in subject.gram_taps], expected, rtol=0, atol=1e-3)


def test_the_fast_copy_follows_a_change_of_weights():
    model, x = resnet("basic").eval(), images(2, seed=0, size=28)[0]
    subject = Subject(model)
    subject.forward(x)
    with torch.no_grad():
        model.conv1.weight.neg_()
    torch.testing.assert_close(subject.forward(x).logits, model(x), rtol=0, atol=1e-4)


def test_a_resnet_with_a_hook_is_run_as_it_is():
    model, x = resnet("basic").eval(), images(2, seed=0, size=28)[0]
    model.conv1.register_forward_hook(lambda module, inputs, output: output.abs())
    torch.testing.assert_close(Subject(model).forward(x).logits, model(x))


def test_tokens_and_channels_last_maps_are_read_by_channel():
    x = images(2, seed=0, size=32)[0]
    vit = torchvision.models.VisionTransformer(32, 8, 2, 2, 12, 16, num_classes=3)
    out = Subject(vit, head="heads").forward(x, ["encoder.layers.encoder_layer_0", "heads:input"])
    assert [tuple(maps.shape) for maps in out.taps.values()] == [(2, 12, 17, 1), (2, 12, 1, 1)]
    swin = torchvision.models.SwinTransformer([4, 4], 12, [2], [2], [4, 4], num_classes=3)
    assert Subject(swin).forward(x, ["features"]).taps["features"].shape == (2, 12, 8, 8)


def test_of_a_users_own_network_only_the_head_is_found():
    subject = Subject(trained())
    reasons = {name: build(name).ruled_out(subject, True, True) for name in ["odin", "gram", "knn", "mahalanobis"]}
    assert reasons["odin"] is None and "`taps`" in reasons["gram"] and "`head`" in reasons["knn"]
    assert "`taps`" in reasons["mahalanobis"]
    assert score({}, subject, images(4, seed=0)[0]).features.shape == (4, 32)
    assert (subject.head, subject.taps) == ("fc", ())
    assert "frozen" in build("knn@frozen").ruled_out(Subject(trained(), head="fc"), True, True)


@pytest.mark.parametrize("options", [{"taps": ["early", "mid"]}, {"head": "mid"}])
def test_a_wrong_name_lists_the_layers(options):
    with pytest.raises(InputError, match=r"no layer 'mid'.*early, middle, relu, late"):
        Subject(network(), **options)


@pytest.mark.parametrize("fast", [True, False])
def test_a_layer_that_runs_twice_is_refused(fast):
    with pytest.raises(InputError, match=r"'layer1\.0\.relu' runs 2 times"):
        Subject(resnet("basic"), taps=["layer1.0.relu"], fast=fast).forward(images(2, seed=0)[0], ["layer1.0.relu"])


@pytest.mark.parametrize("model", [nn.Flatten(0), nn.Unflatten(1, (2, 2))])
def test_output_that_is_not_logits_is_refused(model):
    with pytest.raises(InputError, match="not logits"):
        Subject(model).forward(torch.zeros(2, 4))


def test_a_model_that_views_and_overwrites_its_input():
    class Careless(nn.Linear):
        def forward(self, x):
            x -= 0.5
            return super().forward(x.view(len(x), -1))

    x = images(4, seed=0)[0].contiguous(memory_format=torch.channels_last)
    before = x.clone()
    assert np.isfinite(Scorer("odin", Careless(192, 2)).score(x)).all() and torch.equal(x, before)


@pytest.mark.parametrize("device", DEVICES)
def test_the_callers_modes_change_nothing_and_are_kept(device):
    scorer, x = Scorer("odin", trained().to(device)), images(4, seed=0)[0]
    expected, flags = scorer.score(x), torch.backends.cudnn
    with torch.inference_mode(), torch.autocast(device, torch.bfloat16):
        assert np.array_equal(scorer.score(x.clone()), expected)
        assert torch.is_inference_mode_enabled() and torch.is_autocast_enabled(device)
    before = (flags.allow_tf32, flags.deterministic, flags.benchmark, torch.backends.cuda.matmul.allow_tf32)
    scorer.score(x)
    assert before == (flags.allow_tf32, flags.deterministic, flags.benchmark, torch.backends.cuda.matmul.allow_tf32)
