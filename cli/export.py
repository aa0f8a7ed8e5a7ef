"""`spood empirical export`: a guard that can be shipped."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import empirical
from theory.metrics import TPR

from .detect import Keep, MovedModel, Overall
from .output import Json, Out, TrustCode, print_json

app = typer.Typer()

Moved = Annotated[str | None, typer.Option(help="Where the run's data now lies, if it has moved.")]


@app.command(epilog="Example: spood empirical export runs/RUN --detector presence --out guard")
def export(
    run: Annotated[Path, typer.Argument(help="One run folder.")],
    detector: Annotated[str, typer.Option(help="One of the run's detectors.")],
    out: Out,
    keep: Keep = TPR,
    overall: Overall = False,
    arch: MovedModel = None,
    dataset: Moved = None,
    data_dir: Moved = None,
    trust_code: TrustCode = False,
    json: Json = False,
) -> None:
    """Write the network, a detector and its threshold as a guard, for ONNX Runtime and for torch."""
    moved = {name: text for name, text in {"arch": arch, "dataset": dataset, "data_dir": data_dir}.items() if text}
    facts = empirical.export(run, detector, out, keep, overall=overall, trust_code=trust_code, **moved).facts
    if json:
        print_json({"path": out} | asdict(facts))
        return
    checked = facts.checked
    print(f"Wrote a guard with {facts.detector} to {out}. It accepts a score of {float(facts.threshold):.6g} or more.")
    print(facts.promise, facts.contents, sep="\n")
    for file in facts.sha256:
        print(
            f"{file} agrees with spood on {checked['images']:,} {checked['on']} images: scores differ by at most "
            f"{checked[file]['largest_difference']:.1g}, and {checked[file]['other_verdicts']} verdicts differ."
        )
