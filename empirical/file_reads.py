"""Noticing which files a user's code reads: its weights, its tables, its own settings."""

import os
import sys
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any

import safetensors

from empirical.code_files import OWN_PACKAGES, file_digest, in_library

SYSTEM = ("/dev", "/etc", "/proc", "/run", "/sys", "/usr/lib", "/usr/share", "/System", "/Library")

_watched: dict[str, "FileReads"] = {}  # by the name of the package whose reads they are


class FileReads:
    def __init__(self, package: str, root: Path, code: list[Path]) -> None:
        self.root, self.code = root, code
        self.digests: dict[Path, str] = {}
        _watched[package] = self
        _start_listening()

    def changed(self) -> bool:
        return any(current_digest(file) != digest for file, digest in self.digests.items())

    def note(self, file: Path, by_import: bool = False) -> None:
        """What a library reads while it is imported is not the user's doing."""
        if file.parent.name == "__pycache__":
            file = Path(source_from_cache(str(file)))
        if file in self.digests or file in self.code or in_library(file):
            return
        outside = not file.is_relative_to(self.root)
        if outside and (by_import or any(file.is_relative_to(folder) for folder in SYSTEM)):
            return
        if digest := current_digest(file):
            self.digests[file] = digest


def current_digest(file: Path) -> str | None:
    try:
        return file_digest(file) if file.is_file() else None
    except OSError:
        return None


@cache
def _start_listening() -> None:
    """Python announces every file that it opens. safetensors opens its own, so it is made to announce them too."""
    sys.addaudithook(_on_event)
    safe_open = safetensors.safe_open

    def announcing(filename: Any, *arguments: Any, **options: Any) -> Any:
        _credit(filename, sys._getframe(1))
        return safe_open(filename, *arguments, **options)

    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("safe_open") is safe_open:
            vars(module)["safe_open"] = announcing


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(arguments[0], int) and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
        _credit(arguments[0], sys._getframe().f_back)


def _credit(file: Any, frame: FrameType | None) -> None:
    """To the nearest user's code on the stack, unless spood's own is nearer."""
    by_import = False
    while frame and (package := str(frame.f_globals.get("__name__")).partition(".")[0]) not in OWN_PACKAGES:
        if package in _watched:
            _watched[package].note(Path(os.fsdecode(file)).resolve(), by_import)
            return
        by_import |= frame.f_code.co_filename.startswith("<frozen importlib")
        frame = frame.f_back
