"""Many runs from one request: grids of settings, and the paper's search for hyperparameters."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from empirical.analysis.figures import cross_entropy
from empirical.runs.execute import Outcome, execute
from empirical.runs.job import Job
from empirical.runs.plan import plan
from empirical.settings import Settings
from empirical.store.run import Run
from theory.support.errors import InputError

Launcher = Callable[[Sequence[Job]], list[Outcome]]

MOST_RUNS = 2000  # each holds a few megabytes of labels while the sweep lasts
GRID = {"lr": (1e-4, 1e-3, 5e-3, 1e-2), "weight_decay": (1e-4, 1e-3, 1e-2, 5e-2)}  # the paper's Appendix F


@dataclass(frozen=True)
class Sweep:
    runs: list[Run]
    failures: dict[str, Exception]  # by the run folder's name


def grid(settings: Settings, **values: Iterable[Any]) -> list[Settings]:
    """Every combination of the values.

    >>> [(s.r, s.seed) for s in grid(Settings(), r=[0.25, 0.45], seed=[0, 1])]
    [(0.25, 0), (0.25, 1), (0.45, 0), (0.45, 1)]
    """
    combined = [settings]
    for name, choices in values.items():
        distinct = list(dict.fromkeys(choices))
        if len(combined) * len(distinct) > MOST_RUNS:
            raise InputError(f"A sweep holds at most {MOST_RUNS:,} runs. Split this one.")
        combined = [replace(each, **{name: choice}) for each, choice in product(combined, distinct)]
    return combined


def sweep(
    requests: Iterable[Settings], out: str | Path = "runs", *, tune: bool = False, launcher: Launcher = execute
) -> Sweep:
    """Make every run that is not yet there. With `tune`, each uses the grid's best learning rate and weight decay."""
    jobs = [plan(settings, out) for settings in requests]
    failures: dict[str, Exception] = {}
    if tune:
        best = _tune([job.asked for job in jobs], Path(out), launcher)
        points = {job: best.get(replace(job.asked, seed=0)) for job in jobs}
        failures = {job.name: ArithmeticError("No point of the grid trained.") for job in jobs if not points[job]}
        jobs = [plan(replace(job.asked, **point), out) for job, point in points.items() if point]
    jobs = list({job.settings: job for job in jobs}.values())
    outcomes = launcher(jobs)
    failures |= {job.name: error for job, error in zip(jobs, outcomes, strict=True) if isinstance(error, Exception)}
    return Sweep([outcome for outcome in outcomes if isinstance(outcome, Run)], failures)


def _tune(requests: Sequence[Settings], out: Path, launcher: Launcher) -> dict[Settings, dict[str, Any]]:
    """Search once for each request apart from its seed, with the first seed. A value that was given stays fixed."""
    candidates: dict[Settings, list[Job]] = {}
    for settings in requests:
        if settings.protocol == "released":
            raise InputError("--tune needs the controlled protocol: the released one fixes its own optimiser.")
        if (shared := replace(settings, seed=0)) not in candidates:
            free = {name: values for name, values in GRID.items() if getattr(settings, name) is None}
            candidates[shared] = [plan(point, out, tuning=True) for point in grid(settings, **free)]
    jobs = [job for group in candidates.values() for job in group]
    losses = {}
    for job, outcome in zip(jobs, launcher(jobs), strict=True):
        if outcome is None and job.task.val:
            losses[job] = cross_entropy(job.folder.outputs(job.task.val.fingerprint))
        elif isinstance(outcome, Exception) and not isinstance(outcome, ArithmeticError):
            raise outcome  # only divergence says something about a point of the grid
    trained = {shared: [job for job in group if job in losses] for shared, group in candidates.items()}
    winners = {shared: min(group, key=losses.__getitem__) for shared, group in trained.items() if group}
    return {shared: {name: getattr(job.settings, name) for name in GRID} for shared, job in winners.items()}
