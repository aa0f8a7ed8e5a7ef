"""`spood data`: get data sets, and look at them."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from empirical.names import TASKS
from empirical.settings import DECLARED, IMAGES, Settings, affecting

from .options import settings_options
from .output import DEFAULT_OUT, Json, Out, print_json, print_table

app = typer.Typer(
    help="Get data sets, and look at them.", epilog="Example: spood data show colormnist", no_args_is_help=True
)

SHOWN = [name for name in affecting(IMAGES) if name != "dataset"] + ["input_size", "resize", "bit_depth"]
Shown = Annotated[str, typer.Argument(help=DECLARED["dataset"].help)]


@app.command(epilog="Example: spood data prepare waterbirds --data-dir data")
def prepare(
    dataset: Annotated[str, typer.Argument(help=f"{', '.join(TASKS)}, svhn, lsun, isun or textures.")],
    data_dir: Annotated[str, typer.Option(help=DECLARED["data_dir"].help)] = Settings.data_dir,
    variant: Annotated[str | None, typer.Option(help=DECLARED["variant"].help)] = None,
    archive: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Unpack this and download nothing. Repeatable.")
    ] = None,
    json: Json = False,
) -> None:
    """Download a data set with its default OOD sets, and say how to get what cannot be downloaded.

    Exits with 1 if a download failed.
    """
    from empirical.data.fetching import prepare
    from empirical.tasks.loading import downloads_of

    outcomes = prepare(downloads_of(dataset, data_dir, variant), data_dir, archive or ())
    if json:
        ready = all(outcome.status in ("present", "installed") for outcome in outcomes)
        print_json({"dataset": dataset, "ready": ready, "sources": [asdict(outcome) for outcome in outcomes]})
    else:
        lines = [f"{each.source}: {each.status}\n  {each.detail}\n  Terms: {each.terms}." for each in outcomes]
        print("\n".join(lines) or f"{dataset} ships with spood. There is nothing to download.")
    if any(outcome.status == "failed" for outcome in outcomes):
        raise typer.Exit(1)


@app.command(epilog="Example: spood data show colormnist --r 0.35")
@settings_options(SHOWN)
def show(dataset: Shown, given: dict[str, Any], out: Out = DEFAULT_OUT, json: Json = False) -> None:
    """Count each group and the realised r in every split, and draw a sheet of examples."""
    from empirical.tasks.overview import describe, load_available
    from empirical.tasks.sheet import draw_sheet

    task = load_available(Settings(dataset=dataset, **given))
    summary, sheet = describe(task), None if task.vectors else out / f"{task.name}.png"
    if sheet:
        draw_sheet(task, sheet)
    if json:
        print_json(summary | {"sheet": sheet})
        return
    splits = summary["splits"].values()
    rows = [
        [name, env, *(split["counts"][y][e] for split in splits)]
        for y, name in enumerate(task.classes)
        for e, env in enumerate(task.envs)
    ]
    rows.append(["all", "", *(split["n"] for split in splits)])
    rows.append(["sources", "", *(split["sources"] for split in splits)])
    rows.append(
        ["realised r", "", *("-" if (share := split["realised_r"]) is None else f"{share:.3f}" for split in splits)]
    )
    print_table(task.variant, ["class", "environment", *summary["splits"]], rows, labels=2)
    if sets := summary["ood"].items():
        rows = [[name, each["type"], each["n"], "{} × {}".format(*each["native_size"])] for name, each in sets]
        print_table("OOD sets", ["name", "type", "images", "median height × width"], rows, labels=2)
    if sheet:
        print(f"Examples: {sheet}")
