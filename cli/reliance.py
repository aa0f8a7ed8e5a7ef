"""Printing the answer to "does it rely on the environment?"."""

import textwrap
from typing import TYPE_CHECKING

from .output import print_table

if TYPE_CHECKING:
    from empirical.analysis.reliance import Reliance


def print_reliance(reliance: "Reliance") -> None:
    """Tables with a row per class and a column per environment, then the verdict."""
    from empirical.report.reliance_tables import NOTES, reliance_tables

    for table in reliance_tables(reliance):
        print_table(table.title, table.columns, table.rows)
    if reliance.predictions:
        print(textwrap.fill(NOTES[reliance.paired], 110), end="\n\n")
    print(textwrap.fill(reliance.verdict, 110))
