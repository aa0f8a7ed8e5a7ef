"""Sending jobs to a Slurm cluster through submitit, one run to an array task."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from empirical.runs.execute import Outcome, execute, execute_remotely, request
from empirical.runs.job import Job
from empirical.settings import Settings
from theory.support.errors import InputError

DEFAULTS = {"name": "spood", "timeout_min": 240, "cpus_per_task": 4}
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
        executor = _executor(unfinished[0], options, cluster)
        sent = executor.map_array(Requeued(), [request(job, job.settings.device) for job in unfinished])
        print(f"Submitted {len(sent)} runs as {sent[0].job_id}; logs are in {executor.folder}.", file=sys.stderr)
        for job, task in zip(unfinished, sent, strict=True):
            if task.exception():
                errors[job] = RuntimeError(f"The cluster job failed; see {task.paths.stderr}.")
            elif error := task.result():
                errors[job] = error
    done = iter(execute([job for job in jobs if job not in errors]))
    return [errors.get(job) or next(done) for job in jobs]


def _executor(job: Job, options: dict[str, Any], cluster: str) -> Any:
    try:
        import submitit
    except ImportError as error:
        raise InputError("--launcher slurm needs the slurm extra: pip install submitit") from error
    general = submitit.AutoExecutor._valid_parameters()
    parameters = DEFAULTS | {"gpus_per_node": int(job.settings.device != "cpu")}
    parameters |= {name if name in general else f"slurm_{name}": value for name, value in options.items()}
    try:
        logs = job.folder.path.parent / "slurm"
        executor = submitit.AutoExecutor(logs, cluster=cluster, slurm_max_num_timeout=MOST_REQUEUES)
        executor.update_parameters(**parameters)
    except (RuntimeError, NameError, ValueError, AssertionError) as error:
        raise InputError(f"Cannot submit to Slurm: {' '.join(str(error).split())}") from error
    return executor
