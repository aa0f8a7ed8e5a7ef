"""How `spood empirical reproduce` prints its plan and its tables."""

import sys
from collections.abc import Sequence
from operator import attrgetter
from statistics import fmean

from empirical.analysis.spread import Spread
from empirical.analysis.studies import grouped
from empirical.paper.reproduce import AS_IN_PAPER, Cell, Workload
from empirical.settings import Settings

from .output import percent, print_table, print_words


def print_plan(plan: Workload, to_stdout: bool) -> None:
    left = plan.runs_needed - plan.runs_trained - plan.runs_blocked
    lines = [
        f"Table {', '.join(map(str, plan.tables))}: {plan.runs_needed} runs. {left} to train, "
        f"{plan.runs_trained} already trained, {plan.runs_blocked} without data.",
        *([f"Tuning takes up to {plan.tuning_runs} more."] if plan.tuning_runs else []),
        *(f"Missing: {line}" for line in plan.missing),
    ]
    print(*lines, sep="\n", file=sys.stdout if to_stdout else sys.stderr)


def print_cells(cells: Sequence[Cell], settings: Settings) -> None:
    print_words(_answer(cells))
    how = f"{settings.protocol} protocol, {settings.epochs} epochs"
    how += "" if settings.epochs == Settings.epochs else f" (the paper has {Settings.epochs})"
    how += ", linear probes on a frozen backbone" if settings.probe else ""
    how += "" if settings.half == "all" else f", {settings.half} half"
    for table, own in grouped(cells, attrgetter("table")).items():
        metrics = list(dict.fromkeys(cell.metric for cell in own))
        keys = ["dataset", "r", "objective", *(["detector", "ood"] if own[0].ood else [])]
        print_table(
            f"Table {table}, in percent: {how}",
            [*keys, "data", "seeds", *(heading for metric in metrics for heading in (metric, "paper"))],
            [
                [
                    *key,
                    row[0].status,
                    row[0].measured.n if row[0].measured else 0,
                    *(_text(spread) for cell in row for spread in (cell.measured, cell.published)),
                ]
                for key, row in grouped(own, attrgetter(*keys)).items()
            ],
            labels=len(keys) + 1,
        )


def _answer(cells: Sequence[Cell]) -> str:
    gaps = {cell: abs(cell.measured.mean - cell.published.mean) for cell in cells if cell.measured and cell.published}
    if not gaps:
        return "None of the paper's figures was measured."
    published = sum(cell.published is not None for cell in cells)
    faithful = sum(cell.status == AS_IN_PAPER for cell in gaps)
    worst = max(gaps, key=gaps.__getitem__)
    what = ", ".join(filter(None, [worst.dataset, worst.objective, worst.detector, worst.ood, worst.metric]))
    return (
        f"Of the {published} published figures asked for, {len(gaps)} were measured, {faithful} of them on the paper's "
        f"data and network. They lie {percent(fmean(gaps.values()))} points from the paper's on average, and at most "
        f"{percent(gaps[worst])} (Table {worst.table} at r = {worst.r:g}: {what})."
    )


def _text(spread: Spread | None) -> str:
    if spread is None:
        return "-"
    return percent(spread.mean, 2) + ("" if spread.sd is None else f" ± {percent(spread.sd, 2)}")
