"""`spood empirical detect`: screening new images with a finished run."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import empirical
from empirical.settings import DECLARED, Settings
from theory.metrics import TPR

from .output import Json, TrustCode, print_json, print_table

if TYPE_CHECKING:
    from empirical.runs.detection import Verdicts

app = typer.Typer()

Moved = Annotated[str | None, typer.Option(help="The run's own code, if it now lies elsewhere.")]
MovedModel = Annotated[str | None, typer.Option("--model", "--arch", help="The run's model, if it has moved.")]
Keep = Annotated[float, typer.Option(help="The share of ID images to keep, of each class in each environment.")]
Overall = Annotated[
    bool,
    typer.Option("--overall", help="Keep that share only of all images together, which may turn rare groups away."),
]


@app.command(epilog="Example: spood empirical detect runs/RUN new_images/ --detectors energy")
def detect(
    run: Annotated[Path, typer.Argument(help="One run folder.")],
    images: Annotated[list[Path], typer.Argument(help="Image files, or folders of them.")],
    detectors: Annotated[str, typer.Option(help="A comma list. Default: all that the run has.")] = "",
    keep: Keep = TPR,
    overall: Overall = False,
    device: Annotated[str, typer.Option(help=DECLARED["device"].help)] = Settings.device,
    arch: MovedModel = None,
    transform: Moved = None,
    trust_code: TrustCode = False,
    json: Json = False,
) -> None:
    """Accept or reject new images, at a threshold that keeps 95% of each class in each environment."""
    from empirical.store.run import open_run

    names = [name.strip() for name in detectors.split(",") if name.strip()]
    moved = {name: text for name, text in {"arch": arch, "transform": transform}.items() if text}
    opened = open_run(run)
    found = empirical.detect(opened, images, names, device, keep=keep, overall=overall, trust_code=trust_code, **moved)
    if json:
        print_json(_as_json(found))
    else:
        _print_promise(found)
        _print_verdicts(found)
    if not found:
        raise typer.Exit(1)


def _as_json(found: "Verdicts") -> dict[str, Any]:
    from theory.conformal import json_score

    return {
        "calibrations": {
            name: {key: value for key, value in each.to_json().items() if key not in ("scores", "levels")}
            for name, each in found.calibrations.items()
        },
        "detections": [
            asdict(row) | {"score": json_score(row.score), "threshold": json_score(row.threshold)} for row in found
        ],
        "unjudged": [{"path": path, "reason": reason} for path, reason in found.unjudged.items()],
    }


def _print_promise(found: "Verdicts") -> None:
    """It is the same for every detector, but for a caveat."""
    calibrations = list(found.calibrations.values())
    caveats = [each.caveat for each in calibrations if each.caveat]
    print(replace(calibrations[0], caveat="").promise, *caveats, sep="\n", end="\n\n")


def _print_verdicts(found: "Verdicts") -> None:
    rows = []
    for row in found:
        verdict = "accept" if row.accepted else "reject"
        numbers = f"{row.score:.6g}", f"{row.threshold:.6g}", f"{row.p_value:.3g}"
        rows.append([row.path, row.prediction, row.detector, verdict, *numbers])
    columns = ["image", "prediction", "detector", "verdict", "score", "threshold", "p-value"]
    if rows:
        print_table("A score at or above the threshold is accepted as in-distribution", columns, rows, labels=4)
    if found.unjudged:
        print_table("No verdict", ["file", "reason"], list(map(list, found.unjudged.items())), labels=2)
