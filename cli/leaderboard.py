"""`spood empirical leaderboard`: detectors compared over tasks, backbones and seeds."""

import typer

app = typer.Typer()
