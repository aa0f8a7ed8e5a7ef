"""Domain-adversarial training (Ganin et al., 2016)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from empirical.objectives.base import Batch, Network, Objective, losses

WIDTH = 256


class DANN(Objective):
    """An adversary learns the environment from the features, which receive its gradient reversed.

    The reversal ramps up to `weight` on Ganin's schedule. The adversary sees standardised features: otherwise the
    network can raise its loss without bound by inflating them, and training diverges.
    """

    balance = "env"

    def __init__(self, counts: Tensor, feature_dim: int, weight: float = 1.0) -> None:
        super().__init__(counts, feature_dim)
        self.weight = float(weight)
        self.adversary = nn.Sequential(
            nn.Linear(feature_dim, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, self.n_envs)
        )

    def loss(self, model: Network, batch: Batch, progress: Tensor) -> Tensor:
        logits, features = model(batch.x)
        features = F.layer_norm(features, features.shape[1:])
        reversed_ = torch.lerp(features.detach(), features, -self.weight * torch.tanh(5 * progress))
        return F.cross_entropy(logits, batch.y) + self.adversary_loss(reversed_, batch)

    def adversary_loss(self, features: Tensor, batch: Batch) -> Tensor:
        return losses(self.adversary(features), batch.env).mean()
