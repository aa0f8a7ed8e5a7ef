"""Takes jobs through their stages on one device: check, lock, train, save, score."""

import gc
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import torch
from filelock import Timeout

from empirical.models.classifier import Classifier
from empirical.models.filling import trained
from empirical.models.loader import loader_for
from empirical.models.weights import write_tensors
from empirical.runs.checks import check_network
from empirical.runs.job import Job
from empirical.runs.networks import make_subject, stored_classifier
from empirical.runs.probe import Probes
from empirical.runs.scoring import score_job
from empirical.runs.stored_outputs import work_on_stored
from empirical.store.folder import write_json
from empirical.store.schema import Record
from empirical.training.devices import Execution, repeatable
from empirical.training.together import TrainerGroup
from empirical.training.trainer import Trainer

COMPILE_FROM = 1e11  # pixels trained on; about where half a minute of compiling is repaid on an H100
WRITERS = 2

Worked = tuple[Job, dict[str, str] | Exception]  # a job, with the detectors ruled out or the error that stopped it


def work(jobs: Sequence[Job], device: torch.device) -> Generator[Worked, None, None]:
    """Yield each job once its scores are stored, or once it has failed."""
    queue, held_elsewhere, probes = deque(jobs), set[Job](), Probes(device)
    while queue:
        with repeatable(device), ExitStack() as locks:
            yield from _Round(device, locks, probes).run(queue, held_elsewhere)
        if device.type == "cuda" or not all(job.is_probe for job in jobs):  # it takes longer than a probe does
            gc.collect()
            torch.cuda.empty_cache()


class _Round:
    """Takes as many jobs from the queue as can train together, and holds their locks until they are scored."""

    def __init__(self, device: torch.device, locks: ExitStack, probes: Probes) -> None:
        self.device, self.locks, self.probes, self.group = device, locks, probes, TrainerGroup()
        self.training: dict[Job, tuple[Trainer, dict[str, str]]] = {}

    def run(self, queue: deque[Job], held_elsewhere: set[Job]) -> Iterator[Worked]:
        """A job that another process holds goes last, and is waited for once this one has nothing to train."""
        while queue and not (self.training and queue[0] in held_elsewhere):
            job = queue.popleft()
            try:
                if job.is_probe or job.task.vectors:
                    self._lock(job, wait=job in held_elsewhere)
                    yield job, work_on_stored(job) if job.task.vectors else self.probes.work_on(job)
                    break
                if not job.needs_training:
                    yield job, self._score_only(job, wait=job in held_elsewhere)
                    break
                if not self._join_group(job, wait=job in held_elsewhere):
                    queue.appendleft(job)
                    break
            except Timeout:
                held_elsewhere.add(job)
                queue.append(job)
            except Exception as error:
                yield job, error
        yield from self._train_and_score()

    def _score_only(self, job: Job, wait: bool) -> dict[str, str]:
        if job.has_weights:
            classifier = stored_classifier(job.folder, job.settings, self.device)
        else:
            arch, weights, logits = job.settings.arch, job.settings.weights or "", job.settings.logits
            classifier = trained(arch, weights, len(job.task.classes), self.device, logits=logits)
        ruled_out = self._check_and_lock(job, classifier, wait)
        if not job.has_weights:
            _write(job, classifier, job.record("linear", Execution(self.device, fast=False).describe(), None))
        self._score(job, classifier, ruled_out)
        return ruled_out

    def _join_group(self, job: Job, wait: bool) -> bool:
        """False if the group has no room, or if another process has trained the job in the meantime."""
        trainer = Trainer(job.settings, job.task, _execution(job, self.device))
        if not self.group.admits(trainer):
            return False
        ruled_out = self._check_and_lock(job, trainer.classifier, wait)
        if job.needs_training:
            self.group.add(trainer, job.folder.checkpoint_file)
            self.training[job] = trainer, ruled_out
        return job in self.training

    def _check_and_lock(self, job: Job, classifier: Classifier, wait: bool) -> dict[str, str]:
        ruled_out = check_network(job, classifier, self.device)
        self._lock(job, wait)
        return ruled_out

    def _lock(self, job: Job, wait: bool) -> None:
        self.locks.enter_context(job.lock.acquire(blocking=wait))
        job.folder.tidy()
        if not job.has_weights:
            job.note_reads()  # or a checkpoint could be resumed with other files

    def _score(self, job: Job, classifier: Classifier, ruled_out: dict[str, str]) -> None:
        subject = make_subject(classifier, job.settings, job.task.preprocessing, job.audit, job.folder)
        score_job(job, subject, ruled_out, self.device)

    def _train_and_score(self) -> Iterator[Worked]:
        started = time.monotonic()
        errors = self.group.train()
        seconds = time.monotonic() - started
        with ThreadPoolExecutor(WRITERS) as pool:
            ended = {job: trainer for job, (trainer, _) in self.training.items() if trainer not in errors}
            saved = {job: pool.submit(_save, job, trainer, seconds) for job, trainer in ended.items()}
            for job, (trainer, ruled_out) in self.training.items():
                try:
                    if trainer in errors:
                        raise errors[trainer]
                    saved[job].result()
                    self._score(job, stored_classifier(job.folder, job.settings, self.device), ruled_out)
                    yield job, ruled_out
                except Exception as error:
                    yield job, error


def _execution(job: Job, device: torch.device) -> Execution:
    settings, train = job.settings, job.task.train
    assert train
    _, height, width, _ = train.images.pixels().shape
    long = device.type == "cuda" and settings.fast and settings.epochs * len(train) * height * width > COMPILE_FROM
    return Execution(device, settings.fast, long if settings.compile is None else settings.compile)


def _save(job: Job, trainer: Trainer, seconds: float) -> None:
    head = "standardised" if trainer.objective.standardised_head else "linear"
    _write(job, trainer.classifier, job.record(head, trainer.execution.describe(), trainer.summary(seconds)))


def _write(job: Job, classifier: Classifier, record: Record) -> None:
    """The record comes last: it is what says that the weights are final."""
    write_tensors(job.folder.weights_file, classifier.model.state_dict())
    loader_for(job.settings.arch).keep_in(job.folder.path)
    write_json(job.folder.record_file, record)
    job.folder.tidy()
