"""How runs and sweeps are printed."""

import sys
from collections.abc import Sequence

import typer

from empirical.analysis.figures import CONTROL_TOLERANCE
from empirical.names import TASKS
from empirical.report.controls import treatment
from empirical.store.run import Run
from empirical.store.schema import Result
from theory.support.errors import InputError

from .output import percent, print_table, print_words
from .run_answers import on_run, on_study


def print_run(run: Run) -> None:
    print_words(on_run(run))
    print_figures(run)


def print_figures(run: Run) -> None:
    facts = [run.data.variant if run.data.name in TASKS else run.data.name]
    if run.data.r is not None:
        facts.append(f"r = {run.data.r:g}")
    if not run.audit:
        facts += [run.settings.objective, f"seed {run.settings.seed}"]
    if run.network.head == "probe":
        facts.append("probe")
    facts.append(run.settings.protocol)
    if run.settings.half != "all":
        facts.append(f"{run.settings.half} half")
    print(", ".join(facts))
    rates = {"Accuracy": run.accuracy, "worst group": run.worst_group_accuracy, "follow rate": run.follow_rate}
    print(", ".join(f"{name} {percent(rate, 2)}%" for name, rate in rates.items() if rate is not None), end="\n\n")
    if run.results:
        rows = [
            [
                *_names(result),
                result.n_ood,
                *_rate(result.fpr95, result.fpr95_ci),
                *_rate(result.auroc, result.auroc_ci),
                percent(result.control_auroc),
            ]
            for result in run.results
        ]
        title = f"OOD detection in percent, against {run.results[0].n_id:,} ID images, with 95% intervals"
        print_table(
            title, ["detector", "OOD set", "type", "images", "FPR95", "", "AUROC", "", "control"], rows, labels=3
        )
    matched = [
        [
            *_names(result),
            *_rate(result.matched_fpr95, result.matched_fpr95_ci),
            *_rate(result.matched_auroc, result.matched_auroc_ci),
        ]
        for result in run.results
        if result.matched_fpr95 is not None
    ]
    if matched:
        title = "Matched: with ID and OOD images at one resolution"
        print_table(title, ["detector", "OOD set", "type", "FPR95", "", "AUROC", ""], matched, labels=3)
    print_caveats([run])
    print(f"Run folder: {run.path}")


def print_sweep(runs: Sequence[Run]) -> None:
    from empirical.report.tables import sweep_tables  # a single run is printed without pandas

    for study, _ in (studies := sweep_tables(runs)):
        print_words(on_study(study), f"That is for {study.title}." if len(studies) > 1 else "")
    for table in (table for _, tables in studies for table in tables):
        print_table(table.title, table.columns, table.rows, table.labels)
    print_caveats(runs)


def print_caveats(runs: Sequence[Run]) -> None:
    matched, sharper, moved = {}, {}, {}
    for run in runs:
        for result in run.results:
            if result.matched_fpr95 is not None:
                matched[result.ood_set] = True
            elif run.ood[result.ood_set].resolution == "higher" and run.settings.protocol == "controlled":
                sharper[result.ood_set] = True
            elif abs(result.control_auroc - 0.5) > CONTROL_TOLERANCE:
                moved[result.ood_set] = True
    if matched:
        print(f"Go by the matched figures on {', '.join(matched)}: the others also count a difference in resolution.")
    if sharper:
        print(f"The ID images are less sharp than {', '.join(sharper)}. Repeat the run to match their resolutions.")
    if moved:
        print(f"The control is far from 50 on {', '.join(moved)}: {treatment(runs, moved)} alone moves those scores.")
    for name, reason in {name: why for run in runs for name, why in run.ruled_out.items()}.items():
        print(f"{name} is ruled out: {reason}.")
    for name in dict.fromkeys(name for run in runs for name in run.unjudged_on_emptied):
        print(f"{name} was fitted against emptied images, so it has no figures on them.")


def exit_on(failures: dict[str, Exception], any_finished: bool) -> None:
    """Name every failed run. If bad input stopped them all, it is said once."""
    errors = list(failures.values())
    if errors and not any_finished and all(isinstance(error, InputError) for error in errors):
        raise errors[0]
    for name, error in failures.items():
        print(f"Failed: {name}: {error}", file=sys.stderr)
    if failures:
        raise typer.Exit(1)


def _names(result: Result) -> list[str]:
    return [result.detector, result.ood_set, result.ood_type]


def _rate(value: float | None, interval: list[float] | None) -> list[str]:
    return [percent(value), "-".join(map(percent, interval or []))]
