"""How every command prints, and the options that they share."""

import json
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Out = Annotated[Path, typer.Option(help="Folder to write to.", file_okay=False)]
TrustCode = Annotated[bool, typer.Option("--trust-code", help="Import the Python files that someone else's run names.")]
DEFAULT_OUT = Path("runs")


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, indent=2, allow_nan=False, default=str))


def print_words(*sentences: str, file: TextIO | None = None) -> None:
    """Print a paragraph. No name or path is broken across lines."""
    print(
        textwrap.fill(" ".join(sentences), 110, break_long_words=False, break_on_hyphens=False), end="\n\n", file=file
    )


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]], labels: int = 1) -> None:
    """Print a table whose first `labels` columns are names and the rest numbers. No cell is cut or read as markup."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, column in enumerate(columns):
        table.add_column(Text(column), justify="left" if index < labels else "right")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    console = Console(width=10_000)
    console.print(Text(title, style="bold"))
    console.print(table)
    console.print()


def percent(fraction: float | None, digits: int = 1) -> str:
    return "-" if fraction is None else f"{100 * fraction:.{digits}f}"
