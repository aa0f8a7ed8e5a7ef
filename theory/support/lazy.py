"""A package's public names, imported on first use."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_names(by_module: dict[str, list[str]]) -> tuple[list[str], Callable[[str], Any]]:
    """The package's `__all__` and `__getattr__`."""
    homes = {name: module for module, names in by_module.items() for name in names}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"There is no {name!r} here, only: {', '.join(homes)}.")
        return getattr(import_module(homes[name]), name)

    return list(homes), find
