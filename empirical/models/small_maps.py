"""Convolutions on tiny maps as single matrix products.

At 28 px a ResNet's last two stages see maps 2 and 1 wide, where most products of a 3 x 3 kernel are with padding.
"""

from collections import defaultdict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MOST_PIXELS = 4


class SmallMapConv(nn.Module):
    """A convolution at one input size. Its parameter holds only the kernel positions that ever meet the image."""

    placement: Tensor

    def __init__(self, conv: nn.Conv2d, size: torch.Size) -> None:
        super().__init__()
        self.stock, self.size = conv, size
        positions = conv.weight[0, 0].numel()
        pixels = torch.eye(size.numel()).view(-1, 1, *size)
        meets = F.conv2d(
            pixels, torch.eye(positions).view(positions, 1, *conv.kernel_size), None, conv.stride, conv.padding
        )
        self.out_size = meets.shape[2:]
        meets = meets.flatten(2).permute(2, 0, 1)  # 1 where (output pixel, input pixel, kernel position) go together
        self.used = meets.any(dim=(0, 1)).nonzero().flatten().tolist()
        self.register_buffer("placement", meets[..., self.used].to(conv.weight), persistent=False)
        self.in_place = torch.equal(meets[..., self.used], torch.eye(len(self.used))[None])
        used = conv.weight.detach().flatten(2)[..., self.used].transpose(1, 2).contiguous()
        self.weight = nn.Parameter(used, conv.weight.requires_grad)  # out channels x positions x in channels

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2:] != self.size:
            return self.stock(x)
        matrix = self.weight if self.in_place else torch.einsum("pqt,otc->poqc", self.placement, self.weight)
        rows = x.permute(0, 2, 3, 1).flatten(1)
        return F.linear(rows, matrix.reshape(-1, rows.shape[1])).view(len(x), *self.out_size, -1).permute(0, 3, 1, 2)

    def restore(self) -> nn.Conv2d:
        """The stock convolution with those positions written back. The others keep their initial values."""
        weight = self.stock.weight.detach().contiguous()
        weight.flatten(2)[..., self.used] = self.weight.detach().transpose(1, 2)
        self.stock.weight = nn.Parameter(weight, self.weight.requires_grad)
        return self.stock


def use_matrix_products(model: nn.Module, example: Tensor) -> None:
    """Swap in a `SmallMapConv` wherever images like `example` reach a convolution as a map of 2 x 2 or less."""
    sizes: dict[nn.Module, list[torch.Size]] = defaultdict(list)
    hooks = [
        module.register_forward_pre_hook(lambda conv, inputs: sizes[conv].append(inputs[0].shape[2:]))
        for module in model.modules()
        if type(module) is nn.Conv2d and _is_plain(module)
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


def _is_plain(conv: nn.Conv2d) -> bool:
    return conv.bias is None and conv.groups == 1 and conv.dilation == (1, 1) and conv.padding_mode == "zeros"
