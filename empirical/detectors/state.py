"""Attributes as plain arrays, so that a fitted detector is saved without pickle."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from theory.support.errors import InputError

LAYOUT = "layout"  # JSON bytes: the numbers, text and nesting, and where each array belongs


def pack(attributes: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Store tensors, arrays, numbers, text, and lists, tuples and dicts of them; refuse anything else."""
    arrays: dict[str, np.ndarray] = {}

    def describe(value: Any, path: str) -> Any:
        if type(value) in (list, tuple):
            return {type(value).__name__: [describe(item, f"{path}.{i}") for i, item in enumerate(value)]}
        if type(value) is dict:
            return {"dict": [describe(item, f"{path}.{i}") for i, item in enumerate(value.items())]}
        if isinstance(value, torch.Tensor) and value.dtype != torch.bfloat16:
            arrays[path] = value.detach().cpu().contiguous().numpy()
            return {"tensor": [path, value.shape]}
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            arrays[path] = np.ascontiguousarray(value)
            return {"array": [path, value.shape]}
        if value is None or isinstance(value, int | float | str):
            return value
        raise InputError(f"its attribute {path!r} is a {type(value).__name__}, and only tensors and numbers are saved")

    layout = json.dumps({name: describe(value, name) for name, value in attributes.items()})
    return {f"{path}.values": array for path, array in arrays.items()} | {LAYOUT: np.frombuffer(layout.encode(), "u1")}


def unpack(arrays: Mapping[str, np.ndarray], device: torch.device | str) -> dict[str, Any]:
    def restore(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        if kind in ("tensor", "array"):
            array = arrays[f"{content[0]}.values"].reshape(content[1])
            return torch.tensor(array, device=device) if kind == "tensor" else array.copy()[()]
        return {"list": list, "tuple": tuple, "dict": dict}[kind](map(restore, content))

    try:
        return {name: restore(node) for name, node in json.loads(arrays[LAYOUT].tobytes()).items()}
    except (KeyError, ValueError) as error:
        raise InputError(f"These arrays are not a saved detector ({error!r}). Fit it again.") from error
