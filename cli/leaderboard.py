"""`spood empirical leaderboard`: detectors compared over tasks, backbones and seeds."""

from pathlib import Path
from typing import Annotated, Any

import typer

import empirical
from empirical.names import LEADERBOARD_BACKBONES, LEADERBOARD_DETECTORS, LEADERBOARD_SETTINGS, ROWS

from .options import settings_options
from .output import Json, Out, print_json, print_table

app = typer.Typer()

SWEPT = ["dataset", "arch", "seed"]
HELPS = {
    "dataset": f"Tasks, or data of your own. Default: {', '.join(ROWS)}.",
    "arch": f"Any pretrained models, which stay frozen. Default: {', '.join(LEADERBOARD_BACKBONES)}.",
    "seed": "Each seeds the validation split and the head. Default: 0,1,2.",
    "detectors": f"Names or file.py:Class. Default, and what default stands for: {', '.join(LEADERBOARD_DETECTORS)}.",
    "nonspurious_ood": "A name or a folder, for all tasks but colormnist; or none. Default: textures, if it is there.",
    "spurious_ood": "A folder of spurious OOD images, for data of your own.",
}
Backgrounds = Annotated[
    Path | None, typer.Option(help="A folder that holds land/ and water/, for Waterbirds in place of Places365.")
]


@app.command(epilog="Example: spood empirical leaderboard --dataset colormnist --detectors default,mine.py:Mine")
@settings_options([*SWEPT, "detectors", *LEADERBOARD_SETTINGS], swept=SWEPT, helps=HELPS)
def leaderboard(
    given: dict[str, Any], backgrounds: Backgrounds = None, out: Out = Path("leaderboard"), json: Json = False
) -> None:
    """Rank detectors over tasks, backbones and seeds. Each image is embedded once."""
    board = empirical.leaderboard(**given, backgrounds=backgrounds, out=out)
    if json:
        print_json(board.to_json())
        return
    print(board.answer, end="\n\n")
    for table in board.tables():
        print_table(table.title, table.columns, table.rows, table.labels)
    print(*board.caveats, f"Page: {board.page}", sep="\n")
