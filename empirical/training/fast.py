"""The fast form of a network: the same function, rearranged for the hardware."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import ResNet

from empirical.data import cache
from empirical.models.classifier import Network
from empirical.models.small_maps import use_convolutions, use_matrix_products
from empirical.training.devices import Execution


@contextmanager
def fast_form(network: Network, example: Tensor, execution: Execution) -> Iterator[None]:
    """Channels-last, no products with padding, and where `execution` says so, bfloat16 and compiled."""
    body = network.body.to(memory_format=torch.channels_last)
    with pooling_first(body), _uncounted(body):
        use_matrix_products(body, example)
        network.body = Accelerated(body, execution)
        yield
        use_convolutions(body)


class Accelerated(nn.Module):
    def __init__(self, body: nn.Module, execution: Execution) -> None:
        super().__init__()
        self.body, self.bf16, self.run = body, execution.bf16, body.forward
        if execution.compiled:
            os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache.folder() / "compiler"))
            # Kernels are chosen by rule, not by timing, so that a seed repeats.
            self.run = torch.compile(body.forward, dynamic=False, options={"deterministic": True})

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False):
            return self.run(x)


@contextmanager
def pooling_first(model: Any) -> Iterator[None]:
    """Make a stock ResNet pool before its first ReLU. The two commute, and the ReLU then has a quarter of the work."""
    stock = type(model) is ResNet and (type(model.relu), type(model.maxpool)) == (nn.ReLU, nn.MaxPool2d)
    if stock:
        model.relu, model.maxpool = model.maxpool, model.relu
    yield
    if stock:
        model.relu, model.maxpool = model.maxpool, model.relu


@contextmanager
def _uncounted(model: nn.Module) -> Iterator[None]:
    """Stop batch norm counting its batches, which takes a kernel per layer and matters only without a momentum."""
    norms = [norm for norm in model.modules() if isinstance(norm, nn.BatchNorm2d) and norm.momentum is not None]
    counters = [norm.num_batches_tracked for norm in norms]
    for norm in norms:
        norm.num_batches_tracked = None
    yield
    for norm, counter in zip(norms, counters, strict=True):
        norm.num_batches_tracked = counter
