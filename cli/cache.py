"""`spood cache`: what spood keeps on disk to save time."""

from dataclasses import asdict
from typing import Annotated

import typer

from .output import Json, print_json, print_table

app = typer.Typer()


@app.command(epilog="Example: spood cache --prune 30")
def cache(
    prune: Annotated[
        float | None, typer.Option(min=0, metavar="DAYS", help="Remove what has not been used for so long; 0 for all.")
    ] = None,
    json: Json = False,
) -> None:
    """List the decoded images and features in the cache. Whatever is removed is made again when it is needed."""
    from empirical.data import cache, cache_usage

    removed = [] if prune is None else cache_usage.prune(prune)
    entries = cache_usage.cache_entries()
    if json:
        print_json(
            {"folder": cache.folder(), "entries": list(map(asdict, entries)), "removed": list(map(asdict, removed))}
        )
        return
    rows = []
    for kind in dict.fromkeys(entry.kind for entry in entries):
        same = [entry for entry in entries if entry.kind == kind]
        idle = [entry.idle_days for entry in same]
        rows.append(
            [kind, len(same), f"{sum(entry.bytes for entry in same) / 1e6:,.1f}", f"{min(idle):.0f} to {max(idle):.0f}"]
        )
    print_table(f"The cache in {cache.folder()}", ["kind", "entries", "MB", "days since last use"], rows)
    if prune is not None:
        print(f"Removed {len(removed)} entries, {sum(entry.bytes for entry in removed) / 1e6:,.1f} MB.")
