"""`spood report`: what can be learnt from stored runs."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from .detect import Keep, Overall
from .output import Json, TrustCode, print_json

app = typer.Typer()

Runs = Annotated[list[Path], typer.Argument(help="Run folders, or folders that hold some.")]


@contextmanager
def importing_quickly() -> Iterator[None]:
    """Modules live as long as the process, so the garbage collector is kept from searching them, now and later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@app.command(epilog="Example: spood report runs --baseline energy")
def report(
    runs: Runs,
    out: Annotated[
        Path | None, typer.Option(help="Folder to write to.  [default: RUNS/report]", file_okay=False)
    ] = None,
    baseline: Annotated[str | None, typer.Option(help="Give each detector's difference from this one.")] = None,
    pictures: Annotated[
        bool, typer.Option("--pictures", help="Show images of private or restricted data too.")
    ] = False,
    keep: Keep = 0.95,
    overall: Overall = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Write one HTML page on stored runs, with its tables and figures beside it."""
    from empirical.store.run import open_runs

    opened = open_runs(*runs)
    if trust_code:
        from empirical.runs.stored_code import settings_here

        for run in opened:
            settings_here(run, ["transform", "dataset"], trust_code=True)
    with importing_quickly():
        from empirical.report.page import write_report

    out = out or runs[0] / "report"
    page = write_report(opened, out, baseline=baseline, private_pictures=pictures, keep=keep, overall=overall)
    if as_json:
        print_json({"page": page, "runs": len(opened)})
    else:
        print(page)
