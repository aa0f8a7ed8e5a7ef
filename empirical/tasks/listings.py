"""What a table or a folder says of its images, as columns of text."""

import json
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from empirical.data.arrow_files import PARQUET, ArrowFile
from empirical.data.reading import SUFFIXES
from theory.support.delimited import cell_text, column_name, read_table, read_text
from theory.support.errors import InputError, listing


@dataclass(frozen=True)
class Listing:
    """A column is read only when it is asked for."""

    path: Path
    readers: dict[str, Callable[[], list[Any]]]  # by the name that `column_name` gives
    texts: list[str]  # the columns that hold neither images nor vectors
    usual: dict[str, str] = field(default_factory=dict)  # by role, the column that the format itself points to
    where: Callable[[int], str] = lambda row: f"row {row + 1}"
    paths: list[str] | None = None  # of the images, if they are in no column

    @classmethod
    def of(cls, path: Path, columns: dict[str, list[Any]], **details: Any) -> "Listing":
        return cls(path, {name: cells.copy for name, cells in columns.items()}, list(columns), **details)

    def column(self, name: str) -> list[Any]:
        if name not in self.readers:
            advice = "Say which column is which with --columns"
            raise InputError(f"{self.path} has no column {name!r}, only {listing(self.readers, 12)}. {advice}.")
        return self.readers[name]()

    def text(self, name: str) -> list[str]:
        if name in self.readers and name not in self.texts:
            raise InputError(f"The column {name!r} of {self.path} holds neither text nor numbers. Name another.")
        return self.column(name)


def read_listing(file: Path, in_header: Iterable[str]) -> Listing:
    """A CSV, JSON Lines or Parquet file. A CSV file's header is the first row that names all of `in_header`."""
    if file.suffix.lower() in PARQUET:
        return from_arrow(file, [ArrowFile(file)])
    if file.suffix.lower() == ".jsonl":
        return _from_json_lines(file)
    table = read_table(file, list(in_header), "--columns")
    readers: dict[str, Any] = {name: partial(table.column, name) for name in table.header}
    return Listing(file, readers, table.header, where=lambda row: f"line {table.lines[row]}")


def from_arrow(path: Path, files: list[ArrowFile]) -> Listing:
    """The rows of several files in turn. `path` is the only one, or their folder."""
    first = files[0]

    def read(name: str) -> list[Any]:
        cells: list[Any] = []
        for file in files:
            kind = file.kinds.get(name)
            if kind not in ("text", "image"):
                raise InputError(f"{file.path} has no column {name!r} of text, numbers or images. Name another.")
            cells += file.texts(name) if kind == "text" else file.images(name)
        return cells

    images, labelled = first.columns("image"), [name for name in first.class_names if name in first.kinds]
    usual = {"path": "image"} if "image" in images else {"path": images[0]} if len(images) == 1 else {}
    if "label" not in first.kinds and (len(labelled) == 1 or "labels" in labelled):
        usual["label"] = "labels" if "labels" in labelled else labelled[0]
    return Listing(path, {name: partial(read, name) for name in first.kinds}, first.columns("text"), usual)


def _from_json_lines(file: Path) -> Listing:
    rows = {}
    for number, line in enumerate(read_text(file).split("\n"), 1):
        try:
            if line.strip():
                rows[number] = {column_name(name): value for name, value in json.loads(line).items()}
        except (ValueError, AttributeError, RecursionError):
            raise InputError(f"{file}, line {number} is not a JSON object. Give one on each line.") from None
    if not rows:
        raise InputError(f"{file} is empty.")
    names, lines = dict.fromkeys(name for row in rows.values() for name in row), list(rows)
    columns = {name: [cell_text(row.get(name)) for row in rows.values()] for name in names}
    return Listing.of(file, columns, where=lambda row: f"line {lines[row]}")


def paths_from(table: Listing, column: str, folder: Path) -> list[Any]:
    """`column` may be a pattern such as `images/{id}.jpg`. Bare names are looked for up to two folders down."""
    parts = re.split(r"\{([^{}]+)\}", column)
    if len(parts) > 1:
        columns = [table.text(column_name(name)) for name in parts[1::2]]
        pattern = "{}".join(part.replace("{", "{{").replace("}", "}}") for part in parts[::2])
        return [pattern.format(*cells) if all(cells) else "" for cells in zip(*columns, strict=True)]
    cells = table.column(column_name(column))
    bare = all(isinstance(cell, str) and "/" not in cell and "\\" not in cell for cell in cells)
    if not bare or any(os.path.isfile(folder / cell) for cell in cells):  # noqa: PTH113 (it takes any name)
        return cells
    found: dict[str, list[Path]] = {}
    for file in (file for pattern in ("[!.]*", "[!.]*/[!.]*", "[!.]*/[!.]*/[!.]*") for file in folder.glob(pattern)):
        if file.suffix.lower() in SUFFIXES:
            for name in file.name, file.stem:
                found.setdefault(name, []).append(file.relative_to(folder))
    if twice := next((cell for cell in cells if len(found.get(cell, ())) > 1), None):
        files = sorted(found[twice])
        pattern = str(files[0]).replace(twice, f"{{{column}}}")
        advice = f"Say which with a pattern, as in --columns path={pattern}"
        raise InputError(f"In {table.path}, {twice!r} could be any of {listing(map(str, files))}. {advice}.")
    return [str(found[cell][0]) if cell in found else cell for cell in cells]
