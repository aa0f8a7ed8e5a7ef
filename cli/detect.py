"""`spood empirical detect`: screening new images with a finished run."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import empirical
from empirical.settings import DECLARED, Settings

from .output import Json, TrustCode, print_json, print_table

if TYPE_CHECKING:
    from empirical.runs.detection import Verdicts

app = typer.Typer()

Moved = Annotated[str | None, typer.Option(help="The run's own code, if it now lies elsewhere.")]


@app.command(epilog="Example: spood empirical detect runs/RUN new_images/ --detectors energy")
def detect(
    run: Annotated[Path, typer.Argument(help="One run folder.")],
    images: Annotated[list[Path], typer.Argument(help="Image files, or folders of them.")],
    detectors: Annotated[str, typer.Option(help="A comma list. Default: all that the run has.")] = "",
    device: Annotated[str, typer.Option(help=DECLARED["device"].help)] = Settings.device,
    arch: Annotated[str | None, typer.Option("--model", "--arch", help="The run's model, if it has moved.")] = None,
    transform: Moved = None,
    trust_code: TrustCode = False,
    json: Json = False,
) -> None:
    """Accept or reject new images, at the threshold that keeps 95% of the run's validation images."""
    from empirical.store.run import open_run

    names = [name.strip() for name in detectors.split(",") if name.strip()]
    moved = {name: text for name, text in {"arch": arch, "transform": transform}.items() if text}
    found = empirical.detect(open_run(run), images, names, device, trust_code=trust_code, **moved)
    if json:
        unjudged = [{"path": path, "reason": reason} for path, reason in found.unjudged.items()]
        print_json({"detections": [asdict(row) for row in found], "unjudged": unjudged})
    else:
        _print_verdicts(found)
    if not found:
        raise typer.Exit(1)


def _print_verdicts(found: "Verdicts") -> None:
    rows = []
    for row in found:
        verdict = "accept" if row.accepted else "reject"
        rows.append([row.path, row.prediction, row.detector, verdict, f"{row.score:.6g}", f"{row.threshold:.6g}"])
    columns = ["image", "prediction", "detector", "verdict", "score", "threshold"]
    if rows:
        print_table("A score at or above the threshold is accepted as in-distribution", columns, rows, labels=4)
    if found.unjudged:
        print_table("No verdict", ["file", "reason"], list(map(list, found.unjudged.items())), labels=2)
