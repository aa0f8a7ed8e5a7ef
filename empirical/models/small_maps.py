"""Convolutions on tiny maps as single matrix products.

At 28 px a ResNet's last two stages see maps 2 and 1 wide, where most products of a 3 x 3 kernel are with padding.
"""

from collections import defaultdict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from empirical.models.onednn import linear

MOST_PIXELS = 4


class SmallMapConv(nn.Module):
    """A convolution at one input size. Its parameter holds only the kernel positions that ever meet the image."""

    placement: Tensor

    def __init__(self, conv: nn.Conv2d, size: torch.Size) -> None:
        super().__init__()
        self.stock, self.size = conv, size
        meets = meetings(conv, size)
        self.out_size, meets = meets.shape[:2], meets.flatten(0, 1)
        self.used = meets.any(dim=(0, 1)).nonzero().flatten().tolist()
        self.register_buffer("placement", meets[..., self.used].to(conv.weight), persistent=False)
        self.in_place = torch.equal(meets[..., self.used], torch.eye(len(self.used))[None])
        used = conv.weight.detach().flatten(2)[..., self.used].transpose(1, 2).contiguous()
        self.weight = nn.Parameter(used, conv.weight.requires_grad)  # out channels x positions x in channels

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2:] != self.size:
            return self.stock(x)
        rows = x.permute(0, 2, 3, 1).flatten(1)
        return channels_first(linear(rows, self._matrix()).unflatten(1, (*self.out_size, -1)))

    def freeze(self) -> None:
        """Lay the matrix out once and for all. It can then be neither trained nor restored."""
        self.weight, self.in_place = nn.Parameter(self._matrix(), requires_grad=False), True

    def _matrix(self) -> Tensor:
        """(output pixels x channels, input pixels x channels)"""
        matrix = self.weight if self.in_place else torch.einsum("pqt,otc->poqc", self.placement, self.weight)
        return matrix.reshape(-1, self.size.numel() * self.stock.in_channels)

    def restore(self) -> nn.Conv2d:
        """The stock convolution with those positions written back. The others keep their initial values."""
        weight = self.stock.weight.detach().contiguous()
        weight.flatten(2)[..., self.used] = self.weight.detach().transpose(1, 2)
        self.stock.weight = nn.Parameter(weight, self.weight.requires_grad)
        return self.stock


def meetings(conv: nn.Conv2d, size: torch.Size) -> Tensor:
    """1 where (output row, output column, input pixel, kernel position) go together."""
    pixels, positions = (torch.eye(each.numel()).view(-1, 1, *each) for each in (size, conv.weight.shape[2:]))
    return F.conv2d(pixels, positions, None, conv.stride, conv.padding).permute(2, 3, 0, 1)


def channels_first(maps: Tensor) -> Tensor:
    """A view. One pixel gets the strides that its gradient will have, or a CPU's batch norm takes a slow route."""
    return maps.flatten(1)[..., None, None] if maps.is_cpu and maps.shape[1:3] == (1, 1) else maps.permute(0, 3, 1, 2)


def use_matrix_products(model: nn.Module, example: Tensor) -> None:
    """Swap in a `SmallMapConv` wherever images like `example` reach a convolution as a map of 2 x 2 or less."""
    sizes: dict[nn.Module, list[torch.Size]] = defaultdict(list)
    hooks = [
        module.register_forward_pre_hook(lambda conv, inputs: sizes[conv].append(inputs[0].shape[2:]))
        for module in model.modules()
        if is_ordinary(module)
    ]
    training = model.training
    with torch.no_grad():
        model.eval()(example[:1])
    model.train(training)
    for hook in hooks:
        hook.remove()
    for name, conv in list(model.named_modules()):
        if not isinstance(conv, nn.Conv2d) or len(sizes[conv]) != 1:
            continue
        if sizes[conv][0].numel() <= min(MOST_PIXELS, conv.weight[0, 0].numel()):
            product = SmallMapConv(conv, sizes[conv][0])
            if product.in_place or not example.is_cuda:  # on a GPU, laying out the matrix costs more than it saves
                conv.requires_grad_(False)
                model.set_submodule(name, product)


def use_convolutions(model: nn.Module) -> None:
    """Undo `use_matrix_products`."""
    for name, module in list(model.named_modules()):
        if isinstance(module, SmallMapConv):
            model.set_submodule(name, module.restore())


def is_ordinary(layer: nn.Module) -> bool:
    """Whether it is a convolution without a bias, groups, dilation or unusual padding."""
    if type(layer) is not nn.Conv2d:
        return False
    return layer.bias is None and layer.groups == 1 and layer.dilation == (1, 1) and layer.padding_mode == "zeros"
