"""What a report is made of, before it takes the form of a page or a file."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    columns: list[str]
    rows: list[list[str]]
