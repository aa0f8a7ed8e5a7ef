"""The row sums of higher-order Gram matrices, without the matrices and without overflow."""

import torch
from torch import Tensor

POWERS = 10
VALUES_AT_ONCE = {"cpu": 2**17, "cuda": 2**24}  # each is held at every power: in the cache, or in few launches


def gram_rows(maps: Tensor) -> Tensor:
    """For p = 1..10 and F (channels, positions), the signed p-th root of the row sums of F^p (F^p)': (n, p, channels).

    The row sums are F^p times its own column sums. Each channel is first divided by its peak, so that strong ones do
    not overflow and weak ones do not underflow; the peaks are multiplied back in after the root.

    >>> f"{gram_rows(torch.full((1, 2, 2, 2), 1e4))[0, -1, 0]:.4e}"
    '1.2311e+08'
    """
    most = VALUES_AT_ONCE.get(maps.device.type, VALUES_AT_ONCE["cpu"])
    step = max(1, most // maps[0].numel())
    rows = maps.new_empty(len(maps), POWERS, maps.shape[1])
    tiny = torch.finfo(maps.dtype).tiny
    for f, out in zip(maps.flatten(2).mT.split(step), rows.split(step), strict=True):  # f is (n, positions, channels)
        peaks = f.abs().amax(1, keepdim=True).clamp_(min=tiny)
        top = peaks.amax(2, keepdim=True)
        if f.shape[1] == 1:  # then a channel's own factor needs no root, which saves most of the work
            roots = _roots(_powers(f, top).sum(3, keepdim=True)) * top
            torch.mul(roots[:, 0::2], f, out=out[:, 0::2])
            torch.mul(roots[:, 1::2], f.abs(), out=out[:, 1::2])
        else:
            powers = _powers(f, peaks)
            weights = torch.threshold_(_powers(peaks, top), tiny**0.75, 0)  # some CPUs are slow on subnormal numbers
            torch.mul(_roots((weights @ powers.mT) @ powers), peaks * top, out=out)
    return rows


def _roots(sums: Tensor) -> Tensor:
    """From (p, n, 1, channels) to its signed p-th roots, (n, p, channels). The logarithm of 0 would be slow."""
    orders = torch.arange(1, POWERS + 1, dtype=sums.dtype, device=sums.device)[:, None, None, None]
    sizes = sums.abs().clamp_(min=torch.finfo(sums.dtype).tiny).log2_().div_(orders).exp2_()
    return sizes.mul_(sums.sign_())[:, :, 0].transpose(0, 1)


def _powers(values: Tensor, scale: Tensor) -> Tensor:
    """(values / scale)^p for each p, stacked. Every product doubles the number that are known."""
    powers = values.new_empty(POWERS, *values.shape)
    torch.div(values, scale, out=powers[0])
    known = 1
    while more := min(known, POWERS - known):
        torch.mul(powers[:more], powers[known - 1], out=powers[known : known + more])
        known += more
    return powers
