"""`spood report`: what can be learnt from stored runs."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from theory.metrics import TPR

from .detect import Keep, Overall
from .output import Json, TrustCode, print_json, print_words

if TYPE_CHECKING:
    from empirical.store.run import Run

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
    keep: Keep = TPR,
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
        _print_answers(opened, keep, overall)
        print(page)


def _print_answers(runs: "Sequence[Run]", keep: float, overall: bool) -> None:
    """Those at the top of the page. They go to standard error, so that `open $(spood report runs)` gets a path."""
    from empirical.analysis.reliance import reliance
    from empirical.analysis.studies import compare
    from empirical.report.answers import answers

    studies = compare(runs)
    study = max(studies, key=lambda study: len(study.runs))
    found = answers(study, reliance(study.focus.runs[0]), keep, overall)
    for question, answer in found.items():
        print(f"{question} {answer.headline}.", file=sys.stderr)
    which = f", the first of {len(studies)} studies on the page" if len(studies) > 1 else ""
    caveats = dict.fromkeys(caveat for answer in found.values() for caveat in answer.caveats)
    print(file=sys.stderr)
    print_words(f"That is for {study.title}{which}.", *caveats, file=sys.stderr)
