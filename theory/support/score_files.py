"""Reading a user's scores from a .npy file or a column of text. What could mean two things is refused."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .delimited import HEAD, SEPARATORS, Row, Table, column_name, read_text, split_rows, tabulate
from .errors import InputError, listing

MOST_TEXT_BYTES = 2**28

# Wider than a number, so that a damaged or missing one is reported instead of being taken for a title.
_VALUE = re.compile(r"[^\w]*\d[\d\W_e]*|[-+]?(inf|infinity|nan)|#?n/?a|<na>|none|null|#[\w/]+[!?]|-", re.IGNORECASE)
_DAMAGED = re.compile(r"^[^\d=]{0,10}(?<![\w@])\d+[.,]\d+\D{0,10}$")  # a decimal number with a word beside it
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")
_CUT_AT_COMMA = re.compile(r"[-+]?\d+(,\d+(e[-+]?\d+)?)?", re.IGNORECASE)
_FILE_NAME = re.compile(r".*\w\)?\.[a-z]\w*", re.IGNORECASE)
_NUMBER_INSIDE = re.compile(r"\d[.,]\d|(?<![\w-])-?(\d|(nan|inf)\b)")  # as in tensor(2.5), [3] or 0.5 nats
_SCORE_NAMES = {"score", "scores"}
_INDEX_NAMES = {"index", "idx", "id", "row", "i", "n", "no"}
_SUMMARIES = {"total", "sum", "mean", "average", "median"}


@dataclass(frozen=True, eq=False)
class Column:
    values: NDArray[np.float64]
    name: str = ""  # empty for a bare list of numbers


def read_column(path: Path, column: str | None = None, decimal_comma: bool = False) -> Column:
    """The numbers in `column`, a header or a position from 1. It may be left out if only one column can be meant."""
    if path.suffix.lower() in (".npz", ".pt", ".pth", ".pkl", ".xlsx", ".xls", ".parquet"):
        raise InputError(f"{path} is not a .npy or text file. Save the scores with numpy.save, or as CSV.")
    if path.suffix.lower() == ".npy":
        return _from_array(path, column)
    if path.is_file() and path.stat().st_size > MOST_TEXT_BYTES:
        raise InputError(f"{path} is over {MOST_TEXT_BYTES >> 20} MiB of text. Save the scores with numpy.save.")
    text = read_text(path)
    if column is None and not decimal_comma and not re.match(r"\s*0\s", text):
        with suppress(ValueError):  # one number a line needs no table
            values = np.array(text.strip().split("\n"), np.float64)
            if not np.isnan(values).any():
                return Column(values)
    return _from_text(path, text, column, decimal_comma)


def read_weights(scores: Path, where: str | None, decimal_comma: bool = False) -> NDArray[np.float64] | None:
    """The weights in a file of their own if `where` is one, or else in that column of the scores' file."""
    if where is None:
        return None
    if Path(where).is_file():
        return read_column(Path(where), None, decimal_comma).values
    found = read_column(scores, where, decimal_comma)
    if not found.name:
        raise InputError(f"{where!r} is neither a file of weights nor a column beside the scores in {scores}.")
    return found.values


def _from_array(path: Path, column: str | None) -> Column:
    try:
        array = np.lib.format.open_memmap(path, "r")  # never unpickles
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, OverflowError):
        raise InputError(f"{path} is not a whole .npy file of numbers. Save a float array with numpy.save.") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{path} holds {array.dtype}, not real numbers. Save a float array with numpy.save.")
    if array.ndim == 2 and array.shape[1] > 1 and column is not None:
        names = [str(position + 1) for position in range(array.shape[1])]
        if column in names:
            return Column(np.array(array[:, names.index(column)], np.float64), column)
    elif sum(length > 1 for length in array.shape) <= 1:
        return Column(np.array(array, np.float64).ravel())
    raise InputError(f"{path} has shape {array.shape}. Save one score for each input, or give --column 1, 2, ...")


def _from_text(path: Path, text: str, column: str | None, decimal_comma: bool) -> Column:
    separators = SEPARATORS.replace(",", "") if decimal_comma else SEPARATORS
    rows = split_rows(path, text, [column] if column else [], separators)
    if len(last := rows[-1][1]) == 1 and len(words := last[0].split()) > 1 and any(map(_VALUE.fullmatch, words)):
        rows = [(line, " ".join(cells).lstrip("# ").split()) for line, cells in rows]  # separated by spaces
    start = _first_data_row(path, rows, column)
    (header_line, header), body = rows[start - 1] if start else (0, []), rows[start:]
    if '""' in text and '""' in (below := text.split("\n")[header_line:]):  # how pandas writes NaN in a lone column
        line = header_line + below.index('""') + 1
        raise InputError(f"{path}, line {line}: a score is missing. Remove that row.")
    if _may_be_decimal_commas(header, body, column):
        line, cells = next(row for row in body if len(row[1]) == 2)
        if ",".join(cells) in text:  # and not another separator
            raise InputError(
                f"{path}, line {line}: {','.join(cells)} may be one number or two. "
                "Give --decimal-comma for one, or --column 2 for the second of two."
            )
    width = max(len(cells) for _, cells in body)
    named = column is not None and column_name(column) in map(column_name, header)
    if len(header) < width and not named:
        header = [f"column {at + 1}" for at in range(width)]  # what stood above was a title
    table = tabulate(path, header, body)
    if _SUMMARIES.intersection(cell.casefold().rstrip(":") for cell in table.rows[-1]):
        raise InputError(f"{path}, line {table.lines[-1]} looks like a summary of the rows above. Remove it.")
    if column is not None and named:
        cells, name = table.column(column), column
    else:
        index = _position(table, column)
        cells, name = [row[index] for row in table.rows], header[index]
    return Column(_numbers(table, cells, decimal_comma), name)


