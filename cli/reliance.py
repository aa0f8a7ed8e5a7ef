"""Printing the answer to "does it rely on the environment?"."""

import textwrap

from empirical.analysis.reliance import Reliance
from empirical.report.reliance_tables import NOTES, reliance_tables

from .output import print_table

MOST_ROWS = 200


def print_reliance(reliance: Reliance) -> None:
    """Tables with a row per class and a column per environment, then the verdict."""
    for table in reliance_tables(reliance):
        print_table(table.title, table.columns, table.rows[:MOST_ROWS], table.labels)
        if len(table.rows) > MOST_ROWS:
            print(f"`spood report` has all {len(table.rows):,} rows.", end="\n\n")
    if reliance.predictions:
        print(textwrap.fill(NOTES[reliance.paired], 110), end="\n\n")
    print(textwrap.fill(reliance.verdict, 110))
