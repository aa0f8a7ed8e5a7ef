"""Out-of-distribution detectors for any classifier. A higher score means more in-distribution."""

from empirical.detectors.detector import Detector, Pass, build
from empirical.detectors.engine import Scored, fit, score
from empirical.detectors.scorer import Scorer
from empirical.detectors.subject import Outputs, Subject

__all__ = ["Detector", "Outputs", "Pass", "Scored", "Scorer", "Subject", "build", "fit", "score"]
