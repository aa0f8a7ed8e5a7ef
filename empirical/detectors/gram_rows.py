"""The row sums of higher-order Gram matrices, without the matrices and without overflow."""

import torch
from torch import Tensor


def gram_rows(maps: Tensor, powers: int) -> Tensor:
    """For p = 1..powers and F of shape (channels, positions), the signed p-th root of the row sums of F^p (F^p)'."""
    f = maps.flatten(2).double()
    rows = []
    power = f
    for p in range(1, powers + 1):
        v = (power * power.sum(1, keepdim=True)).sum(2)
        rows.append(v.abs().pow(1 / p).copysign(v))
        power = power * f
    return torch.stack(rows, 1).to(maps.dtype)
