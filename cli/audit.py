"""`spood audit`: from a folder of images to the short-cut and its cost."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import empirical

from .empirical import AUDITED
from .options import settings_options
from .output import Json, Out, print_json, print_words

if TYPE_CHECKING:
    from empirical.auditing.steps import Audit

app = typer.Typer()

OPTIONS = [name for name in AUDITED if name not in ("dataset", "arch", "protocol")] + ["probe", "objective"]
OWN_HELP = {
    "probe": "Audit a new last layer, trained on the model's features. Default: only without --model.",
    "objective": "How a probe is trained: erm (the default), or reweight or gdro to weigh the groups alike.",
    "sample": "Use about this many of the images, and half as many of each OOD set. Default: 1200.",
    "weights": "The model's weights, unless --model holds them: FILE, FILE@PART or hf:REPO.",
    "discover_envs": "Find the environments, and ignore any labels of them. Default: if there are no labels.",
    "spurious_ood": "A folder of your environments without any class, or emptied: test images without their object.",
    "nonspurious_ood": "A folder of unrelated images.",
    "detectors": "The detectors to try. Default: msp,energy,knn,mahalanobis++,sprod and, with a model, presence.",
}
MODEL = "A Hugging Face folder or hf:REPO, a .onnx or .pt2 file, or an architecture. Without it, the data is audited."


@app.command(epilog="Example: spood audit photos/ --model ./my-model")
@settings_options(OPTIONS, helps=OWN_HELP)
def audit(
    given: dict[str, Any],
    data: Annotated[str, typer.Argument(help="A folder with a folder for each class, a table, or any other data set.")],
    model: Annotated[str | None, typer.Option("--model", "--arch", help=MODEL)] = None,
    out: Out = Path("audits"),
    pictures: Annotated[bool, typer.Option("--pictures", help="Put the pictures inside the page.")] = False,
    json: Json = False,
) -> None:
    """Find the short-cut that a model takes on your images, what it costs, and whether a detector is fit to ship."""
    done = empirical.audit(data, model, out=out, pictures=pictures, **given)
    if json:
        print_json(done.to_json())
    else:
        print_audit(done)


def print_audit(done: "Audit") -> None:
    from empirical.report.audit_words import headline, on_accuracy, on_detectors, on_verdict

    findings = done.findings
    typer.secho(f"{headline(findings)}.", bold=True)
    for sentences in on_verdict(findings), on_accuracy(findings), on_detectors(findings), done.notes:
        print_words(*sentences)
    print(f"Pictures and evidence: {done.page}")
    print(f"Next: {done.next_step.reason}\n  {done.next_step.command}")
