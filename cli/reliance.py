"""Printing the answer to "does it rely on the environment?"."""

from empirical.analysis.reliance import Reliance
from empirical.report.reliance_tables import NOTES, reliance_tables

from .output import print_table, print_words

MOST_ROWS = 200


def print_reliance(reliance: Reliance, *other_answers: str) -> None:
    """The verdict, then tables with a row per class and a column per environment."""
    print_words(reliance.verdict, *other_answers)
    for table in reliance_tables(reliance):
        print_table(table.title, table.columns, table.rows[:MOST_ROWS], table.labels)
        if len(table.rows) > MOST_ROWS:
            print(f"`spood report` has all {len(table.rows):,} rows.", end="\n\n")
    if reliance.predictions:
        print_words(NOTES[reliance.paired])
