"""Risk extrapolation, V-REx (Krueger et al., 2021)."""

import torch
from torch import Tensor

from empirical.models.classifier import Network
from empirical.objectives.base import Batch, Objective, equal_shares, losses, mean_by, members


class REx(Objective):
    """The mean risk over environments, plus the variance of those risks."""

    balance = "env"

    def __init__(self, counts: Tensor, feature_dim: int, weight: float = 10.0, warm_up: float = 0.1) -> None:
        super().__init__(counts, feature_dim)
        self.weight, self.warm_up = float(weight), float(warm_up)

    def loss(self, model: Network, batch: Batch, progress: Tensor) -> Tensor:
        envs = members(batch.env, self.n_envs)
        risks, shares = mean_by(losses(model(batch.x).logits, batch.y), envs), equal_shares(envs)
        mean = shares @ risks
        return mean + torch.where(progress < self.warm_up, 1.0, self.weight) * (shares @ (risks - mean).square())
