"""The fast form of a network: the same function, rearranged for the hardware."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import ResNet

from empirical.data import cache
from empirical.models.classifier import Network
from empirical.models.small_maps import use_convolutions, use_matrix_products
from empirical.training.convolutions import rearranged_convolutions
from empirical.training.devices import Execution


@contextmanager
def fast_form(network: Network, example: Tensor, execution: Execution) -> Iterator[None]:
    """Channels-last, no products with padding, and where `execution` says so, bfloat16 and compiled."""
    body = network.body.to(memory_format=torch.channels_last) if network.channels_last else network.body
    with pooling_first(body), _uncounted(body):
        if network.channels_last:  # which is also how the products lay out their results
            use_matrix_products(body, example)
        network.body = Accelerated(body, execution)
        with rearranged_convolutions(body) if network.channels_last and example.is_cpu else nullcontext():
            yield
        use_convolutions(body)


class Accelerated(nn.Module):
    def __init__(self, body: nn.Module, execution: Execution) -> None:
        super().__init__()
        self.body, self.bf16, self.run = body, execution.bf16, body.forward
        if execution.compiled:
            keep_compiled_code()
            # Kernels are chosen by rule, not by timing, so that a seed repeats.
            self.run = torch.compile(body.forward, dynamic=False, options={"deterministic": True})

    def forward(self, x: Tensor) -> Any:
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False):
            return self.run(x)


def keep_compiled_code() -> None:
    """In spood's cache, unless the user chose a place. Importing torchvision sets the variable, to a temporary one."""
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    if os.environ.get("TORCHINDUCTOR_CACHE_DIR") in (None, default_cache_dir()):
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache.folder() / "compiler")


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
