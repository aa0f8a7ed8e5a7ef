"""A job's first stage: refusing now whatever would fail after training."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from empirical.detectors import build
from empirical.models.classifier import Classifier
from empirical.objectives.base import build_objective
from empirical.runs.job import Job
from empirical.runs.networks import make_subject
from empirical.training.inputs import Batches
from theory.support.errors import InputError


def check_components(jobs: Sequence[Job]) -> None:
    """Refuse a bad objective or detector in any job before the first is trained."""
    for spec in {fitted.spec for job in jobs for fitted in job.detectors.values()}:
        build(spec)
    with torch.random.fork_rng([]):
        for objective, job in {job.settings.objective: job for job in jobs if job.needs_training}.items():
            build_objective(objective, np.ones_like(job.task.train_counts), feature_dim=1)


def check_network(job: Job, classifier: Classifier, device: torch.device) -> dict[str, str]:
    """Try the images and the network. Returns the detectors that this run rules out, each with the reason."""
    task = job.task
    subject = make_subject(classifier, replace(job.settings, fast=False), task.preprocessing, job.audit, job.folder)
    ruled_out = {}
    for name, fitted in job.detectors.items():
        train_size = len(task.train) if task.train else None
        if reason := build(fitted.spec).ruled_out(subject, bool(task.train), bool(task.val), train_size):
            ruled_out[name] = reason
    if not (sets := [images for images, _ in job.work_left(ruled_out)]):
        return ruled_out
    for images in filter(None, [*sets, task.train]):
        images.images.pixels()  # refuses the files that do not decode
    x = next(iter(Batches(sets[0], task.preprocessing, device, size=2))).x
    try:
        n_logits = subject.forward(x, subject.taps).logits.shape[1]
    except (RuntimeError, AssertionError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{job.settings.arch} fails on images of {x.shape[2]} x {x.shape[3]}: {reason}") from error
    if n_logits != len(task.classes):
        raise InputError(f"The network has {n_logits} logits, but there are {len(task.classes)} classes.")
    return ruled_out
