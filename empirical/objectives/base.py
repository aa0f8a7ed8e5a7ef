"""What a training objective is, and how one is built from its name."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from empirical.models.classifier import Network
from empirical.names import OBJECTIVES
from empirical.specs import Spec
from theory.support.errors import InputError


class Batch(NamedTuple):
    x: Tensor  # normalised images
    y: Tensor
    env: Tensor


class Objective(nn.Module, ABC):
    """A loss, with any parameters and buffers of its own.

    A step is captured in a CUDA graph, so `loss` must keep to fixed shapes (masks, not selections), read no tensor's
    value in Python, and update its buffers in place.
    """

    balance: ClassVar[Literal["env", "group"] | None] = None  # what every batch holds equal numbers of
    reads_env: ClassVar[bool] = True  # then every training image must have an environment
    standardised_head: ClassVar[bool] = False
    counts: Tensor

    def __init__(self, counts: Tensor, feature_dim: int) -> None:
        """`counts` holds the number of training images of each class (rows) in each environment (columns)."""
        super().__init__()
        self.register_buffer("counts", counts.float())
        self.n_classes, self.n_envs = counts.shape
        if self.balance and counts.any(dim=0).sum() < 2:
            raise InputError(f"{type(self).__name__} compares environments, but the training set has one. Use 'erm'.")

    @abstractmethod
    def loss(self, model: Network, batch: Batch, progress: Tensor) -> Tensor:
        """The scalar to minimise. `progress` runs from 0 to 1 over training."""


def build_objective(text: str, counts: np.ndarray, feature_dim: int) -> Objective:
    """The objective that a name such as `irm@weight=10` or `file.py:Class` stands for."""
    spec = Spec.parse(text)
    return spec.construct(spec.find_class(OBJECTIVES, Objective), torch.from_numpy(counts), feature_dim)


def losses(logits: Tensor, y: Tensor) -> Tensor:
    return F.cross_entropy(logits, y, reduction="none")


def members(index: Tensor, n: int) -> Tensor:
    """A mask, samples x n, of who belongs where."""
    return index[:, None] == torch.arange(n, device=index.device)


def mean_by(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of `values` over each column of `mask`; 0 for an empty one."""
    return (values[:, None] * mask).sum(dim=0) / mask.sum(dim=0).clamp(min=1)


def equal_shares(mask: Tensor) -> Tensor:
    """Weights that average over the columns of `mask` that are not empty."""
    present = mask.any(dim=0)
    return present / present.sum()
