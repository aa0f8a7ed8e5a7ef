"""Gaussians with a mean for each group and one shared covariance, fitted batch by batch in float64."""

import torch
from torch import Tensor

from empirical.objectives.base import members
from theory.support.errors import InputError

RIDGE = 1e-3  # added to every variance, as a share of the mean variance, so that the features' scale does not matter


def membership(groups: Tensor, count: int) -> Tensor:
    """One-hot rows, (n, count), in float64. Sums by group are products with it, which repeat exactly on a GPU."""
    return members(groups, count).double()


class Moments:
    """Running sums of features, taken about the first batch's mean so that a large offset costs no digits."""

    def __init__(self) -> None:
        self.sums: list[Tensor] = []

    def add(self, features: Tensor, groups: Tensor, count: int) -> None:
        """`groups` holds indices below `count`."""
        z, member = features.double(), membership(groups, count)
        if not self.sums:
            self.origin, dim = z.mean(0), z.shape[1]
            self.sums = [z.new_zeros(count), z.new_zeros(count, dim), z.new_zeros(dim, dim)]
        sizes, first, second = self.sums
        z = z - self.origin
        sizes.add_(member.sum(0))
        first.addmm_(member.T, z)
        second.addmm_(z.T, z)

    def gaussians(self, ridge: float = RIDGE) -> tuple[Tensor, Tensor, Tensor]:
        """An origin, a whitening matrix, and the whitened mean of each group that was seen."""
        sizes, first, second = self.sums
        if not second.isfinite().all():
            raise InputError("The training features hold NaN or infinite values. Check the images and the weights.")
        seen = sizes > 0
        means = first[seen] / sizes[seen, None]
        covariance = (second - means.T @ first[seen]) / sizes.sum()
        # With no spread within the groups there is still the spread between them to give a scale.
        spread = float(torch.maximum(covariance.diagonal().mean(), 1e-8 * second.diagonal().mean() / sizes.sum()))
        identity = torch.eye(len(covariance), dtype=covariance.dtype, device=covariance.device)
        factor, failed = torch.linalg.cholesky_ex(covariance + ridge * (spread or 1.0) * identity)
        if failed:
            raise InputError(f"The features' covariance is singular with ridge={ridge}. Raise it.")
        whitening = torch.linalg.solve_triangular(factor, identity, upper=False).T.contiguous()
        return self.origin, whitening, means @ whitening


class WeightedMoments(Moments):
    """Moments of unit vectors, each of which counts as much as its entry in `member`."""

    def add_members(self, z: Tensor, member: Tensor) -> None:
        if not self.sums:
            self.add(z.new_zeros(1, z.shape[1]), z.new_full((1,), -1), member.shape[1])  # in no group: sets up zeros
        sizes, first, second = self.sums
        sizes.add_(member.sum(0))
        first.addmm_(member.T, z)
        second.addmm_(z.T * member.sum(1), z)


def closeness(features: Tensor, origin: Tensor, whitening: Tensor, means: Tensor) -> Tensor:
    """Minus half the squared Mahalanobis distance to the nearest mean."""
    return -squared_distances((features.double() - origin) @ whitening, means).amin(1) / 2


def log_nearest(z: Tensor, origin: Tensor, whitening: Tensor, means: Tensor) -> tuple[Tensor, Tensor]:
    """The log of the squared Mahalanobis distance to the nearest mean, and which mean that is.

    It whitens in float32, which is half the memory to read, and enough for Gaussians with a large ridge.
    """
    whitened = (z - origin).float() @ whitening.float()
    distance, index = squared_distances(whitened.double(), means).min(1)
    return (distance + 1e-6).log(), index


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """Between the rows of `a` and of `b`; never negative."""
    return torch.addmm(b.square().sum(1), a, b.T, alpha=-2).add(a.square().sum(1, keepdim=True)).clamp(min=0)


def unit(features: Tensor) -> Tensor:
    """Rows scaled to length 1, in float64. A row of zeros stays as it is."""
    return torch.nn.functional.normalize(features.double(), eps=1e-300)


def group_means(z: Tensor, groups: Tensor) -> Tensor:
    """The mean row of each group that occurs, in the order of the groups."""
    present, index = groups.unique(return_inverse=True)
    member = membership(index, len(present))
    return member.T @ z / member.sum(0)[:, None]
