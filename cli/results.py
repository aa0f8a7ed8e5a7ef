"""How runs and sweeps are printed."""

import sys
from collections.abc import Sequence

import typer

from empirical.analysis.studies import CONTROL_TOLERANCE, compare
from empirical.names import TASKS
from empirical.store.run import Run
from theory.support.errors import InputError

from .output import percent, print_table


def print_run(run: Run) -> None:
    row = run.summary()
    data = row["variant"] if row["dataset"] in TASKS else row["dataset"]
    facts = [data, row["r"] is not None and f"r = {row['r']:g}", row["objective"]]
    facts += [
        row["objective"] and f"seed {row['seed']}",
        row["protocol"],
        row["half"] != "all" and f"{row['half']} half",
    ]
    print(", ".join(fact for fact in facts if fact))
    rates = {"Accuracy": "accuracy", "worst group": "worst_group_accuracy", "follow rate": "follow_rate"}
    print(
        ", ".join(f"{name} {percent(row[key], 2)}%" for name, key in rates.items() if row[key] is not None), end="\n\n"
    )
    if results := row["results"]:
        print_table(
            f"OOD detection in percent, against {results[0]['n_id']:,} ID images, with 95% intervals",
            ["detector", "OOD set", "type", "images", "FPR95", "", "AUROC", "", "control"],
            [
                [
                    *(result[key] for key in ("detector", "ood_set", "ood_type", "n_ood")),
                    percent(result["fpr95"]),
                    "-".join(map(percent, result["fpr95_ci"])),
                    percent(result["auroc"]),
                    "-".join(map(percent, result["auroc_ci"])),
                    percent(result["control_auroc"]),
                ]
                for result in results
            ],
            labels=3,
        )
    print_caveats([run])
    print(f"Run folder: {run.path}")


def print_sweep(runs: Sequence[Run]) -> None:
    for study in compare(runs):
        cells = [(["-" if cell.r is None else f"{cell.r:g}", cell.objective or "-"], cell) for cell in study.cells]
        print_table(
            f"{study.title}: percent, mean ± standard deviation over seeds",
            ["r", "objective", "seeds", "accuracy", "worst group", "follow rate"],
            [
                [*name, len(cell.runs), cell.accuracy, cell.worst_group_accuracy, cell.follow_rate or "-"]
                for name, cell in cells
            ],
            labels=2,
        )
        rows = [
            [*name, *pair, rates.fpr95, rates.auroc, rates.control_auroc]
            for name, cell in cells
            for pair, rates in cell.rates.items()
        ]
        if rows:
            columns = ["r", "objective", "detector", "OOD set", "FPR95", "AUROC", "control"]
            print_table("OOD detection", columns, rows, labels=4)
    print_caveats(runs)


def print_caveats(runs: Sequence[Run]) -> None:
    results = [result for run in runs for result in run.evaluation["results"]]
    if sets := dict.fromkeys(r["ood_set"] for r in results if abs(r["control_auroc"] - 0.5) > CONTROL_TOLERANCE):
        print(f"The control is far from 50 on {', '.join(sets)}: resizing alone moves those scores.")
    for name, reason in {name: why for run in runs for name, why in run.evaluation["ruled_out"].items()}.items():
        print(f"{name} is ruled out: {reason}.")


def exit_on(failures: dict[str, Exception], any_finished: bool) -> None:
    """Name every failed run. If bad input stopped them all, it is said once."""
    errors = list(failures.values())
    if errors and not any_finished and all(isinstance(error, InputError) for error in errors):
        raise errors[0]
    for name, error in failures.items():
        print(f"Failed: {name}: {error}", file=sys.stderr)
    if failures:
        raise typer.Exit(1)
