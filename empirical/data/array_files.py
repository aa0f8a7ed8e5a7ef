"""Named arrays from .npz and .safetensors files. Nothing is ever unpickled."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np

from theory.support.errors import InputError

ARRAY_FILES = (".npz", ".safetensors")
NUMPY_TYPES = {"F": "f", "I": "i", "U": "u"}  # by the first letter of safetensors' name


def read_named_arrays(file: Path) -> dict[str, np.ndarray]:
    try:
        return _from_npz(file) if file.suffix.lower() == ".npz" else _from_safetensors(file)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # zipfile, zlib and safetensors raise many kinds
        raise InputError(f"{file} is not a whole {file.suffix} file. Save it again.") from error


def _from_npz(file: Path) -> dict[str, np.ndarray]:
    arrays = {}
    with np.load(file, allow_pickle=False) as stored:
        for name in stored.files:
            try:
                arrays[name] = np.asarray(stored[name])
            except ValueError as error:
                advice = "Save text as np.array(values, dtype=str), and vectors as one array of floats"
                raise InputError(
                    f"{file}: {name!r} holds Python objects, which are unsafe to read. {advice}."
                ) from error
    return arrays


def _from_safetensors(file: Path) -> dict[str, np.ndarray]:
    """The format has no text, so an entry of its metadata that is a JSON list counts as an array too."""
    from safetensors import deserialize, safe_open

    arrays = {}
    with safe_open(file, "numpy") as stored:
        metadata = stored.metadata() or {}
    for name, text in metadata.items():
        with suppress(ValueError):
            if isinstance(values := json.loads(text), list):
                arrays[name] = np.array(values, object)
    for name, tensor in deserialize(file.read_bytes()):
        kind, content = tensor["dtype"], tensor["data"]
        if kind == "BF16":  # the upper half of a float32
            values = (np.frombuffer(content, "<u2").astype(np.uint32) << 16).view(np.float32)
        elif kind == "BOOL" or (kind[0] in NUMPY_TYPES and kind[1:].isdigit()):
            values = np.frombuffer(content, bool if kind == "BOOL" else f"<{NUMPY_TYPES[kind[0]]}{int(kind[1:]) // 8}")
        else:
            raise InputError(f"{file}: {name!r} is of the type {kind}. Save it as float32.")
        arrays[name] = values.reshape(tensor["shape"])
    return arrays
