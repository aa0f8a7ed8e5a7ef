"""Reweighting that makes the label independent of the environment (Zhang and Ranganath, 2023)."""

from torch import Tensor

from empirical.models.classifier import Network
from empirical.objectives.base import Batch, Objective, losses
from theory.support.errors import InputError


class Reweight(Objective):
    """Cross-entropy weighted by p(y) / p(y | e), as counted in the training set."""

    weights: Tensor

    def __init__(self, counts: Tensor, feature_dim: int) -> None:
        super().__init__(counts, feature_dim)
        independent = self.counts.sum(dim=1, keepdim=True) * self.counts.sum(dim=0) / self.counts.sum()
        if counts.any(dim=0).sum() < 2 or (independent[counts == 0] > 0).any():
            raise InputError("'reweight' needs training images of every class in each of two or more environments.")
        self.register_buffer("weights", independent / self.counts.clamp(min=1))

    def loss(self, model: Network, batch: Batch, progress: Tensor) -> Tensor:
        return (self.weights[batch.y, batch.env] * losses(model(batch.x).logits, batch.y)).mean()
