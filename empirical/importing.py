"""Importing what a user names as `module:attr` or `file.py:attr`, as it is on disk now.

Python keeps one module under each name for ever, and trusts bytecode that is less than a second older than an edit.
So a user's code is compiled afresh into a private package, along with whatever it imports from beside itself. Two
projects can then each have a `layers.py`, and an edit takes effect within a running process.
"""

import builtins
import importlib
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

from empirical.code_files import added_to_path, code_files, defining_file, file_digest, is_installed, lies_in, locate
from empirical.file_reads import FileReads
from theory.support.errors import InputError

_numbers = count()


def load(entry: str) -> Any:
    where, _, attribute = entry.rpartition(":")
    project = None if is_installed(entry) else _project(entry)
    try:
        module = project.run() if project else importlib.import_module(where)
    except Exception as error:
        reason = str(error).replace(f"{project.package}.", "") if project else error
        raise InputError(f"Importing {where} failed: {type(error).__name__}: {reason}") from error
    if not hasattr(module, attribute):
        raise InputError(f"{where} defines no {attribute!r}.")
    return getattr(module, attribute)


def files_read(entry: str) -> dict[Path, str]:
    """The files that the entry's code has opened so far, each with its digest at the time."""
    return {} if is_installed(entry) else dict(_project(entry).reads.digests)


@dataclass
class _Project:
    """One entry's code, imported once. It is also the finder of the modules in its private package."""

    entry: str
    code: dict[Path, str]  # each file's digest
    package: str = field(default_factory=lambda: f"_users_code_{next(_numbers)}")
    module: ModuleType | None = None

    def __post_init__(self) -> None:
        self.root, self.name = locate(self.entry)
        self.file = defining_file(self.entry)
        self.reads = FileReads(self.package, self.root, list(self.code))

    def run(self) -> ModuleType:
        if self.module is None:
            self._refuse_edited_imports()
            spec = ModuleSpec(self.package, None, is_package=True)
            spec.submodule_search_locations = [str(self.root)]
            sys.modules[self.package] = module_from_spec(spec)
            sys.meta_path.insert(0, self)
            _put_on_path(self.root)
            importlib.invalidate_caches()
            self.module = importlib.import_module(f"{self.package}.{self._module_name}")
        return self.module

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith(f"{self.package}."):
            return None
        named = name == f"{self.package}.{self._module_name}"
        spec = spec_from_file_location(name, self.file) if named else PathFinder.find_spec(name, path)
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _FreshLoader(name, spec.origin, vars(builtins) | {"__import__": self._import})
        return spec

    @property
    def _module_name(self) -> str:
        """A file's name may hold a dot, which a module's may not."""
        return self.name.replace(".", "_") if self.file.stem == self.name else self.name

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        top = name.partition(".")[0]
        if level or not lies_in(self.root, top):
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self.package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.package}.{top}"]

    def _refuse_edited_imports(self) -> None:
        """A module from elsewhere on the path is imported as usual, and so only once."""
        imported = set(map(_file_of, list(sys.modules.values())))
        for file, digest in self.code.items():
            edited = _first_seen.setdefault(file, digest) != digest
            if edited and not file.is_relative_to(self.root) and str(file) in imported:
                raise InputError(f"{file} was edited after this Python imported it. Start Python again.")


class _FreshLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, own_builtins: dict[str, Any]) -> None:
        super().__init__(name, path)
        self.own_builtins = own_builtins

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self.own_builtins
        exec(compile(self.get_data(self.path), self.path, "exec", dont_inherit=True), vars(module))


def _put_on_path(root: Path) -> None:
    """For `importlib.import_module`, which the private package cannot serve. What came that way before is forgotten."""
    for name, module in list(sys.modules.items()):
        places = tuple(f"{folder}{os.sep}{name.partition('.')[0]}" for folder in added_to_path)
        if (_file_of(module) or "").startswith(places):
            del sys.modules[name]
    sys.path[:] = [folder for folder in sys.path if Path(folder) not in added_to_path]
    if root not in (Path(folder).resolve() for folder in sys.path):
        added_to_path.add(root)
    sys.path += map(str, sorted(added_to_path, key=lambda folder: folder != root))


def _file_of(module: object) -> str | None:
    """Without waking a module that loads lazily."""
    return getattr(module, "__dict__", {}).get("__file__")


_projects: dict[tuple[Path, str], _Project] = {}
_first_seen: dict[Path, str] = {}


def _project(entry: str) -> _Project:
    """The one already imported, unless its code or a file that it has read is no longer the same."""
    code = {file: file_digest(file) for file in code_files(entry)}
    key = defining_file(entry), entry.rpartition(":")[2]
    known = _projects.get(key)
    if known is None or known.code != code or known.reads.changed():
        if known in sys.meta_path:
            sys.meta_path.remove(known)
        _projects[key] = _Project(entry, code)
    return _projects[key]
