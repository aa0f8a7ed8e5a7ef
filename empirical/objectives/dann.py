"""Domain-adversarial training (Ganin et al., 2016)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from empirical.models.classifier import Network
from empirical.objectives.base import Batch, Objective, losses, members
from theory.support.errors import InputError

WIDTH = 256


class DANN(Objective):
    """An adversary learns the environment from the features, which receive its gradient reversed.

    The reversal ramps up to `weight` on Ganin's schedule. The adversary also pays `smoothness` times the squared
    slope of its answer. Without that it saturates under SGD, passes no gradient, and training is ERM in disguise.
    """

    balance = "env"

    def __init__(self, counts: Tensor, feature_dim: int, weight: float = 1.0, smoothness: float = 1.0) -> None:
        super().__init__(counts, feature_dim)
        self.weight, self.smoothness = float(weight), float(smoothness)
        self.adversary = nn.Sequential(
            nn.Linear(feature_dim, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, self.n_envs)
        )

    def loss(self, model: Network, batch: Batch, progress: Tensor) -> Tensor:
        logits, features = model(batch.x)
        if torch.is_grad_enabled() and not features.requires_grad:
            raise InputError(f"{type(self).__name__} trains the features, but this network's are frozen. Use 'erm'.")
        reversed_ = torch.lerp(features.detach(), features, -self.weight * torch.tanh(5 * progress))
        per_image = losses(self.adversary(self.show(reversed_, batch)), batch.env)
        shown = self.show(features, batch).detach().requires_grad_()
        right = (self.adversary(shown).softmax(dim=1) * members(batch.env, self.n_envs)).sum()
        (slope,) = torch.autograd.grad(right, shown, create_graph=True)
        per_image = per_image + self.smoothness * slope.square().sum(dim=1)
        return F.cross_entropy(logits, batch.y) + self.average(per_image, batch)

    def show(self, features: Tensor, batch: Batch) -> Tensor:
        """What the adversary sees."""
        return features

    def average(self, values: Tensor, batch: Batch) -> Tensor:
        return values.mean()
