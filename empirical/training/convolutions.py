"""Two kinds of convolution that a CPU trains faster as matrix products. Maps of 2 x 2 are in `models/small_maps.py`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from empirical.models.modes import temporarily
from empirical.models.small_maps import channels_first, is_ordinary, meetings

MOST_MEETINGS = 16 * 9  # pixels times kernel positions, in a strided convolution that is worth rearranging

# Winograd's F(4 x 4, 3 x 3): polynomials are multiplied by their values at these points, given as fractions.
POINTS = [(0, 1), (1, 1), (-1, 1), (2, 1), (-1, 2), (1, 0)]


def _at_points(terms: int) -> Tensor:
    """The matrix that takes a polynomial's coefficients to its values."""
    return torch.tensor([[a**i * b ** (terms - 1 - i) for i in range(terms)] for a, b in POINTS], dtype=torch.float64)


FROM_PIXELS, FROM_KERNEL, TO_PIXELS = (
    torch.kron(along_one_axis.contiguous(), along_one_axis.contiguous())
    for along_one_axis in (_at_points(6).inverse().T[:, 1:-1], _at_points(3), _at_points(4).T)
)


class _Rearranged(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        size, positions = x.shape[2:], self.weight.shape[2:].numel()
        if x.ndim == 4 and self.stride == (2, 2) and size.numel() * positions <= MOST_MEETINGS:
            return channels_first(self._on_patches(x))
        in_bfloat16 = torch.is_autocast_enabled("cpu")  # which has too few digits for Winograd's sums
        if (size, self.kernel_size, self.stride, self.padding) == ((4, 4), (3, 3), (1, 1), (1, 1)) and not in_bfloat16:
            return channels_first(self._winograd(x))
        return super().forward(x)

    def _on_patches(self, x: Tensor) -> Tensor:
        """A linear layer on the pixels that the kernel covers at each of its places."""
        meets = meetings(self, x.shape[2:])
        patches = _mix(meets.mT.flatten(0, 2), _pixels(x)).view(len(x), *meets.shape[:2], -1)
        return F.linear(patches, self.weight.permute(0, 2, 3, 1).flatten(1))

    def _winograd(self, x: Tensor) -> Tensor:
        """36 products for each pair of channels, instead of 144."""
        kernels = torch.einsum("pt,oct->poc", FROM_KERNEL.to(x), self.weight.flatten(2))
        products = _mix(FROM_PIXELS, _pixels(x)).transpose(0, 1).bmm(kernels.mT)
        return _mix(TO_PIXELS, products.transpose(0, 1)).unflatten(1, (4, 4))


def _pixels(x: Tensor) -> Tensor:
    """(n, pixels, channels)"""
    return x.flatten(2).mT


def _mix(matrix: Tensor, rows: Tensor) -> Tensor:
    """`matrix @ rows` for each image, without the copy that `@` would make."""
    return matrix.to(rows).expand(len(rows), -1, -1).bmm(rows)


@contextmanager
def rearranged_convolutions(model: nn.Module) -> Iterator[None]:
    """The layers keep their parameters, so a checkpoint is the same either way."""
    with ExitStack() as stack:
        for layer in filter(is_ordinary, model.modules()):
            stack.enter_context(temporarily(layer, __class__=_Rearranged))
        yield
