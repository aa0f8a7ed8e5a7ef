"""The files that a user's code consists of, found without running any of it."""

import ast
import hashlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import lru_cache
from importlib.machinery import PathFinder
from pathlib import Path

from empirical.fingerprint import fingerprint
from theory.support.errors import InputError

OWN_PACKAGES = ("spood", "theory", "empirical")
LIBRARIES = [Path(folder).resolve() for folder in (sysconfig.get_path("stdlib"), *site.getsitepackages())]
LIBRARIES.append(Path(site.getusersitepackages()).resolve())

added_to_path: set[Path] = set()  # the folders that spood, not the user, has put on Python's path


def in_library(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in LIBRARIES)


def locate(entry: str) -> tuple[Path, str]:
    """For `module:attr` or `file.py:attr`, the folder that it is imported from, and the module's name there.

    A module that is not installed is looked for in the working folder.
    """
    where = entry.rpartition(":")[0]
    if where.endswith(".py"):
        file = Path(where).expanduser().resolve()
        if file.is_file():
            return file.parent, file.stem
    elif where:
        for folder in (_home(where.partition(".")[0]), Path.cwd()):
            if folder and _module_file(folder, where.split(".")):
                return folder, where
    raise InputError(f"Cannot find {where or entry!r}. Give `module:name` or `path/to/file.py:name`.")


def defining_file(entry: str) -> Path:
    folder, module = locate(entry)
    file = _module_file(folder, [module] if entry.rpartition(":")[0].endswith(".py") else module.split("."))
    assert file
    return file


def is_installed(entry: str) -> bool:
    """Is it a module of spood or of a library, rather than code that the user may be editing?"""
    where = entry.rpartition(":")[0]
    return not where.endswith(".py") and (where.partition(".")[0] in OWN_PACKAGES or in_library(locate(entry)[0]))


def lies_in(folder: Path, name: str) -> bool:
    """Would a script in `folder` get this top-level module from beside itself? A bare folder yields to any module."""
    found = (
        None if name in OWN_PACKAGES or name in sys.builtin_module_names else PathFinder.find_spec(name, [str(folder)])
    )
    return found is not None and (found.origin is not None or _home(name) in (None, folder))


def code_files(entry: str) -> list[Path]:
    """The entry's file, and then every module of the user's that it imports, even inside a function."""
    root, module = locate(entry)
    files = {defining_file(entry): root}
    if is_installed(entry):
        return list(files)
    files |= dict.fromkeys(_packages_and_module(root, module.split(".")), root)
    waiting = list(files)
    while waiting:
        file = waiting.pop(0)
        for level, name in _imports(file.read_bytes()):
            parts = name.split(".") if name else []
            if level:
                home: Path | None = files[file]
                package = file.relative_to(files[file]).parts[:-level]
                parts = [*package, *parts]
            else:
                home = root if lies_in(root, parts[0]) else _home(parts[0])
            if home and not in_library(home) and parts and parts[0] not in OWN_PACKAGES:
                new = [each for each in _packages_and_module(home, parts) if each not in files]
                files |= dict.fromkeys(new, home)
                waiting += new
    return list(files)


def code_digest(entry: str) -> str:
    """The same wherever the code lies, and different once any of its files is edited."""
    own, *imported = map(file_digest, code_files(entry))
    return fingerprint(own, imported) if imported else own


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _home(name: str) -> Path | None:
    """The folder from which Python would import a top-level module."""
    try:
        found = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
    if found and found.submodule_search_locations:
        place = next(iter(found.submodule_search_locations))
    elif found and found.origin and found.has_location:
        place = found.origin
    else:
        return None
    home = Path(place).parent.resolve()
    return None if home in added_to_path else home


def _module_file(folder: Path, parts: list[str]) -> Path | None:
    places = folder.joinpath(*parts, "__init__.py"), folder.joinpath(*parts[:-1], f"{parts[-1]}.py")
    return next((place for place in places if place.is_file()), None)


def _packages_and_module(folder: Path, parts: list[str]) -> Iterator[Path]:
    """Importing `a.b` runs `a` too."""
    return filter(None, (_module_file(folder, parts[:depth]) for depth in range(1, len(parts) + 1)))


@lru_cache(maxsize=1024)
def _imports(code: bytes) -> list[tuple[int, str]]:
    """Each name that may be a module, with the number of dots before it."""
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError):  # importing it will say so
        return []
    found = [(0, alias.name) for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            found += [(node.level, f"{node.module or ''}.{alias.name}".lstrip(".")) for alias in node.names]
    return found
