"""Conditional domain-adversarial training (Li et al., 2018)."""

import torch
from torch import Tensor, nn

from empirical.objectives.base import Batch, equal_shares, losses, mean_by, members
from empirical.objectives.dann import DANN


class CDANN(DANN):
    """DANN whose adversary is told the class, and for which every class counts the same."""

    def __init__(self, counts: Tensor, feature_dim: int, weight: float = 1.0) -> None:
        super().__init__(counts, feature_dim, weight)
        self.embedding = nn.Parameter(torch.randn(self.n_classes, feature_dim))

    def adversary_loss(self, features: Tensor, batch: Batch) -> Tensor:
        classes = members(batch.y, self.n_classes)
        guesses = self.adversary(features + classes.float() @ self.embedding)
        return equal_shares(classes) @ mean_by(losses(guesses, batch.env), classes)
