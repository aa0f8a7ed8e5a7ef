"""Command-line options for `Settings`, derived from its declarations."""

import csv
import inspect
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, get_args, get_origin

import typer

from empirical.settings import DECLARED, Settings, option
from theory.support.config import read_config
from theory.support.errors import InputError, choose

Config = Annotated[Path | None, typer.Option(help="A TOML or JSON file of these settings. Options override it.")]
Command = Callable[..., None]

ALIASES = {"model": "arch"}
WANTED = {int: "whole numbers", float: "numbers", bool: "true or false", str: "text"}


def settings_options(
    names: Iterable[str], swept: Collection[str] = (), required: Collection[str] = (), helps: Mapping[str, str] = {}
) -> Callable[[Command], Command]:
    """Give a command these options and `--config`. Its `given` parameter receives the values that the user set.

    `helps` replaces the help, default included, of those that mean something else to this command.
    """
    options = {name: _Option(name, name in swept, name in required, helps.get(name)) for name in names}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_options(config: Path | None, **arguments: Any) -> None:
            typed = {name: value for name in options if (value := arguments.pop(name)) is not None}
            values = (_from_config(config, options) if config else {}) | typed
            if missing := [option(name) for name in required if name not in values]:
                raise InputError(f"Give {', '.join(missing)}.")
            command(given={name: options[name].parse(value) for name, value in values.items()}, **arguments)

        own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != "given"]
        annotations = {name: each.annotation() for name, each in options.items()} | {"config": Config}
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in annotations.items()
        ]
        with_options.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
        return with_options

    return decorate


@dataclass
class _Option:
    name: str
    swept: bool  # the command takes a comma list of what is otherwise one value
    required: bool
    own_help: str | None

    def __post_init__(self) -> None:
        hint = Settings.__annotations__[self.name]
        if isinstance(hint, UnionType):  # with None
            hint = get_args(hint)[0]
        is_tuple = get_origin(hint) is tuple
        self.declared, self.many = DECLARED[self.name], is_tuple or self.swept
        self.kind = get_args(hint)[0] if is_tuple else hint  # of one value

    def annotation(self) -> Any:
        if self.kind is bool:
            return Annotated[bool | None, typer.Option(help=self.own_help or self.declared.help)]
        if self.declared.repeated:
            return Annotated[list[str] | None, typer.Option(option(self.name), help=self._help(), metavar="NAME")]
        metavar = "A,B" if self.many else self.kind.__name__.upper()
        names = [*(option(alias) for alias, name in ALIASES.items() if name == self.name), option(self.name)]
        return Annotated[str | None, typer.Option(*names, help=self._help(), metavar=metavar)]

    def parse(self, value: Any) -> Any:
        """Check and convert what was typed, or what a file holds."""
        if not self.many:
            return self._convert(value)
        values = value if isinstance(value, list) else [value]
        if isinstance(value, str) and not self.declared.repeated:
            values = _names(value) if self.name in ("dataset", "arch") else _split(value)
        if self.declared.may_be_empty and values == ["none"]:
            return ()
        if not values and not (self.declared.may_be_empty or self.declared.repeated):
            raise self._refusal(value)
        return tuple(map(self._convert, values))

    def _convert(self, value: Any) -> Any:
        if isinstance(value, bool) != (self.kind is bool) or isinstance(value, list | dict):
            raise self._refusal(value)
        try:
            return value if self.kind is bool else self.kind(str(value))
        except ValueError:
            raise self._refusal(value) from None

    def _refusal(self, value: Any) -> InputError:
        hint = " (one; `sweep` takes lists)" if not self.many and self.name in ("r", "seed") else ""
        return InputError(f"{option(self.name)} takes {WANTED[self.kind]}{hint}, not {value!r}.")

    def _help(self) -> str:
        if self.own_help:
            return self.own_help
        text = f"A comma list. {self.declared.help}" if self.swept else self.declared.help
        default = getattr(Settings, self.name)
        if self.required:
            return f"{text.partition(' Default')[0]} Required."
        if default in (None, ()):
            return text
        return f"{text} Default: {','.join(default) if isinstance(default, tuple) else default}."


def _split(text: str) -> list[str]:
    parts = (part.strip() for row in csv.reader(text.splitlines(), skipinitialspace=True) for part in row)
    return [part for part in parts if part]


def _names(text: str) -> list[str]:
    """A comma within brackets, or within the name of a file that is there, separates nothing.

    >>> _names("resnet18, net.py:build@sizes=(8,16)")
    ['resnet18', 'net.py:build@sizes=(8,16)']
    """
    file = re.sub(r"(?<=\.py):[^,]*$", "", text)
    if os.path.exists(os.path.expanduser(file)):  # noqa: PTH110, PTH111 (a Path raises if the text is too long)
        return [text]
    return [part.strip() for part in re.split(r",(?![^(\[]*[)\]])", text) if part.strip()]


def _from_config(path: Path, names: Collection[str]) -> dict[str, Any]:
    values = {key.strip().lower().replace("-", "_"): value for key, value in read_config(path).items()}
    given = {ALIASES.get(name, name): value for name, value in values.items() if value is not None}
    return {choose("setting", name, names): value for name, value in given.items()}
