"""A component as the user names it: `name` or `file.py:Class`, then `@option=value` or `@flag`."""

import ast
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from empirical.code_files import code_digest, defining_file
from empirical.importing import load
from theory.support.errors import InputError, choose


@dataclass(frozen=True)
class Spec:
    """
    >>> Spec.parse("knn@k=10@frozen")
    Spec(name='knn', options={'k': 10, 'frozen': True}, typed_options='@k=10@frozen')
    """

    name: str
    options: dict[str, Any]
    typed_options: str

    @classmethod
    def parse(cls, text: str) -> Self:
        file, separator, rest = text.strip().rpartition(".py:")
        name, *typed = rest.split("@")
        pairs = (option.partition("=") for option in typed)
        options = {key: literal(value) if equals else True for key, equals, value in pairs}
        return cls(file + separator + name, options, rest.removeprefix(name))

    @property
    def built_in(self) -> bool:
        return ":" not in self.name

    @property
    def short_name(self) -> str:
        """Without the file or module."""
        return self.name.rpartition(":")[2]

    def absolute(self) -> str:
        """Text that names the same code from any working folder."""
        where = self.name.rpartition(":")[0]
        if where and (where.endswith(".py") or defining_file(self.name) == Path(f"{where}.py").resolve()):
            return f"{defining_file(self.name)}:{self.short_name}{self.typed_options}"
        return self.name + self.typed_options

    def identity(self) -> list[Any]:
        """What it means: the same wherever a user's file lies, and different once that is edited."""
        code = None if self.built_in else code_digest(self.name)
        return [self.short_name, code, repr(sorted(self.options.items()))]

    def entry(self, kind: str, table: dict[str, str]) -> str:
        return table[choose(kind, self.name, table)] if self.built_in else self.name

    def find_class(self, table: dict[str, str], base: type) -> Any:
        kind = base.__name__.lower()
        found = load(self.entry(kind, table))
        if not (inspect.isclass(found) and issubclass(found, base)):
            raise InputError(f"{self.name} is no {kind}. Subclass {base.__module__}.{base.__name__}.")
        return found

    def construct(self, cls: type, *arguments: Any, read_elsewhere: Sequence[str] = ()) -> Any:
        """Call `cls` with the arguments and the options, apart from those that the caller reads itself."""
        options = {name: value for name, value in self.options.items() if name not in read_elsewhere}
        try:
            return cls(*arguments, **options)
        except InputError as error:
            raise InputError(f"Cannot make {self.name + self.typed_options!r}: {error}") from error
        except (TypeError, ValueError) as error:
            known = ", ".join([*list(inspect.signature(cls).parameters)[len(arguments) :], *read_elsewhere]) or "none"
            reason = f"{str(error).rstrip('.')}. Its options: {known}."
            raise InputError(f"Cannot make {self.name + self.typed_options!r}: {reason}") from error


def literal(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize() if text in ("true", "false") else text)
    except (ValueError, SyntaxError):
        return text
