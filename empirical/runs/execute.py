"""Running jobs to their end in this process or, with several GPUs, in one process for each."""

import os
from collections.abc import Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

from empirical.runs.job import Job
from empirical.runs.measure import measure
from empirical.runs.plan import plan
from empirical.settings import Settings
from empirical.store.run import Run

Outcome = Run | Exception | None  # None for a tuning job, which is never evaluated


def execute(jobs: Sequence[Job]) -> list[Outcome]:
    """One outcome for each job. Finished jobs cost no torch, and one that fails does not stop the rest."""
    unfinished = [job for job in jobs if not job.finished]
    errors: dict[Job, Exception] = {}
    measured: dict[Job, Future[Outcome]] = {}
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        if unfinished:
            from empirical.runs.checks import check_components
            from empirical.runs.worker import work
            from empirical.training.devices import find_devices

            devices = find_devices(unfinished[0].settings.device)
            check_components(unfinished)
            untrained = [job for job in unfinished if job.needs_training]
            if len(devices) > 1 and len(untrained) > 1:
                errors = _share_out(untrained, [str(device) for device in devices])
            left = [job for job in unfinished if job not in errors and not job.finished]
            with closing(work(left, devices[0])) as worked:  # closing releases the locks that `_conclude` waits for
                for job, ruled_out in worked:
                    if isinstance(ruled_out, Exception):
                        errors[job] = ruled_out
                    else:
                        measured[job] = pool.submit(_conclude, job, ruled_out)
        measured |= {job: pool.submit(_conclude, job, {}) for job in jobs if job not in errors and job not in measured}
    return [errors.get(job) or measured[job].result() for job in jobs]


def execute_remotely(requests: Sequence[tuple[Settings, Path, bool]]) -> list[Exception | None]:
    """What another process runs: it plans each `(settings, out, tuning)` anew, and returns each one's error."""
    outcomes = execute([plan(settings, out, tuning=tuning) for settings, out, tuning in requests])
    return [_portable(outcome) if isinstance(outcome, Exception) else None for outcome in outcomes]


def request(job: Job, device: str) -> tuple[Settings, Path, bool]:
    return replace(job.asked, device=device), job.folder.path.parent, job.tuning


def _portable(error: Exception) -> Exception:
    """A built-in error, which any process can unpickle. Divergence keeps its kind, since tuning tells it apart."""
    return (ArithmeticError if isinstance(error, ArithmeticError) else RuntimeError)(str(error))


def _conclude(job: Job, ruled_out: dict[str, str]) -> Outcome:
    try:
        with job.lock:
            return None if job.tuning else measure(job, ruled_out)
    except Exception as error:
        return error


def _share_out(jobs: Sequence[Job], devices: Sequence[str]) -> dict[Job, Exception]:
    shares = [(device, jobs[turn :: len(devices)]) for turn, device in enumerate(devices[: len(jobs)])]
    errors: dict[Job, Exception] = {}
    with ProcessPoolExecutor(len(shares), get_context("spawn"), _log_plainly) as pool:
        futures = [pool.submit(execute_remotely, [request(job, device) for job in share]) for device, share in shares]
        for (_, share), future in zip(shares, futures, strict=True):
            found = [RuntimeError(str(future.exception()))] * len(share) if future.exception() else future.result()
            errors |= {job: error for job, error in zip(share, found, strict=True) if error}
    return errors


def _log_plainly() -> None:
    os.environ["TTY_COMPATIBLE"] = "0"  # several progress bars would overwrite each other
