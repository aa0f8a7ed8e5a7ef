"""Importing what a user names as `module:attr` or `file.py:attr`."""

import hashlib
import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from theory.support.errors import InputError


def load(entry: str) -> Any:
    """Import `module:attr` or `file.py:attr`."""
    where, _, attribute = entry.rpartition(":")
    path = defining_file(entry)
    try:
        module = _run_file(path) if where.endswith(".py") or not _installed(where) else importlib.import_module(where)
    except Exception as error:
        raise InputError(f"Importing {where} failed: {type(error).__name__}: {error}") from error
    if not hasattr(module, attribute):
        raise InputError(f"{where} defines no {attribute!r}.")
    return getattr(module, attribute)


def defining_file(entry: str) -> Path:
    """The file that defines an entry. A module that is not installed is looked for in the working folder."""
    where = entry.rpartition(":")[0]
    path = Path(where) if where.endswith(".py") else _installed(where) or Path(where.replace(".", "/") + ".py")
    if not path.is_file():
        raise InputError(f"Cannot find {where or entry!r}. Give `module:name` or `path/to/file.py:name`.")
    return path.resolve()


def code_digest(entry: str) -> str:
    return hashlib.sha256(defining_file(entry).read_bytes()).hexdigest()[:16]


def _installed(module: str) -> Path | None:
    try:
        found = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return None
    return Path(found.origin) if found and found.origin else None


def _run_file(path: Path) -> Any:
    """Import a user's file as Python runs a script: its neighbours are importable, and no stale bytecode is used."""
    source = path.read_bytes()
    name = f"{path.stem}_{hashlib.sha256(bytes(path) + source).hexdigest()[:8]}"
    if name not in sys.modules:
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        module = sys.modules[name] = type(sys)(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
