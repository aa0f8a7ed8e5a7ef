"""A ResNet's stem, rearranged: three channels fill a small part of a matrix unit, and its maps are the largest."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models import ResNet

STOCK = [repr(nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False, device="meta")), nn.ReLU, nn.MaxPool2d]


class FoldedStem(nn.Module):
    """The 7 x 7 convolution of stride 2, as a 4 x 4 one on the image with each 2 x 2 block folded into channels."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight = conv.weight

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        image = _fold(x.to(self.weight.dtype), (4, 2 + width % 2, 4, 2 + height % 2))
        return F.conv2d(image, _fold(self.weight, (1, 0, 1, 0)))


def _fold(maps: Tensor, padding: tuple[int, int, int, int]) -> Tensor:
    padded = F.pad(maps.permute(0, 2, 3, 1), (0, 1, *padding))  # a fourth channel of zeros makes 16 in all
    return padded.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).transpose(2, 3).flatten(3).permute(0, 3, 1, 2)


@contextmanager
def fast_stem(model: nn.Module, fold: bool) -> Iterator[None]:
    """Make a stock ResNet pool before its first ReLU, which then has a quarter of the work; and fold its stem."""
    resnet: Any = model
    if type(model) is not ResNet or [repr(resnet.conv1), type(resnet.relu), type(resnet.maxpool)] != STOCK:
        yield
        return
    conv, relu, pool = resnet.conv1, resnet.relu, resnet.maxpool
    resnet.conv1, resnet.relu, resnet.maxpool = FoldedStem(conv) if fold else conv, pool, relu
    yield
    resnet.conv1, resnet.relu, resnet.maxpool = conv, relu, pool