def _first_data_row(path: Path, rows: list[Row], column: str | None) -> int:
    """It follows the row that names `column`, or else the last row before any number that can be a header."""
    start = next((at for at, (_, cells) in enumerate(rows[:HEAD]) if any(map(_VALUE.fullmatch, cells))), None)
    if start is None:
        raise InputError(f"{path} has no numbers. Line {rows[-1][0]} holds: {listing(c[:40] for c in rows[-1][1])}.")
    width = len(rows[start][1])
    for at in reversed(range(start)):
        cells = rows[at][1]
        cut_short = len(cells) < width and any(len(above) >= width for _, above in rows[:at])
        if cells[0].startswith("#") or not (cut_short or any(map(_DAMAGED.search, cells))):
            break
        start = at
    if column is not None and not _VALUE.fullmatch(column):
        naming = (at for at, row in enumerate(rows[:HEAD]) if column_name(column) in map(column_name, row[1]))
        start = max((at + 1 for at in naming), default=start)
    elif start == 0 and _numbered_by_pandas(rows):
        if rows[0][1] == ["0"] and column is None:
            raise InputError(
                f"{path}, line {rows[0][0]}: 0 may be a score or the header that pandas writes. "
                "Give --column 0 if it is the header, or --column 1 if it is a score."
            )
        start = int(rows[0][1] != ["0"] or column == "0")
    if start == len(rows):
        raise InputError(f"{path} has a header but no scores.")
    return start


def _numbered_by_pandas(rows: list[Row]) -> bool:
    """pandas heads unnamed columns 0, 1, ..., and writes no float without a point."""
    first = rows[0][1]
    names = first if first[0] else first[1:]
    return (
        names == [str(position) for position in range(len(names))]
        and len(rows) > 1
        and not (first[0] and any(cells[-1].lstrip("-").isdecimal() for _, cells in rows[1:HEAD]))
    )


def _may_be_decimal_commas(header: list[str], body: list[Row], column: str | None) -> bool:
    head = [cells for _, cells in body[:HEAD]]
    return (
        len(header) < 2
        and column != "2"
        and max(map(len, head)) == 2
        and all(_CUT_AT_COMMA.fullmatch(",".join(cells)) for cells in head)
    )


def _position(table: Table, column: str | None) -> int:
    positions, names = range(len(table.header)), listing(table.header, 12)
    if column is not None:
        if column not in [str(position + 1) for position in positions]:
            raise InputError(f"{table.path} has no column {column!r}. Give one of {names}, or a position from 1.")
        return int(column) - 1
    others = [at for at in positions if not _is_index(table, at)]
    candidates = [at for at in others if _may_hold_scores(table, at)]
    way_out = f"Give --column with one of {names}, or a position from 1."
    if len(candidates) != 1:
        raise InputError(f"{table.path} has {len(candidates)} columns that could be the scores. {way_out}")
    (only,) = candidates
    whole = all(row[only].lstrip("+-").isdecimal() for row in table.rows)
    if whole and len(others) > 1 and table.header[only] not in _SCORE_NAMES:
        raise InputError(f"{table.path} has only whole numbers, which may be labels and not scores. {way_out}")
    return only


def _may_hold_scores(table: Table, position: int) -> bool:
    """Only plain text and file names cannot. Scores that are missing or wrapped in text are still the scores."""
    cells = [row[position] for row in table.rows[:HEAD]]
    if table.header[position] in _SCORE_NAMES or (table.header[position] and not any(cells)):
        return True
    return any(
        _VALUE.fullmatch(cell) or (_NUMBER_INSIDE.search(cell) and not _FILE_NAME.fullmatch(cell)) for cell in cells
    )


def _is_index(table: Table, position: int) -> bool:
    name, cells = table.header[position], [row[position] for row in table.rows[:HEAD]]
    if position == 0 and name in ("", "unnamed:_0"):
        return all(cell.isdecimal() for cell in cells)
    counts = ([str(first + step) for step in range(len(cells))] for first in (0, 1))
    return len(table.header) > 1 and name in _INDEX_NAMES and cells in counts


def _numbers(table: Table, cells: list[str], decimal_comma: bool) -> NDArray[np.float64]:
    commas, points = [at for at, cell in enumerate(cells) if "," in cell], any("." in cell for cell in cells)
    if commas and (points or (not decimal_comma and all(_GROUPED.fullmatch(cells[at]) for at in commas))):
        way_out = "Use one decimal mark throughout" if points else "Give --decimal-comma if it is the decimal mark"
        raise InputError(
            f"{table.path}, line {table.lines[commas[0]]}: the comma in {cells[commas[0]][:40]!r} is unclear. "
            f"{way_out}, and no thousands separator."
        )
    if decimal_comma and points:
        raise InputError(f"{table.path} has points in its numbers. Leave out --decimal-comma, or remove them.")
    values = np.fromiter(map(_number, cells), np.float64, len(cells))
    if (bad := np.flatnonzero(np.isnan(values))).size:
        raise InputError(
            f"{table.path}: {bad.size} of {values.size} values are NaN, missing or not numbers, first "
            f"{cells[bad[0]][:40]!r} on line {table.lines[bad[0]]}. Fix or remove those rows."
        )
    return values


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return np.nan
