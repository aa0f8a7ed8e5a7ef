"""Carries out jobs on one device: check, lock, train, save, score."""

import gc
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import torch
from filelock import Timeout
from torch import nn

from empirical import scoring
from empirical.detectors import build
from empirical.objectives.building import build_objective
from empirical.runs.folder import Record, write_json
from empirical.runs.job import Job
from empirical.runs.recipe import identity
from empirical.tasks.sampling import train_counts
from empirical.training import backbones
from empirical.training.devices import Execution, repeatable
from empirical.training.together import Crew
from empirical.training.trainer import Trainer
from empirical.training.weights import load_weights, write_tensors

COMPILE_FROM = 1e11  # pixels trained on; about where half a minute of compiling is repaid on an H100
WRITERS = 2


def check_names(jobs: Sequence[Job]) -> None:
    """Refuse a bad objective or detector in any job before the first is trained."""
    for spec in {entry["spec"] for job in jobs for entry in job.detectors.values()}:
        build(spec)
    with torch.random.fork_rng([]):
        for job in {job.settings.objective: job for job in jobs if not job.audit and not job.has_weights}.values():
            build_objective(job.settings.objective, np.ones_like(train_counts(job.task)), feature_dim=1)


def work(jobs: Sequence[Job], device: torch.device) -> Generator[tuple[Job, Exception | None], None, None]:
    """Yield each job once its scores are stored, or with the error that stopped it."""
    queue, put_off = deque(jobs), set[Job]()
    while queue:
        with repeatable(device), ExitStack() as locks:
            yield from _wave(queue, put_off, device, locks)
        gc.collect()
        torch.cuda.empty_cache()


def _wave(
    queue: deque[Job], put_off: set[Job], device: torch.device, locks: ExitStack
) -> Iterator[tuple[Job, Exception | None]]:
    """Take as many jobs as can train together. One that another process holds goes last, and is then waited for."""
    crew, trainers = Crew(), dict[Job, Trainer]()
    while queue and not (trainers and queue[0] in put_off):
        job = queue.popleft()
        try:
            trainer = None if job.audit or job.has_weights else Trainer(job.settings, job.task, _execution(job, device))
            if trainer and not crew.admits(trainer):
                queue.appendleft(job)
                break
            model = trainer.model if trainer else _given_network(job, device)
            scoring.check(job, model, device)
            locks.enter_context(job.lock.acquire(blocking=job in put_off))
            job.folder.tidy()
            if trainer and job.has_weights:  # another process has just finished it
                queue.appendleft(job)
            elif trainer:
                crew.add(trainer, job.folder.checkpoint_file)
                trainers[job] = trainer
            else:
                if not job.has_weights:
                    _write(job, model, job.record("linear", Execution(device, fast=False).describe(), None))
                scoring.score_job(job, model, device)
                yield job, None
                break
        except Timeout:
            put_off.add(job)
            queue.append(job)
        except Exception as error:
            yield job, error

    started = time.monotonic()
    errors = crew.train()
    seconds = time.monotonic() - started
    with ThreadPoolExecutor(WRITERS) as pool:
        saved = {job: pool.submit(_save, job, t, seconds) for job, t in trainers.items() if t not in errors}
        for job, trainer in trainers.items():
            try:
                if trainer in errors:
                    raise errors[trainer]
                saved[job].result()
                scoring.score_job(job, trainer.model, device)
                yield job, None
            except Exception as error:
                yield job, error


def _execution(job: Job, device: torch.device) -> Execution:
    settings, train = job.settings, job.task.train
    assert train
    _, height, width, _ = train.images.pixels().shape
    long = device.type == "cuda" and settings.fast and settings.epochs * len(train) * height * width > COMPILE_FROM
    return Execution(device, settings.fast, long if settings.compile is None else settings.compile)


def _given_network(job: Job, device: torch.device) -> nn.Module:
    if job.has_weights:
        return scoring.stored_network(job.folder, device)
    model = backbones.build(job.settings.arch, len(job.task.classes), device)
    load_weights(model, job.settings.weights or "")
    return model


def _save(job: Job, trainer: Trainer, seconds: float) -> None:
    head = "standardised" if trainer.objective.standardised_head else "linear"
    training = {"steps": trainer.total_steps, "losses": trainer.epoch_losses(), "seconds": seconds}
    training["objective_source"] = identity(job.settings.objective)[1]
    _write(job, trainer.model, job.record(head, trainer.execution.describe(), training))


def _write(job: Job, model: nn.Module, record: Record) -> None:
    """The record comes last: it is what says that the weights are final."""
    write_tensors(job.folder.weights_file, model.state_dict())
    write_json(job.folder.record_file, record)
    job.folder.tidy()
