"""Reading a JSON or TOML file of named values."""

import json
import tomllib
from pathlib import Path
from typing import Any

from .delimited import read_text
from .errors import InputError


def read_config(path: Path) -> dict[str, Any]:
    """The file is TOML unless its name ends in `.json`."""
    language, text = "JSON" if path.suffix.lower() == ".json" else "TOML", read_text(path)
    try:
        values = json.loads(text, object_pairs_hook=_unique) if language == "JSON" else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid {language}: {str(error).rstrip('.')}.") from None
    if not isinstance(values, dict) or not values:
        raise InputError(f"{path} must hold values by name.")
    return values


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON would keep the last of two values under one key."""
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise ValueError(f"the key {key!r} appears twice. Keep one")
        values[key] = value
    return values
