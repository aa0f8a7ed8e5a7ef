"""A task given as a table, with a row for each image."""

import warnings
from collections.abc import Iterator
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Any

from empirical.data.reading import printable
from empirical.names import TASKS
from empirical.tasks.base import Task
from empirical.tasks.dealing import OOD_SPLITS, SKIP, SPLITS, own_split_names, pairs, spelt
from empirical.tasks.examples import Example
from empirical.tasks.listings import Listing, paths_from, read_listing
from theory.support.delimited import column_name
from theory.support.errors import InputError, choose, listing

SOURCES = ("source", "patient", "lesion", "subject", "participant", "person", "case", "study", "slide", "video")
SOURCE_COLUMNS = [name + ending for name in SOURCES for ending in ("", "_id", "id") if name + ending != "study"]


class Manifest(Task):
    options: tuple[str, ...] = ("holdout_class", "columns", "splits")
    variant = "manifest"
    roles: tuple[str, ...] = ("path", "label", "split", "env", "source", "mask", "box")

    @property
    def name(self) -> str:
        return printable(self.file.name if self.file.stem.lower() in TASKS else self.file.stem)

    @property
    def file(self) -> Path:
        return Path(self.settings.dataset)

    @cached_property
    def given(self) -> dict[str, str]:
        """The columns that the user has named, by role."""
        given = pairs("--columns", self.settings.columns, "label=y")
        return {choose("role in --columns", role, self.roles): name for role, name in given.items()}

    def table(self) -> Listing:
        in_header = [self.given.get(role, role) for role in ("path", "label")]
        return read_listing(self.file, [name for name in in_header if "{" not in name])

    def images(self, table: Listing) -> list[Any]:
        return table.paths or paths_from(table, (table.usual | self.given).get("path", "path"), self.folder)

    def examples(self) -> Iterator[Example]:
        table = self.table()
        images, columns = self.images(table), _columns(table, self.given, self.settings.discover_envs)
        own, labels = own_split_names(self.settings), table.text(columns["label"][0])
        splits: Any = repeat(None)
        if columns["split"]:
            splits = [own.get(cell.casefold(), cell) for cell in table.text(columns["split"][0])]
        sources = table.text(columns["source"][0]) if columns["source"] else repeat("")
        envs = {name: table.text(name) for name in columns["env"]}
        regions = {role: table.text(name) for role in ("mask", "box") for name in columns[role]}
        for row, (image, split, label, source) in enumerate(zip(images, splits, labels, sources, strict=False)):
            parts = {name: cells[row] for name, cells in envs.items()}
            env = " + ".join(parts.values()) if all(parts.values()) else ""
            if not env and spelt(split) not in OOD_SPLITS:  # an attribute is tested with all the others held fixed
                parts = {}
            if split != SKIP:
                attributes, region = parts if len(parts) > 1 else {}, {role: regions[role][row] for role in regions}
                yield Example(image, split, label, env, source, attributes, table.where(row), **region)


def _columns(table: Listing, given: dict[str, str], discover_envs: bool) -> dict[str, list[str]]:
    """The table's columns in each role: those that are given, or else those with the usual names."""
    named = {role: [] if name.lower() == "none" else [column_name(name)] for role, name in given.items()}
    if named.get("env") and named["env"][0] not in table.readers:
        named["env"] = [column_name(name) for name in given["env"].split("+")]
    columns: dict[str, list[str]] = {role: [role] if role in table.readers else [] for role in ("path", "split", "env")}
    columns |= {"label": ["label"]} | {role: [name] for role, name in table.usual.items()} | named
    if not columns["label"]:
        raise InputError("Images need labels. Name their column with --columns label=COLUMN.")
    table.text(columns["label"][0])  # refuses a missing one, before anything is said of the others
    free = [name for name in table.texts if not any(name in names for names in columns.values())]
    for role in "mask", "box":
        columns.setdefault(role, [role] if role in free else [])
    if not columns["env"] and "env" not in given and free and not discover_envs:
        advice = "Name its environments with --columns env=COLUMN, or find them with --discover-envs"
        warnings.warn(f"{table.path} has no column 'env', so no short-cut can be tested. {advice}.", stacklevel=2)
    if "source" not in given:
        columns["source"] = _source_columns(table, free)
    if not columns["split"] and "split" not in given:
        _refuse_unnamed_splits(table, free)
        warnings.warn(f"{table.path} has no splits, so spood deals its sources out at random.", stacklevel=2)
    return columns


def _source_columns(table: Listing, free: list[str]) -> list[str]:
    names = [name for name in free if name in SOURCE_COLUMNS and any(table.text(name))]
    groupings = [_grouping(table.text(name)) for name in names]
    if any(grouping != groupings[0] for grouping in groupings):
        raise InputError(
            f"{table.path} has the columns {listing(names)}, which group its images differently. Choose the one "
            f"whose groups are independent, such as patients and not their lesions: --columns source={names[0]}."
        )
    return names


def _grouping(cells: list[str]) -> list[int]:
    first: dict[str, int] = {}
    return [first.setdefault(cell, row) if cell else row for row, cell in enumerate(cells)]


def _refuse_unnamed_splits(table: Listing, free: list[str]) -> None:
    """Splitting anew a table that has splits would test a network on its training images."""
    for name in (name for name in free if free.count(name) == 1):
        words = set(map(spelt, set(table.text(name))))
        if "split" in name or name in ("fold", "partition", "subset", "is_train") or words & set(SPLITS):
            advice = f"Give --columns split={name}, or split=none to let spood split by source"
            raise InputError(f"{table.path} has no column 'split', but {name!r} looks like one. {advice}.")
