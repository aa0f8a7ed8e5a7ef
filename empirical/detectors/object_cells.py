"""Which cells of a feature map show the object. No labels are needed, for on average it is nearer the centre."""

import torch
import torch.nn.functional as F
from torch import Tensor

RIDGE = 3.0  # as a share of the mean variance. A weaker one learns the position, which cells also encode.
MOST_CELLS = 8192  # of which the covariance is taken
CENTRAL, OUTER = -8.0, 2.0  # factors of the squared distance from the centre, in a softmax over the cells
ON_OBJECT, ON_SURROUNDINGS = 16.0, -3.0  # likewise of the objectness


def object_direction(maps: Tensor) -> Tensor:
    """The linear discriminant between central and outer cells, scaled so that the former are 1 higher along it."""
    down, across = ((2 * torch.arange(side, device=maps.device) + 1) / side - 1 for side in maps.shape[2:])
    from_centre = (down[:, None] ** 2 + across**2).flatten()
    gap = maps.mean(0).flatten(1) @ ((CENTRAL * from_centre).softmax(0) - (OUTER * from_centre).softmax(0))

    cells = maps[:: -(-maps[:, 0].numel() // MOST_CELLS)].permute(0, 2, 3, 1).flatten(0, 2)
    cells = cells - cells.mean(0)
    covariance = cells.T @ cells / len(cells)
    covariance.diagonal().add_(RIDGE * covariance.diagonal().mean() + 1e-12)
    direction = torch.cholesky_solve(gap[:, None], torch.linalg.cholesky(covariance))[:, 0]
    return direction / (direction @ gap).clamp(min=1e-12)


def object_and_surroundings(maps: Tensor, direction: Tensor) -> tuple[Tensor, Tensor]:
    """The average of the cells that lie furthest along the direction, and of those that lie least far."""
    objectness = (direction @ maps.flatten(2)).view(-1, 1, *maps.shape[2:])
    smoothed = F.avg_pool2d(F.pad(objectness, (1, 1, 1, 1), "replicate"), 3, 1).flatten(1)
    weights = torch.stack([ON_OBJECT * smoothed, ON_SURROUNDINGS * smoothed], 1).softmax(2)
    averages = weights @ maps.flatten(2).mT
    return averages[:, 0], averages[:, 1]
