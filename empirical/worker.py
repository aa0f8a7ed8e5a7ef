"""Carries out jobs on one device: check, lock, train, save, score."""

import gc
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import torch
from filelock import Timeout
from torch import nn

from empirical import scoring
from empirical.runs.folder import write_json
from empirical.runs.job import Job
from empirical.training import backbones
from empirical.training.devices import Execution, repeatable
from empirical.training.together import Crew
from empirical.training.trainer import Trainer
from empirical.training.weights import load_weights, write_tensors

COMPILE_FROM = 1.25e11  # pixels trained on; about where a minute of compiling is repaid on an H100


def work(jobs: Sequence[Job], device: torch.device) -> Iterator[tuple[Job, Exception | None]]:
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
            for leftover in job.folder.path.rglob(".partial-*"):
                leftover.unlink()
            if trainer and job.has_weights:  # another process has just finished it
                queue.appendleft(job)
            elif trainer:
                crew.add(trainer, job.folder.checkpoint_file)
                trainers[job] = trainer
            else:
                yield job, _finish(job, model, device)
                break
        except Timeout:
            put_off.add(job)
            queue.append(job)
        except Exception as error:
            yield job, error

    started = time.monotonic()
    errors = crew.train()
    seconds = time.monotonic() - started
    for job, trainer in trainers.items():
        yield job, errors.get(trainer) or _finish(job, trainer.model, device, trainer, seconds)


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


def _finish(
    job: Job, model: nn.Module, device: torch.device, trainer: Trainer | None = None, seconds: float = 0
) -> Exception | None:
    try:
        if not job.has_weights:
            execution = trainer.execution if trainer else Execution(device, fast=False)
            standardised = trainer and trainer.objective.standardised_head
            training = trainer and {"steps": trainer.total_steps, "losses": trainer.epoch_losses(), "seconds": seconds}
            write_tensors(job.folder.weights_file, model.state_dict())
            record = job.record("standardised" if standardised else "linear", execution.describe(), training)
            write_json(job.folder.record_file, record)
        job.folder.checkpoint_file.unlink(missing_ok=True)
        scoring.score_job(job, model, device)
    except Exception as error:
        return error
    return None
