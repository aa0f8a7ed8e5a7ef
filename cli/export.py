"""`spood empirical export`: a guard that can be shipped."""

import typer

app = typer.Typer()
