"""Maximum softmax probability (Hendrycks and Gimpel, 2017)."""

import torch
from torch import Tensor

from empirical.detectors.detector import Detector
from empirical.detectors.subject import Outputs
from empirical.objectives.base import members


class MSP(Detector):
    """The log-odds of the top class: it ranks as the probability does, but never rounds to a tie at 1."""

    freezable = False

    def score(self, out: Outputs) -> Tensor:
        return log_odds(out.logits, out.logits.argmax(1))


def log_odds(logits: Tensor, classes: Tensor, temperature: float = 1.0) -> Tensor:
    """log p/(1 - p) of the given classes, in float64. Cross-entropy falls as this rises.

    >>> log_odds(torch.tensor([[1000.0, 0.0]]), torch.tensor([0])).item()
    1000.0
    """
    logits = logits.double() / temperature
    chosen = members(classes, logits.shape[1])
    return logits.where(chosen, 0).sum(1) - logits.masked_fill(chosen, -torch.inf).logsumexp(1)
