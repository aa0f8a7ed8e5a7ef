"""Reading tables as people save them. Cells stay text, and every row remembers its line for messages."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from .errors import InputError, listing

SEPARATORS = "\t;|,"  # the comma comes last, because the others' files use it inside numbers
HEAD = 100  # rows in which the header and the separator are looked for

Row = tuple[int, list[str]]  # a line number and its cells


@dataclass(frozen=True)
class Table:
    """`rows[i]` has one cell for each name in `header`, and ends on line `lines[i]` of the file."""

    path: Path
    header: list[str]  # as `column_name` spells them
    rows: list[list[str]]
    lines: list[int]

    def column(self, name: str) -> list[str]:
        """The cells under a header, whatever its letter case."""
        found = self.header.count(column_name(name))
        if found != 1:
            problem = f"{found} columns named" if found else "no column"
            raise InputError(f"{self.path} has {problem} {name!r}. Its columns are: {listing(self.header, 12)}.")
        index = self.header.index(column_name(name))
        return [row[index] for row in self.rows]


def column_name(cell: str) -> str:
    """A header without what does not matter.

    >>> column_name("# Energy  Score")
    'energy_score'
    """
    return re.sub(r"[\s_-]+", "_", cell.lstrip("#").strip().casefold())


def read_table(path: Path, columns: Sequence[str], option: str = "") -> Table:
    """Read the table whose header is the first row that names all of `columns`. Other columns are kept too.

    `option` is the one with which the user can name other columns.
    """
    advice = f" Say which column is which with {option}." if option else ""
    rows = split_rows(path, read_text(path), columns)
    wanted = {column_name(name) for name in columns}
    named = [wanted.intersection(map(column_name, cells)) for _, cells in rows[:HEAD]]
    start = named.index(max(named, key=len))
    line, header = rows[start]
    if missing := sorted(wanted - named[start]):
        raise InputError(
            f"{path} has no column {listing(map(repr, missing))}. It needs a header with {', '.join(columns)}, "
            f"but line {line} has: {listing((cell[:40] for cell in header), 12)}.{advice}"
        )
    return tabulate(path, header, rows[start + 1 :])


def cell_text(value: object) -> str:
    """A typed cell as a CSV file would have it. pandas stores whole numbers as floats once one is missing.

    >>> [cell_text(value) for value in (1.0, 0.5, math.nan, None, " a")]
    ['1', '0.5', '', '', 'a']
    """
    if isinstance(value, float):
        value = None if math.isnan(value) else int(value) if value.is_integer() else value
    return "" if value is None else str(value).strip()


def tabulate(path: Path, header: list[str], rows: list[Row]) -> Table:
    """Put rows under a header. Short rows get empty cells, and repeats of the header are dropped."""
    rows = [row for row in rows if row[1] != header]
    for line, cells in rows:
        if len(cells) > len(header):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells under {len(header)} column names. "
                "Name every column, and put quotes around a cell that holds the separator."
            )
        cells.extend([""] * (len(header) - len(cells)))
    return Table(path, [column_name(cell) for cell in header], [row[1] for row in rows], [row[0] for row in rows])


def split_rows(path: Path, text: str, columns: Sequence[str] = (), separators: str = SEPARATORS) -> list[Row]:
    """Every row of a file's text that is not empty, with cells stripped and trailing empty cells dropped.

    The separator is that of a `sep=` line, or else the one that reveals `columns`, or else splits the most rows.
    """
    if declared := re.match(r'\s*"?sep=(.)"?[ \t,;]*$', text, re.IGNORECASE | re.MULTILINE):
        separator, text = declared[1], "\n" * declared[0].count("\n") + text[declared.end() :]
    else:
        wanted, head = {column_name(name) for name in columns}, text[: 2**20]
        separator = max(separators, key=lambda candidate: _fit(path, head, candidate, wanted))
    if rows := list(_split(path, text, separator)):
        return rows
    raise InputError(f"{path} is empty.")


def read_text(path: Path) -> str:
    """A user's UTF-8 file, with or without a byte-order mark, with any line ending."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: CSV UTF-8).") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _fit(path: Path, text: str, separator: str, wanted: set[str]) -> tuple[int, int, bool]:
    named = split = 0
    with suppress(InputError):  # quotes look broken under the wrong separator
        for _, cells in islice(_split(path, text, separator), HEAD):
            named = max(named, len(wanted.intersection(map(column_name, cells))))
            split += len(cells) > 1
    return named, split, separator in text


def _split(path: Path, text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 0
    try:
        for raw in reader:
            line, cells = reader.line_num, [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {line + 1}: {error}. Check the quotes on that line.") from None
