"""Empirical risk minimisation."""

import torch.nn.functional as F
from torch import Tensor

from empirical.models.classifier import Network
from empirical.objectives.base import Batch, Objective


class ERM(Objective):
    """Mean cross-entropy."""

    reads_env = False

    def loss(self, model: Network, batch: Batch, progress: Tensor) -> Tensor:
        return F.cross_entropy(model(batch.x).logits, batch.y)
