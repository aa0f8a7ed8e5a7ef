"""`spood report` and `spood link`: what can be learnt from stored runs."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from .output import Json, print_json, print_table

app = typer.Typer()

Runs = Annotated[list[Path], typer.Argument(help="Run folders, or folders that hold some.")]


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
    as_json: Json = False,
) -> None:
    """Write one HTML page on stored runs, with its tables and figures beside it."""
    from empirical.store.run import open_runs

    opened = open_runs(*runs)
    from empirical.report.page import write_report

    page = write_report(opened, out or runs[0] / "report", baseline=baseline, private_pictures=pictures)
    if as_json:
        print_json({"page": page, "runs": len(opened)})
    else:
        print(page)


@app.command(epilog="Example: spood link runs")
def link(
    runs: Runs,
    out: Annotated[Path | None, typer.Option(help="Folder to write to.  [default: RUNS/link]", file_okay=False)] = None,
    as_json: Json = False,
) -> None:
    """Place trained networks on the theory's curves, and test Theorem 1's mechanism."""
    from empirical.store.run import open_runs

    opened = open_runs(*runs)
    from empirical.report.content import Table
    from empirical.report.link import link_section, write_links

    studies, figures = write_links(opened, out or runs[0] / "link")
    outcomes = [linked for study in studies for _, linked in study.outcomes]
    if as_json:
        print_json(
            {
                "runs": [each.to_json() for each in outcomes if each.link],
                "not_linked": [each.to_json() for each in outcomes if not each.link],
                "studies": [study.to_json() for study in studies],
                "figures": figures,
            }
        )
        return
    for study in studies:
        print(study.study.title, end="\n\n")
        for item in sorted(link_section(study, paths=True).items, key=lambda item: not isinstance(item, Table)):
            if isinstance(item, Table):
                print_table(item.title, item.columns, item.rows)
            if isinstance(item, Table | str):
                print(
                    textwrap.fill(
                        item if isinstance(item, str) else item.note,
                        110,
                        break_long_words=False,
                        break_on_hyphens=False,
                    ),
                    end="\n\n",
                )
    for figure in figures:
        print(figure)
