"""Sending jobs to a Slurm cluster through submitit, one run to an array task."""

import math
import operator
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from empirical.runs.execute import Outcome, execute, execute_remotely, request
from empirical.runs.job import Job
from empirical.settings import Settings
from theory.support.errors import InputError

DEFAULTS = {"name": "spood", "timeout_min": 240, "cpus_per_task": 4}
LARGEST_ARRAY = 1000  # Slurm's MaxArraySize is 1,001 unless a site raises it
MOST_REQUEUES = 20  # after running out of time; preemption is requeued without limit


class Requeued:
    """A run resumes from its own checkpoint, so after a preemption it is simply called again."""

    def __call__(self, asked: tuple[Settings, Path, bool]) -> Exception | None:
        return execute_remotely([asked])[0]

    def checkpoint(self, asked: tuple[Settings, Path, bool]) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, asked)


def submit(jobs: Sequence[Job], options: dict[str, Any], cluster: str = "slurm") -> list[Outcome]:
    """Run the unfinished jobs on the cluster and wait. `options` are submitit's, without their `slurm_` prefix."""
    unfinished = [job for job in jobs if not job.finished]
    errors: dict[Job, Exception] = {}
    if unfinished:
        sent = _send(unfinished, options, cluster)
        for job, task in zip(unfinished, sent, strict=True):
            if isinstance(task, InputError):
                errors[job] = task
            elif task.exception():
                errors[job] = RuntimeError(f"The cluster job failed; see {task.paths.stderr}.")
            elif error := task.result():
                errors[job] = error
    done = iter(execute([job for job in jobs if job not in errors]))
    return [errors.get(job) or next(done) for job in jobs]


def _send(jobs: Sequence[Job], options: dict[str, Any], cluster: str) -> list[Any]:
    """For each job, its task on the cluster, or the cluster's refusal. The arrays that were taken are still awaited."""
    executor, sent = _executor(jobs[0], options, cluster), list[Any]()
    from submitit.core.utils import FailedJobError, FailedSubmissionError

    for start in range(0, len(jobs), LARGEST_ARRAY):
        requests = [request(job, job.settings.device) for job in jobs[start : start + LARGEST_ARRAY]]
        try:
            tasks = executor.map_array(Requeued(), requests)
            print(f"Submitted {len(tasks)} runs as {tasks[0].job_id}; logs are in {executor.folder}.", file=sys.stderr)
        except (FailedJobError, FailedSubmissionError) as error:
            tasks = [InputError(f"Slurm refused the runs: {' '.join(str(error).split())}")] * len(requests)
        sent += tasks
    return sent


def minutes(time: object) -> int:
    """A time limit in any of sbatch's forms. submitit computes with it when it requeues, so it must be a number.

    >>> [minutes(time) for time in (90, "1:30", "02:00:00", "1-12", "1-00:30")]
    [90, 2, 120, 2160, 1470]
    """
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", str(time))):
        raise InputError(f"Slurm's time must be minutes, or as in 02:00:00 or 1-12:00:00, not {time!r}.")
    days, parts = match[1], [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    return math.ceil((86_400 * int(days or 0) + sum(map(operator.mul, parts, units))) / 60)


def _executor(job: Job, options: dict[str, Any], cluster: str) -> Any:
    try:
        import submitit
    except ImportError as error:
        raise InputError("--launcher slurm needs the slurm extra: pip install submitit") from error
    general = submitit.AutoExecutor._valid_parameters()
    parameters = DEFAULTS | {"gpus_per_node": int(job.settings.device != "cpu")}
    for name, value in options.items():
        if name in ("time", "timeout_min"):
            parameters["timeout_min"] = minutes(value)
        else:
            parameters[name if name in general else f"slurm_{name}"] = value
    try:
        logs = job.folder.path.parent / "slurm"
        executor = submitit.AutoExecutor(logs, cluster=cluster, slurm_max_num_timeout=MOST_REQUEUES)
        executor.update_parameters(**parameters)
    except (RuntimeError, NameError, ValueError, AssertionError) as error:
        raise InputError(f"Cannot submit to Slurm: {' '.join(str(error).split())}") from error
    return executor
