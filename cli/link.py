"""`spood link`: trained networks beside the theory."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from .output import Json, print_json, print_table
from .report import Runs, importing_quickly

app = typer.Typer()


@app.command(epilog="Example: spood link runs")
def link(
    runs: Runs,
    out: Annotated[Path | None, typer.Option(help="Folder to write to.  [default: RUNS/link]", file_okay=False)] = None,
    as_json: Json = False,
) -> None:
    """Forecast each network's spurious FPR95 from its ID test images, and set it beside the theory's curves."""
    from empirical.store.run import open_runs

    opened = open_runs(*runs)
    with importing_quickly():
        from empirical.report.content import ReportTable
        from empirical.report.link import link_items, write_links

    studies, figures = write_links(opened, out or runs[0] / "link")
    outcomes = [linked for study in studies for linked in study.outcomes]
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
        for item in sorted(link_items(study, paths=True), key=lambda item: not isinstance(item, ReportTable)):
            if isinstance(item, ReportTable):
                print_table(item.title, item.columns, item.rows)
            if isinstance(item, ReportTable | str):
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
