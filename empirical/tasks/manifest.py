"""A task given as a table, CSV or Parquet, with a row for each image."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from empirical.data.reading import printable
from empirical.names import TASKS
from empirical.tasks.base import Task
from empirical.tasks.examples import OOD_SPLITS, SPLITS, Example, spelt
from theory.support.delimited import Table, column_name, read_table
from theory.support.errors import InputError, choose, listing

ROLES = ("path", "label", "split", "env", "source")
SOURCES = ("source", "patient", "lesion", "subject", "participant", "person", "case", "study", "slide", "video")
SOURCE_COLUMNS = [name + ending for name in SOURCES for ending in ("", "_id", "id") if name + ending != "study"]
ONE_ENV = "all"


class Manifest(Task):
    options = ("holdout_class", "columns", "splits")
    variant = "manifest"

    @property
    def name(self) -> str:
        return printable(self.file.name if self.file.stem.lower() in TASKS else self.file.stem)

    @property
    def file(self) -> Path:
        return Path(self.settings.dataset)

    def examples(self) -> Iterator[Example]:
        given = _pairs("--columns", self.settings.columns, "label=y")
        given = {choose("role in --columns", role, ROLES): name for role, name in given.items()}
        table = read_table(self.file, [given.get(role, role) for role in ("path", "label")], "--columns")
        columns = _columns(table, given)
        paths, labels = table.column(columns["path"][0]), table.column(columns["label"][0])
        nothing = [None] * len(paths)
        splits = self._splits(table.column(columns["split"][0])) if columns["split"] else nothing
        sources = table.column(columns["source"][0]) if columns["source"] else nothing
        envs = {name: table.column(name) for name in columns["env"]}
        for row, line in enumerate(table.lines):
            parts = {name: cells[row] for name, cells in envs.items()}
            env = (" + ".join(parts.values()) or ONE_ENV) if all(parts.values()) else ""
            attributes = parts if len(parts) > 1 else {}
            yield Example(paths[row], splits[row], labels[row], env, sources[row], attributes, f"{table.unit} {line}")

    def _splits(self, cells: list[str]) -> list[Any]:
        own = _pairs("--splits", self.settings.splits, "0=train")
        own = {name: choose("split in --splits", spelt(split), SPLITS + OOD_SPLITS) for name, split in own.items()}
        return [own.get(cell.casefold(), cell) for cell in cells]


def _pairs(option: str, typed: tuple[str, ...], example: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in typed:
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value or name.casefold() in pairs:
            raise InputError(f"{option} takes pairs such as {example}, each name once, not {text!r}.")
        pairs[name.casefold()] = value
    return pairs


def _columns(table: Table, given: dict[str, str]) -> dict[str, list[str]]:
    """The table's columns in each role: those that are given, or else those with the usual names."""
    named = {role: [] if name.lower() == "none" else [column_name(name)] for role, name in given.items()}
    if named.get("env") and named["env"][0] not in table.header:
        named["env"] = [column_name(name) for name in given["env"].split("+")]
    usual = {role: [role] if role in table.header else [] for role in ROLES if role != "source"}
    columns = usual | named
    if not columns["env"] and "env" not in given:
        advice = "Name its environments with --columns env=COLUMN"
        warnings.warn(f"{table.path} has no column 'env', so no short-cut can be tested. {advice}.", stacklevel=2)
    if "source" not in given:
        taken = {name for names in columns.values() for name in names}
        columns["source"] = _source_columns(table, taken)
    if not columns["split"] and "split" not in given:
        _refuse_unnamed_splits(table)
        warnings.warn(f"{table.path} has no column 'split', so spood deals its sources out at random.", stacklevel=2)
    return columns


def _source_columns(table: Table, taken: set[str]) -> list[str]:
    names = [name for name in table.header if name in SOURCE_COLUMNS and name not in taken and any(table.column(name))]
    groupings = [_grouping(table.column(name)) for name in names]
    if any(grouping != groupings[0] for grouping in groupings):
        raise InputError(
            f"{table.path} has the columns {listing(names)}, which group its images differently. Choose the one "
            f"whose groups are independent, such as patients and not their lesions: --columns source={names[0]}."
        )
    return names


def _grouping(cells: list[str]) -> list[int]:
    first: dict[str, int] = {}
    return [first.setdefault(cell, row) if cell else row for row, cell in enumerate(cells)]


def _refuse_unnamed_splits(table: Table) -> None:
    """Splitting anew a table that has splits would test a network on its training images."""
    for name, cells in zip(table.header, zip(*table.rows, strict=True), strict=False):
        words = {spelt(cell) for cell in set(cells) if isinstance(cell, str)}
        if "split" in name or name in ("fold", "partition", "subset", "is_train") or words & set(SPLITS):
            advice = f"Give --columns split={name}, or split=none to let spood split by source"
            raise InputError(f"{table.path} has no column 'split', but {name!r} looks like one. {advice}.")
