"""Conditional domain-adversarial training (Li et al., 2018)."""

import torch
from torch import Tensor, nn

from empirical.objectives.base import Batch, equal_shares, mean_by, members
from empirical.objectives.dann import DANN


class CDANN(DANN):
    """DANN whose adversary is told the class, and for which every class counts the same."""

    def __init__(self, counts: Tensor, feature_dim: int, weight: float = 1.0, smoothness: float = 1.0) -> None:
        super().__init__(counts, feature_dim, weight, smoothness)
        self.embedding = nn.Parameter(torch.randn(self.n_classes, feature_dim))

    def show(self, features: Tensor, batch: Batch) -> Tensor:
        return features + members(batch.y, self.n_classes).float() @ self.embedding

    def average(self, values: Tensor, batch: Batch) -> Tensor:
        classes = members(batch.y, self.n_classes)
        return equal_shares(classes) @ mean_by(values, classes)
