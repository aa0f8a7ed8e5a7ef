"""The fast form of a network: the same function, rearranged for the hardware."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from empirical.objectives.base import Network
from empirical.tasks import cache
from empirical.training.devices import Execution
from empirical.training.live_taps import LiveConv, use_all_taps, use_live_taps
from empirical.training.stem import FoldedStem, fast_stem

COMPILER_OPTIONS = {"deterministic": True}  # kernels are chosen by rule, not by timing, so that a seed repeats


@contextmanager
def fast_form(network: Network, example: Tensor, execution: Execution) -> Iterator[None]:
    """Channels-last, no products with padding, and where `execution` says so, bfloat16 and compiled."""
    body = network.body.to(memory_format=torch.channels_last)
    with fast_stem(body, fold=example.is_cuda), _uncounted(body):
        use_live_taps(body, example)
        network.body = Accelerated(body, execution)
        yield
        use_all_taps(body)


class Accelerated(nn.Module):
    """Runs a body under autocast. Convolution weights are cast in one kernel for all, not one for each."""

    def __init__(self, body: nn.Module, execution: Execution) -> None:
        super().__init__()
        self.body, self.bf16 = body, execution.bf16
        layers = [name for name, layer in body.named_modules() if type(layer) in (nn.Conv2d, LiveConv, FoldedStem)]
        weights = {f"{name}.weight": body.get_parameter(f"{name}.weight") for name in layers if self.bf16}
        self.weights = {name: weight for name, weight in weights.items() if weight.requires_grad}
        self.run = _call
        if execution.compiled:
            os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache.folder() / "compiler"))
            self.run = torch.compile(_call, dynamic=False, options=dict(COMPILER_OPTIONS))

    def forward(self, x: Tensor) -> Tensor:
        cast = _CastAll.apply(*self.weights.values()) if self.weights else ()
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False):
            return self.run(self.body, dict(zip(self.weights, cast, strict=True)), x)


def _call(body: nn.Module, weights: dict[str, Tensor], x: Tensor) -> Tensor:
    return torch.func.functional_call(body, weights, x, tie_weights=False)


class _CastAll(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *weights: Tensor) -> tuple[Tensor, ...]:
        return _cast(weights, torch.bfloat16)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        return _cast(gradients, torch.float32)


def _cast(tensors: Sequence[Tensor], dtype: torch.dtype) -> tuple[Tensor, ...]:
    copies = tuple(torch.empty_like(tensor, dtype=dtype) for tensor in tensors)
    torch._foreach_copy_(copies, list(tensors))
    return copies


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
