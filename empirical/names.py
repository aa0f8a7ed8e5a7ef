"""The tables of names. Entries are lazy `module:attr` strings, so listing them imports no torch."""

import ast
import hashlib
import importlib
import importlib.util
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from theory.errors import InputError, choose

TASKS = {
    "colormnist": "empirical.tasks.colormnist:load",
    "waterbirds": "empirical.tasks.waterbirds:load",
    "celeba": "empirical.tasks.celeba:load",
}

OBJECTIVES = {
    "erm": "empirical.objectives.erm:ERM",
    "irm": "empirical.objectives.irm:IRM",
    "gdro": "empirical.objectives.gdro:GDRO",
    "rex": "empirical.objectives.rex:REx",
    "dann": "empirical.objectives.dann:DANN",
    "cdann": "empirical.objectives.cdann:CDANN",
    "reweight": "empirical.objectives.reweight:Reweight",
    "ascood": "empirical.objectives.ascood:ASCOOD",
}

DETECTORS = {
    "msp": "empirical.detectors.msp:MSP",
    "odin": "empirical.detectors.odin:ODIN",
    "mahalanobis": "empirical.detectors.mahalanobis:Mahalanobis",
    "energy": "empirical.detectors.energy:Energy",
    "gram": "empirical.detectors.gram:Gram",
    "knn": "empirical.detectors.knn:KNN",
    "mahalanobis++": "empirical.detectors.mahalanobis_plus:MahalanobisPlus",
    "sprod": "empirical.detectors.sprod:SPROD",
    "contrast": "empirical.detectors.contrast:Contrast",
    "vim": "empirical.detectors.borrowed:ViM",
    "react": "empirical.detectors.borrowed:ReAct",
    "ash": "empirical.detectors.borrowed:ASH",
    "scale": "empirical.detectors.borrowed:SCALE",
    "nnguide": "empirical.detectors.borrowed:NNGuide",
    "dice": "empirical.detectors.borrowed:DICE",
    "vra": "empirical.detectors.borrowed:VRA",
    "lts": "empirical.detectors.borrowed:LTS",
    "she": "empirical.detectors.borrowed:SHE",
    "fdbd": "empirical.detectors.borrowed:fDBD",
    "nci": "empirical.detectors.borrowed:NCI",
    "gmm": "empirical.detectors.borrowed:GMM",
}

PAPER_DETECTORS = ("msp", "odin", "mahalanobis", "energy", "gram")


@dataclass(frozen=True)
class Spec:
    """A component as the user names it: `name` or `file.py:Class`, then `@option=value` or `@flag`.

    >>> Spec.parse("knn@k=10@frozen")
    Spec(name='knn', options={'k': 10, 'frozen': True})
    """

    name: str
    options: dict[str, Any]

    @classmethod
    def parse(cls, text: str) -> "Spec":
        file, separator, rest = text.strip().rpartition(".py:")
        name, *options = rest.split("@")
        pairs = (option.partition("=") for option in options)
        return cls(file + separator + name, {key: literal(value) if equals else True for key, equals, value in pairs})

    def entry(self, kind: str, table: dict[str, str]) -> str:
        return self.name if ":" in self.name else table[choose(kind, self.name, table)]


def load(entry: str) -> Any:
    """Import `module:attr` or `file.py:attr`."""
    where, _, attribute = entry.rpartition(":")
    path = source_file(entry)
    try:
        module = _run_file(path) if where.endswith(".py") or not _installed(where) else importlib.import_module(where)
    except Exception as error:
        raise InputError(f"Importing {where} failed: {type(error).__name__}: {error}") from error
    if not hasattr(module, attribute):
        raise InputError(f"{where} defines no {attribute!r}.")
    return getattr(module, attribute)


def source_file(entry: str) -> Path:
    """The file that defines an entry. A module that is not installed is looked for in the working folder."""
    where = entry.rpartition(":")[0]
    path = Path(where) if where.endswith(".py") else _installed(where) or Path(where.replace(".", "/") + ".py")
    if not path.is_file():
        raise InputError(f"Cannot find {where or entry!r}. Give `module:name` or `path/to/file.py:name`.")
    return path.resolve()


def source_digest(entry: str) -> str:
    return hashlib.sha256(source_file(entry).read_bytes()).hexdigest()[:16]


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


def literal(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize() if text in ("true", "false") else text)
    except (ValueError, SyntaxError):
        return text
