"""Fits a job's detectors and stores the outputs and scores that its folder lacks."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import nn

from empirical.detectors import Scored, Subject, build, fit, score
from empirical.objectives.base import Batch
from empirical.progress import progress
from empirical.runs.folder import Folder, Outputs, read_arrays, write_arrays
from empirical.runs.job import Job
from empirical.runs.recipe import weights_identity
from empirical.settings import Settings
from empirical.tasks.task import ImageSet, Preprocessing
from empirical.training import backbones
from empirical.training.inputs import Batches
from empirical.training.weights import load_weights
from theory.errors import InputError

FEATURES_KEPT = 300  # of each set, for the report's embeddings


def check(job: Job, model: nn.Module, device: torch.device) -> None:
    """Refuse now whatever would fail after training, and note the detectors that this run rules out."""
    task = job.task
    subject = make_subject(model, replace(job.settings, fast=False), task.preprocessing, job.audit, job.folder)
    for name, entry in job.detectors.items():
        train_size = len(task.train) if task.train else None
        if reason := build(entry["spec"]).ruled_out(subject, bool(task.train), bool(task.val), train_size):
            job.ruled_out[name] = reason
    if not (work := job.work_left()):
        return
    for images in [*(images for images, _ in work), *([task.train] if task.train else [])]:
        images.images.pixels()
    x = next(iter(Batches(work[0][0], task.preprocessing, device, size=2))).x
    try:
        subject.check(x)
    except (RuntimeError, AssertionError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{job.settings.arch} fails on images of {x.shape[2]} x {x.shape[3]}: {reason}") from error
    if (logits := subject.forward(x).logits.shape[1]) != len(task.classes):
        raise InputError(f"The network has {logits} logits, but there are {len(task.classes)} classes.")


def score_job(job: Job, model: nn.Module, device: torch.device) -> None:
    task, folder = job.task, job.folder
    subject = make_subject(model, job.settings, task.preprocessing, job.audit, folder)
    needed = dict.fromkeys(name for _, missing in job.work_left() for name in missing)
    detectors = {name: build(job.detectors[name]["spec"]) for name in needed}
    files = {name: folder.fitted_file(job.detectors[name]["key"]) for name in detectors}

    def batches(images: ImageSet | None, title: str) -> Iterable[Batch] | None:
        return _Shown(Batches(images, task.preprocessing, device), title) if images else None

    unfitted = {name: detector for name, detector in detectors.items() if not files[name].exists()}
    val = fit(unfitted, subject, batches(task.train, "Fitting detectors"), batches(task.val, "Calibrating detectors"))
    for name, detector in detectors.items():
        if name not in unfitted:
            detector.load_state(read_arrays(files[name]), device)
            continue
        with suppress(InputError):  # it can still score; `detect` says that it was not stored
            write_arrays(files[name], detector.state().items())
    if val and task.val:
        _store(job, task.val, val)

    work = job.work_left()
    with progress("Scoring", sum(len(images) for images, _ in work)) as advance:
        for images, missing in work:
            counted = (advance(len(batch.x)) or batch.x for batch in Batches(images, task.preprocessing, device))
            _store(job, images, score({name: detectors[name] for name in missing}, subject, counted))


def stored_network(folder: Folder, device: torch.device) -> nn.Module:
    record = folder.read_record()
    model = backbones.build(record["network"]["arch"], len(record["data"]["classes"]), device)
    if record["network"]["head"] == "standardised":
        backbones.standardise_head(model)
    load_weights(model, folder.weights_file)
    return model


def make_subject(
    model: nn.Module, settings: Settings, preprocessing: Preprocessing, audit: bool, folder: Folder
) -> Subject:
    """A network that spood trained has a known head, and a frozen twin if it began from pretrained weights."""
    pretrained = not audit and settings.weights != "none"
    return Subject(
        model,
        std=preprocessing.std,
        taps=settings.taps,
        head=settings.head or (None if audit else backbones.last_linear(model)),
        frozen=partial(_initial_network, settings, folder) if pretrained else None,
        fast=settings.fast,
    )


def _initial_network(settings: Settings, folder: Folder) -> nn.Module:
    assert settings.weights
    record = folder.read_record()
    if weights_identity(settings) != record["network"]["initial_weights"]:
        raise InputError(f"{settings.weights} is no longer the file that {folder.path} was trained from. Restore it.")
    model = backbones.build(settings.arch, len(record["data"]["classes"]), torch.device("cpu"))
    load_weights(model, settings.weights, except_layer=backbones.last_linear(model))
    return model


def _store(job: Job, images: ImageSet, scored: Scored) -> None:
    if not (file := job.folder.outputs_file(images.fingerprint)).exists():
        sampled = np.sort(np.random.default_rng(0).permutation(len(images))[:FEATURES_KEPT])
        labels = images.y, images.env, images.weight, images.source
        write_arrays(file, vars(Outputs(scored.logits, *labels, sampled, scored.features[sampled])).items())
    for name, scores in scored.scores.items():
        write_arrays(job.folder.scores_file(job.detectors[name]["key"], images.fingerprint), [("scores", scores)])


class _Shown:
    """Batches that show their progress on every pass."""

    def __init__(self, batches: Batches, title: str) -> None:
        self.batches, self.title = batches, title

    def __iter__(self) -> Iterator[Batch]:
        with progress(self.title, len(self.batches)) as advance:
            for batch in self.batches:
                yield batch
                advance(1)
