"""Inference on a CPU through oneDNN's own operators, the ones that `torch.compile` uses. All of it stays float32."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

AVAILABLE = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
LEAST_WEIGHTS = 2**14  # of a linear layer that is worth handing over


def _serves(x: Tensor) -> bool:
    """The operators have no gradient, and no place in a graph that is being exported."""
    return AVAILABLE and not torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu") and _is_ordinary(x)


def _is_ordinary(value: Tensor) -> bool:
    """Not quantised, sparse or nested, nor one of a tracer's stand-ins."""
    is_dense = type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided and not value.is_nested
    return is_dense and value.is_cpu and value.dtype == torch.float32


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, which calls MKL and so runs at half speed on AMD's cores with AVX-512."""
    if weight.numel() >= LEAST_WEIGHTS and input.ndim >= weight.ndim == 2 and _serves(input) and _is_ordinary(weight):
        bias = bias if bias is None else bias.expand(len(weight)).contiguous()
        return torch.ops.mkldnn._linear_pointwise(input, weight.contiguous(), bias, "none", [], "")
    return F.linear(input, weight, bias)


def fast_linear_layers(x: Tensor) -> AbstractContextManager[Any]:
    """Within it, the linear layers of any network that is given `x` go through `linear`."""
    return _FastLinear() if _serves(x) else nullcontext()


class _FastLinear(TorchFunctionMode):
    def __torch_function__(self, func: Callable, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return (linear if func is F.linear else func)(*args, **kwargs or {})


class PackedConv(nn.Module):
    """A convolution whose weights never change, so that they are laid out for oneDNN once and not in every call."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.stock, self.packed = conv, None

    def forward(self, x: Tensor) -> Tensor:
        conv = self.stock
        if not _serves(x):
            return conv(x)
        geometry = conv.padding, conv.stride, conv.dilation, conv.groups
        if self.packed is None:
            self.packed = torch.ops.mkldnn._reorder_convolution_weight(conv.weight, *geometry, x.shape)
        return torch.ops.mkldnn._convolution_pointwise(x, self.packed, conv.bias, *geometry, "none", [], "")
