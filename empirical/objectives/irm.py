"""Invariant risk minimisation, IRMv1 (Arjovsky et al., 2019)."""

import torch
from torch import Tensor

from empirical.models.classifier import Network
from empirical.objectives.base import Batch, Objective, equal_shares, losses, mean_by, members


class IRM(Objective):
    """The mean risk over environments, plus the squared slope of each risk under a scaling of the logits.

    The product of the slopes on two halves of an environment's batch estimates the square without bias. The loss is
    divided by the penalty's weight, which keeps SGD finite when that weight jumps after the warm-up.
    """

    balance = "env"

    def __init__(self, counts: Tensor, feature_dim: int, weight: float = 100.0, warm_up: float = 0.1) -> None:
        super().__init__(counts, feature_dim)
        self.weight, self.warm_up = float(weight), float(warm_up)

    def loss(self, model: Network, batch: Batch, progress: Tensor) -> Tensor:
        logits, envs = model(batch.x).logits, members(batch.env, self.n_envs)
        slopes = ((logits.softmax(dim=1) - members(batch.y, self.n_classes).float()) * logits).sum(dim=1)
        odd = envs.cumsum(dim=0) % 2 == 1
        penalties = mean_by(slopes, envs & odd) * mean_by(slopes, envs & ~odd)
        weight = torch.where(progress < self.warm_up, 1.0, self.weight)
        risks = mean_by(losses(logits, batch.y), envs)
        return equal_shares(envs) @ (risks + weight * penalties) / weight.clamp(min=1)
