"""One run at a time: train it, audit it, or add detectors to it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from empirical.runs.execute import execute
from empirical.runs.job import Job
from empirical.runs.plan import plan, reopen
from empirical.settings import Settings
from empirical.store.run import Run


def run(settings: Settings, out: str | Path = "runs") -> Run:
    """Train and evaluate, doing only what the run's folder under `out` still lacks."""
    return _complete([plan(settings, out)])[0]


def evaluate(settings: Settings, out: str | Path = "runs") -> Run:
    """Audit the network that was trained elsewhere: `settings.arch`, with `settings.weights` if it brings none."""
    return _complete([plan(settings, out, audit=True)])[0]


def add_detectors(runs: Sequence[Run], detectors: Sequence[str], **changes: Any) -> list[Run]:
    """Score finished runs with more detectors.

    `changes` may set `device`, `taps` and `head`; `trust_code`; and `dataset`, `data_dir`, `arch` and `transform`
    if what they named now lies elsewhere.
    """
    return _complete([reopen(each, detectors=tuple(detectors), **changes) for each in runs])


def _complete(jobs: Sequence[Job]) -> list[Run]:
    outcomes = execute(jobs)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return [outcome for outcome in outcomes if isinstance(outcome, Run)]
