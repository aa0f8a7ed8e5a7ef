"""The fast path for stock ResNets: a private copy that computes the same function with less work."""

import copy
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from empirical.models import resnets
from empirical.models.onednn import PackedConv
from empirical.models.small_maps import SmallMapConv, use_matrix_products


class FastCopies:
    """Keeps one copy for each image size and set of taps, for as long as the model's weights stay the same."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.pairs = list(resnets.normalised_convolutions(model))
        self.copies: dict[object, nn.Module] = {}
        self.stamp: list[tuple[int, int]] = []

    def refresh(self) -> None:
        tensors = [*self.model.parameters(), *self.model.buffers()]
        stamp = [(tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version) for tensor in tensors]
        if stamp != self.stamp:
            self.copies, self.stamp = {}, stamp

    def get(self, x: Tensor, taps: Collection[str]) -> nn.Module:
        folded = tuple(conv for conv, norm in self.pairs if conv not in taps and f"{norm}:input" not in taps)
        key = (x.shape[1:], folded)
        if key not in self.copies:
            self.copies[key] = _fast_copy(self.model, self.pairs, folded, x[:1].detach())
        return self.copies[key]


@torch.no_grad()
def _fast_copy(model: nn.Module, pairs: list[tuple[str, str]], folded: Collection[str], example: Tensor) -> nn.Module:
    """Matrix products on tiny maps; elsewhere folded batch norms and packed weights. Unchanged tensors are shared."""
    shared: dict[int, Tensor] = {id(p): nn.Parameter(p.detach(), requires_grad=False) for p in model.parameters()}
    fast = copy.deepcopy(model, shared | {id(buffer): buffer for buffer in model.buffers()}).eval()
    use_matrix_products(fast, example)
    layers: dict[str, Any] = dict(fast.named_modules())
    for layer in layers.values():
        if type(layer).__module__ == resnets.TRANSFORMERS and type(getattr(layer, "activation", None)) is nn.ReLU:
            layer.activation.inplace = True  # as the other libraries' are
    for name, norm_name in pairs:
        conv, norm = layers[name], layers[norm_name]
        if isinstance(conv, SmallMapConv):
            conv.freeze()
            continue
        if name in folded:
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            )
            fast.set_submodule(norm_name, nn.Identity())
        conv.weight.data = conv.weight.contiguous(memory_format=torch.channels_last)
        if conv.padding_mode == "zeros" and not isinstance(conv.padding, str):
            fast.set_submodule(name, PackedConv(conv))
    return fast
