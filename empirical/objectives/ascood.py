"""ASCOOD (Regmi, 2024): virtual outliers made by damaging the pixels that matter for the class."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from empirical.models.classifier import Network
from empirical.objectives.base import Batch, Objective, members
from theory.support.errors import InputError


class ASCOOD(Objective):
    """Cross-entropy, plus the divergence from a uniform prediction on the outliers. Meant to be scored with ODIN."""

    reads_env = False
    standardised_head = True

    def __init__(
        self,
        counts: Tensor,
        feature_dim: int,
        weight: float = 0.1,
        share: float = 0.1,
        first_alpha: float = 300.0,
        last_alpha: float = 30.0,
    ) -> None:
        super().__init__(counts, feature_dim)
        self.weight, self.share = float(weight), float(share)
        self.first_alpha, self.last_alpha = float(first_alpha), float(last_alpha)

    def loss(self, model: Network, batch: Batch, progress: Tensor) -> Tensor:
        alpha = self.first_alpha + progress * (self.last_alpha - self.first_alpha)
        outliers = batch.x + alpha * self.salient_gradient(model, batch)
        logits, outlier_logits = model(torch.cat([batch.x, outliers])).logits.chunk(2)
        divergence = -outlier_logits.log_softmax(dim=1).mean() - math.log(self.n_classes)
        return F.cross_entropy(logits, batch.y) + self.weight * divergence

    def salient_gradient(self, model: Network, batch: Batch) -> Tensor:
        """The true class's logit differentiated by the image, zero outside each image's largest entries."""
        x = batch.x.detach().requires_grad_()
        right = (model.eval()(x).logits * members(batch.y, self.n_classes)).sum()
        (gradient,) = torch.autograd.grad(right, x, allow_unused=True)
        model.train()
        if gradient is None:
            raise InputError("'ascood' follows the images' gradient, and the network passes none. Remove its no_grad.")
        size = gradient.abs()
        largest = size.flatten(1).topk(math.ceil(self.share * size[0].numel()), sorted=False).values
        return gradient * (size >= largest.amin(dim=1).view(-1, 1, 1, 1))
