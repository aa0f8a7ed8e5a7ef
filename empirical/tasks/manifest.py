"""A task given as a table with the columns path, split, label and env."""

from collections.abc import Iterator
from pathlib import Path

from empirical.names import TASKS
from empirical.tasks.base import Task
from empirical.tasks.examples import Example
from theory.support.delimited import read_table

COLUMNS = ("path", "split", "label", "env")


class Manifest(Task):
    variant = "manifest"

    @property
    def name(self) -> str:
        return self.file.name if self.file.stem.lower() in TASKS else self.file.stem

    @property
    def file(self) -> Path:
        return Path(self.settings.dataset)

    def examples(self) -> Iterator[Example]:
        table = read_table(self.file, COLUMNS)
        for line, path, split, label, env in zip(table.lines, *map(table.column, COLUMNS), strict=True):
            yield Example(path, split, label, env, where=f"line {line}")
