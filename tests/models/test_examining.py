"""Whatever a network returns, detectors see its true logits and maps, or it is refused."""

import random

import numpy as np
import odd_networks as odd
import pytest
import timm
import torch
import torchvision
from torch import nn
from torchvision.models.resnet import BasicBlock, ResNet

from empirical.detectors import Scorer, Subject
from empirical.models.randomness import drawn_so_far
from theory.support.errors import InputError

X = torch.randn(5, 3, 12, 12, generator=torch.Generator().manual_seed(0))
READABLE = "Softmax LogSoftmax Sigmoid ByHand Squeezed LogitsFirst FeaturesFirst Dict Object Named WithProbabilities"


@pytest.fixture
def net():
    torch.manual_seed(0)
    return odd.Net(3).eval()


@pytest.mark.parametrize("name", [*READABLE.split(), "SoftmaxAndFeatures", "Auxiliary", "View"])
@pytest.mark.parametrize("n", [1, 5])
def test_scores_are_those_of_the_true_logits(net, name, n):
    model = odd.like(net, getattr(odd, name))
    torch.testing.assert_close(Subject(model).forward(X[:n]).logits, net(X[:n]))
    for detector in "energy", "odin":
        np.testing.assert_allclose(Scorer(detector, model).score(X[:n]), Scorer(detector, net).score(X[:n]), rtol=1e-5)


@pytest.mark.parametrize("scale", [1, 1e4])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_two_softmaxes_in_a_row_and_saturated_ones(net, scale, dtype):
    net.fc.weight.data *= scale
    model = nn.Sequential(net, nn.LogSoftmax(1), nn.Softmax(1), nn.Flatten()).to(dtype)
    torch.testing.assert_close(
        Subject(model).forward(X).logits, net(X.to(dtype)).float().to(Subject(net).forward(X).logits)
    )


@pytest.mark.parametrize("fast", [True, False])
def test_a_resnet_whose_head_ends_in_a_log_softmax(fast):
    model = ResNet(BasicBlock, [1] * 4, num_classes=3).eval()
    expected = model(X)
    model.fc = nn.Sequential(model.fc, nn.LogSoftmax(1))
    torch.testing.assert_close(Subject(model, fast=fast).forward(X).logits, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "ending",
    [
        lambda z, _: (z / 2).softmax(1),
        lambda z, _: (z / 2).log_softmax(1),
        lambda z, _: (z / 2).sigmoid(),
        lambda z, _: (z.softmax(1) + (3 * z).softmax(1)) / 2,
    ],
)
def test_probabilities_that_no_layer_explains_are_refused(ending):
    with pytest.raises(InputError, match=r"probabilities.*before the softmax"):
        Scorer("energy", odd.ending_in(ending)(3)).score(X)


def test_logits_that_happen_to_lie_between_0_and_1_are_logits(net):
    model = odd.like(net, odd.ending_in(lambda z, _: z / 100 + 0.4))
    torch.testing.assert_close(Subject(model).forward(X).logits, net(X) / 100 + 0.4)


def test_a_single_logit_speaks_for_the_second_class():
    model = odd.one_logit().eval()
    logits = Subject(model).forward(X).logits
    torch.testing.assert_close(logits.softmax(1)[:, 1], model(X))
    assert not logits.sum(1).any()


def test_two_outputs_that_could_be_the_logits_are_settled_by_the_head():
    class TwoTasks(odd.Net):
        def ending(self, logits, features):
            return self.site(features), logits

    model = TwoTasks().eval()
    model.site = nn.Linear(16, 2)
    with pytest.raises(InputError, match=r"\[0\], \[1\] could each be the logits.*--head"):
        Subject(model).forward(X)
    torch.testing.assert_close(Subject(model, head="fc").forward(X).logits, model(X)[1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (odd.Dropout, "different outputs for the same image"),
        (odd.ending_in(lambda z, _: z * (random.random() > 0.15)), "different outputs for the same image"),
        (odd.batch_statistics, "other images in its batch"),
        (odd.ending_in(lambda z, _: z - z.mean(0)), "other images in its batch"),
        (
            lambda: ResNet(BasicBlock, [1] * 4, 2, norm_layer=lambda n: nn.BatchNorm2d(n, track_running_stats=False)),
            "batch",
        ),
        (odd.TwoArguments, "missing 1 required positional argument: 'y'.*default"),
    ],
)
@pytest.mark.parametrize("n", [1, 5])
def test_what_is_no_function_of_the_one_image_is_refused(make, message, n):
    with pytest.raises(InputError, match=message):
        Scorer("energy", make()).score(X[:n])


def test_a_random_number_that_changes_nothing_does_no_harm(net):
    model = odd.like(net, odd.ending_in(lambda z, _: z if torch.rand(()) < 2 else None))
    before = drawn_so_far()
    torch.testing.assert_close(Subject(model).forward(X[:3]).logits, net(X[:3]))
    assert drawn_so_far() != before  # by the one real pass
    after_one_pass = drawn_so_far()
    Subject(net).forward(X)
    assert drawn_so_far() == after_one_pass


@pytest.mark.parametrize("head", ["fc", "module.fc"])
@pytest.mark.parametrize("wrap", [nn.DataParallel, lambda model: torch.compile(model, backend="eager")])
def test_wrappers_hide_no_layer(net, wrap, head):
    model = wrap(net)
    model(X)  # compiled before there are any hooks
    torch.testing.assert_close(Subject(model, head=head).forward(X).features, net.features(X))


@pytest.mark.parametrize(("size", "width"), [((16, 32), 12), ((32, 16), 4), ((16, 32), 32), ((24, 24), 12)])
def test_channels_last_maps_are_read_by_channel(size, width):
    """Among the shapes are 8 x 16 x 32, which could be either, and 12 x 12 x 12."""
    torch.manual_seed(0)
    swin = torchvision.models.SwinTransformer([2, 2], width, [2], [1], [2, 2], num_classes=2).eval()
    nn.init.normal_(swin.features[0][2].bias)
    x = torch.randn(2, 3, *size)
    maps = Subject(swin).forward(x, ["features.1", "features.0.0"]).taps
    torch.testing.assert_close(maps["features.1"], swin.features(x).permute(0, 3, 1, 2))
    torch.testing.assert_close(maps["features.0.0"], swin.features[0][0](x))


@pytest.mark.parametrize("size", [(32, 32), (32, 64)])
def test_channels_first_maps_stay_so_in_a_network_that_has_both(size):
    torch.manual_seed(0)
    model = timm.create_model("test_convnext", num_classes=2, dims=(8, 8, 8, 8)).eval()
    nn.init.normal_(model.stem[1].bias)
    x = torch.randn(2, 3, *size)
    torch.testing.assert_close(Subject(model).forward(x, ["stages.0"]).taps["stages.0"], model.stages[0](model.stem(x)))


def test_a_flattened_map_keeps_its_channels():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(2), nn.AdaptiveAvgPool1d(1), nn.Flatten())
    assert Subject(model).forward(X, ["1"]).taps["1"].shape == (5, 4, 100, 1)


@pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no MPS")
@pytest.mark.parametrize("detector", ["odin", "mahalanobis++", "react"])
def test_apples_gpu_which_has_no_float64(net, detector):
    train = [(X, torch.arange(5) % 3)]
    expected = Scorer(detector, net, head="fc").fit(train).score(X)
    np.testing.assert_allclose(Scorer(detector, net.to("mps"), head="fc").fit(train).score(X), expected, rtol=1e-2)
