"""ODIN (Liang, Li and Srikant, 2018)."""

from torch import Tensor

from empirical.detectors.detector import Detector, number
from empirical.detectors.msp import log_odds
from empirical.detectors.subject import Outputs


class ODIN(Detector):
    """MSP at a high temperature, after a step of `eps` per pixel that makes the predicted class likelier.

    The step follows the gradient of the log-odds, which has the signs of cross-entropy's, reversed, and does not
    vanish when the softmax saturates.
    """

    freezable = False

    def __init__(self, temperature: float = 1000.0, eps: float = 0.0014) -> None:
        self.temperature = number("temperature", temperature)
        self.eps = number("eps", eps, zero=True)
        self.needs = ("gradient",) if eps else ()

    def score(self, out: Outputs) -> Tensor:
        if self.eps:
            out = out.subject.forward(out.ascend(self._confidence, self.eps))
        return self._confidence(out)

    def _confidence(self, out: Outputs) -> Tensor:
        return log_odds(out.logits, out.logits.argmax(1), self.temperature)
