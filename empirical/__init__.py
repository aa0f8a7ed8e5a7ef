"""Experiments on real networks. The names below load on first use, so importing the package costs nothing."""

from typing import Any

from empirical import names

_EXPORTS = {
    "Settings": "empirical.settings",
    "run": "empirical.runs.single",
    "evaluate": "empirical.runs.single",
    "add_detectors": "empirical.runs.single",
    "grid": "empirical.runs.sweep",
    "sweep": "empirical.runs.sweep",
    "open_runs": "empirical.runs.folder",
    "detect": "empirical.detection",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return names.load(f"{_EXPORTS[name]}:{name}")
