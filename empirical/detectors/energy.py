"""The energy score (Liu, Wang, Owens and Li, 2020)."""

from torch import Tensor

from empirical.detectors.detector import Detector, number
from empirical.detectors.subject import Outputs


class Energy(Detector):
    """T log sum exp(logits / T): minus the free energy."""

    freezable = False

    def __init__(self, temperature: float = 1.0) -> None:
        self.temperature = number("temperature", temperature)

    def score(self, out: Outputs) -> Tensor:
        return self.temperature * (out.logits.double() / self.temperature).logsumexp(1)
