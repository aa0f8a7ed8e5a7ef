"""`spood data`: get data sets, and look at them."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from empirical.settings import Settings
from theory.errors import InputError

from .output import DEFAULT_OUT, Json, Out, print_json, print_table

app = typer.Typer(
    help="Get data sets, and look at them.", epilog="Example: spood data show colormnist", no_args_is_help=True
)

DataDir = Annotated[str, typer.Option(metavar="DIR", help="Folder that holds the data sets.")]
Variant = Annotated[str | None, typer.Option(help="Waterbirds: ready-made or composed.")]
OODSets = Annotated[
    list[str] | None, typer.Option(metavar="NAME_OR_DIR", help="Replaces the task's sets of this type. Repeatable.")
]


@app.command(epilog="Example: spood data prepare waterbirds --data-dir data")
def prepare(
    dataset: Annotated[str, typer.Argument(help="colormnist, waterbirds, celeba, svhn, lsun, isun or textures.")],
    data_dir: DataDir = Settings.data_dir,
    variant: Variant = None,
    archive: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Unpack this and download nothing. Repeatable.")
    ] = None,
    json: Json = False,
) -> None:
    """Download a data set with its default OOD sets, and say how to get what cannot be downloaded.

    Exits with 1 if a download failed.
    """
    from empirical.tasks.prepare import prepare, sources_of

    outcomes = prepare(sources_of(dataset, data_dir, variant), data_dir, archive or ())
    if json:
        ready = all(outcome.status in ("present", "installed") for outcome in outcomes)
        print_json({"dataset": dataset, "ready": ready, "sources": [asdict(outcome) for outcome in outcomes]})
    else:
        lines = [f"{each.source}: {each.status}\n  {each.detail}\n  Terms: {each.terms}." for each in outcomes]
        print("\n".join(lines) or f"{dataset} ships with spood. There is nothing to download.")
    if any(outcome.status == "failed" for outcome in outcomes):
        raise typer.Exit(1)


@app.command(epilog="Example: spood data show colormnist --r 0.35")
def show(
    dataset: Annotated[str, typer.Argument(help="colormnist, waterbirds, celeba, or a manifest's path.")],
    r: Annotated[float | None, typer.Option(help="Correlation between label and environment in training.")] = None,
    seed: int = Settings.seed,
    protocol: Annotated[str, typer.Option(help="controlled or released.")] = Settings.protocol,
    data_dir: DataDir = Settings.data_dir,
    variant: Variant = None,
    id_digits: Annotated[str | None, typer.Option(metavar="0,1", help="ColorMNIST's classes.")] = None,
    ood_digits: Annotated[str | None, typer.Option(metavar="5,6,7,8,9", help="ColorMNIST's OOD digits.")] = None,
    holdout_class: Annotated[list[str] | None, typer.Option(help="A manifest's label to treat as OOD.")] = None,
    spurious_ood: OODSets = None,
    nonspurious_ood: OODSets = None,
    skip_broken: Annotated[bool, typer.Option("--skip-broken", help="Leave out images that do not decode.")] = False,
    out: Out = DEFAULT_OUT,
    json: Json = False,
) -> None:
    """Count each group and the realised r in every split, and draw a sheet of examples."""
    from empirical.tasks.overview import describe, draw_sheet, load_available

    task = load_available(
        Settings(
            dataset=dataset,
            r=r,
            seed=seed,
            protocol=protocol,
            data_dir=data_dir,
            variant=variant,
            id_digits=_digits(id_digits),
            ood_digits=_digits(ood_digits),
            holdout_class=tuple(holdout_class or ()),
            spurious_ood=tuple(spurious_ood) if spurious_ood else None,
            nonspurious_ood=tuple(nonspurious_ood) if nonspurious_ood else None,
            skip_broken=skip_broken,
        )
    )
    summary, sheet = describe(task), out / f"{task.name}.png"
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
    rows.append(
        ["realised r", "", *("-" if (share := split["realised_r"]) is None else f"{share:.3f}" for split in splits)]
    )
    print_table(task.variant, ["class", "environment", *summary["splits"]], rows, labels=2)
    if sets := summary["ood"].items():
        rows = [[name, each["type"], each["n"], "{} × {}".format(*each["native_size"])] for name, each in sets]
        print_table("OOD sets", ["name", "type", "images", "median height × width"], rows, labels=2)
    print(f"Examples: {sheet}")


def _digits(text: str | None) -> tuple[int, ...] | None:
    try:
        return None if text is None else tuple(map(int, text.split(",")))
    except ValueError:
        raise InputError(f"Give digits separated by commas, such as 0,1, not {text!r}.") from None
