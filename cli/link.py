"""`spood link`: trained networks beside the theory."""

from pathlib import Path
from typing import Annotated

import typer

from .output import Json, print_json, print_table, print_words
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
        answer, *items = link_items(study, paths=True)
        print_words(str(answer), f"That is for {study.study.title}.")
        for table in (item for item in items if isinstance(item, ReportTable)):
            print_table(table.title, table.columns, table.rows)
            print_words(table.note)
        for words in (item for item in items if isinstance(item, str)):
            print_words(words)
    for figure in figures:
        print(figure)
