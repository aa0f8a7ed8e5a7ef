"""`spood empirical`: experiments on real networks."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import empirical
from empirical.settings import DECLARED, IMAGES, NETWORK, PIXELS, SCORES, Settings, affecting
from empirical.specs import literal
from theory.support.errors import InputError, choose

from . import detect, export, leaderboard
from .options import settings_options
from .output import DEFAULT_OUT, Json, Out, TrustCode, print_json

if TYPE_CHECKING:
    from empirical.runs.sweep import Launcher

app = typer.Typer(
    help="Train networks, score OOD detectors, audit a model.",
    epilog="Example: spood empirical run --dataset colormnist --epochs 3",
    no_args_is_help=True,
)
app.add_typer(leaderboard.app)
app.add_typer(detect.app)
app.add_typer(export.app)

SWEPT = ("dataset", "arch", "r", "objective", "seed")
AUDITED = [*affecting(IMAGES, PIXELS, NETWORK, SCORES), "device", "fast"]
REPRODUCED = ["protocol", "seed", "epochs", "data_dir", "variant", "spurious_ood", "nonspurious_ood", "half"]
REPRODUCED += ["device", "compile", "probe"]
Tune = Annotated[bool, typer.Option("--tune", help="Choose lr and weight decay by validation loss, as the paper does.")]
LauncherName = Annotated[str, typer.Option("--launcher", help="local, or slurm.")]
Slurm = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="A Slurm option, such as partition=gpu.")]


@app.command(epilog="Example: spood empirical run --dataset colormnist --r 0.49 --detectors energy,gram")
@settings_options(DECLARED)
def run(given: dict[str, Any], tune: Tune = False, out: Out = DEFAULT_OUT, json: Json = False) -> None:
    """Train one network and score its OOD detectors. What is already in the run's folder is reused."""
    from .results import exit_on, print_run

    done = empirical.sweep([Settings(**given)], out, tune=tune)
    exit_on(done.failures, any_finished=False)
    if json:
        print_json({"runs": [done.runs[0].summary()]})
    else:
        print_run(done.runs[0])


@app.command(epilog="Example: spood empirical sweep --r 0.25,0.45 --objective erm,gdro --seed 0,1,2,3")
@settings_options(DECLARED, swept=SWEPT)
def sweep(
    given: dict[str, Any],
    tune: Tune = False,
    launcher: LauncherName = "local",
    slurm: Slurm = None,
    out: Out = DEFAULT_OUT,
    json: Json = False,
) -> None:
    """Make a run for every data set, model, r, objective and seed; average over the seeds. Exits 1 if any failed."""
    from .results import exit_on, print_sweep

    axes = {name: given.pop(name) for name in SWEPT if name in given}
    done = empirical.sweep(
        empirical.grid(Settings(**given), **axes), out, tune=tune, launcher=_launcher(launcher, slurm)
    )
    if json and done.runs:
        failed = [{"run": name, "error": str(error)} for name, error in done.failures.items()]
        print_json({"runs": [each.summary() for each in done.runs], "failures": failed})
    elif done.runs:
        print_sweep(done.runs)
    exit_on(done.failures, bool(done.runs))


@app.command(epilog="Example: spood empirical score runs --detectors knn,mine.py:MaxLogit")
@settings_options([*affecting(SCORES), "dataset", "data_dir", "arch", "transform", "device"], required=["detectors"])
def score(
    given: dict[str, Any],
    runs: Annotated[list[Path], typer.Argument(help="Run folders, or folders that hold them.")],
    trust_code: TrustCode = False,
    json: Json = False,
) -> None:
    """Add detectors to finished runs, without training again."""
    from .results import print_run, print_sweep

    done = empirical.add_detectors(empirical.open_runs(*runs), trust_code=trust_code, **given)
    if json:
        print_json({"runs": [each.summary() for each in done]})
    elif len(done) == 1:
        print_run(done[0])
    else:
        print_sweep(done)


@app.command(
    epilog="Example: spood empirical evaluate --dataset scans.csv --arch resnet50 --weights model.pt "
    "--classes benign,malignant --input-size 224 --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
)
@settings_options(AUDITED, required=["dataset"])
def evaluate(given: dict[str, Any], out: Out = DEFAULT_OUT, json: Json = False) -> None:
    """Audit a network trained elsewhere: does it rely on the environment, and which OOD inputs does it accept?"""
    from empirical.analysis.reliance import reliance
    from empirical.tasks.embeddings import holds_embeddings

    from .reliance import print_reliance
    from .results import print_figures
    from .run_answers import on_run

    settings = Settings(**given)
    if "arch" not in given and not holds_embeddings(settings):
        raise InputError("Give --model, with --weights FILE if it brings none.")
    audit = empirical.evaluate(settings, out)
    if json:
        print_json({"runs": [audit.summary() | {"reliance": reliance(audit).to_json()}]})
    else:
        print_reliance(reliance(audit), on_run(audit))
        print_figures(audit)


@app.command(epilog="Example: spood empirical reproduce 4 --protocol released")
@settings_options(REPRODUCED, swept=["seed"])
def reproduce(
    given: dict[str, Any],
    table: Annotated[str, typer.Argument(help="1 to 10, a comma list of those, or all.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what it takes, and run nothing.")] = False,
    tune: Tune = False,
    launcher: LauncherName = "local",
    slurm: Slurm = None,
    out: Out = DEFAULT_OUT,
    json: Json = False,
) -> None:
    """Measure the paper's tables, and print them beside the published figures. Four seeds unless --seed is given."""
    from empirical.paper.reproduce import SEEDS, Reproduction

    from .paper import print_cells, print_plan
    from .results import exit_on

    seeds, launch = given.pop("seed", SEEDS), _launcher(launcher, slurm)
    work = Reproduction(table.split(","), Settings(**given), seeds, out)
    plan = work.plan(tune)
    print_plan(plan, to_stdout=dry_run and not json)
    if dry_run:
        if json:
            print_json(asdict(plan))
        return
    cells, done = work.measure(tune, launch)
    if json:
        runs = [each.summary() for each in done.runs]
        print_json(asdict(plan) | {"cells": [asdict(cell) for cell in cells], "runs": runs})
    else:
        print_cells(cells, work.settings)
    exit_on(done.failures, bool(done.runs))
    if not done.runs:
        raise InputError("Nothing could be run without the data named above.")


def _launcher(name: str, options: list[str] | None) -> "Launcher":
    from empirical.runs.execute import execute
    from empirical.runs.slurm import submit

    if choose("launcher", name, ("local", "slurm")) == "slurm":
        pairs = (option.partition("=") for option in options or ())
        return partial(submit, options={key.replace("-", "_"): literal(value) for key, _, value in pairs})
    if options:
        raise InputError("--slurm options need --launcher slurm.")
    return execute
