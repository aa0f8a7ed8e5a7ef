"""Short, stable names for settings and data."""

import hashlib
import json
from typing import Any

import numpy as np


def fingerprint(*parts: Any) -> str:
    """Hash JSON values and arrays into 16 hex digits that are the same on every machine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_describe).encode()).hexdigest()[:16]


def _describe(array: np.ndarray) -> list[Any]:
    return [array.dtype.name, array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
