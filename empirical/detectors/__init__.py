"""Out-of-distribution detectors for any classifier. A higher score means more in-distribution.

Names load on first use, so that importing the package loads no torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from empirical.detectors.detector import Detector, Pass, build
    from empirical.detectors.engine import Scored, Scorer, fit, score
    from empirical.detectors.outputs import Outputs
    from empirical.detectors.subject import Subject

__all__ = ["Detector", "Outputs", "Pass", "Scored", "Scorer", "Subject", "build", "fit", "score"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (importlib.import_module(f"{__name__}.{module}") for module in ("subject", "detector", "engine"))
    return next(getattr(module, name) for module in modules if hasattr(module, name))
