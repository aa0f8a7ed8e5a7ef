"""A job's first stage: refusing now whatever would fail after training."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from empirical.data.image_sets import ImageSet
from empirical.data.sampling import sample
from empirical.detectors import Subject, build, fit, score
from empirical.detectors.engine import reason
from empirical.models.classifier import Classifier
from empirical.models.examining import failure
from empirical.models.resnets import is_plain
from empirical.models.taps import Unsuitable
from empirical.names import PAPER_DETECTORS
from empirical.objectives.base import Batch, build_objective
from empirical.runs.class_order import check_class_order
from empirical.runs.job import Job
from empirical.runs.networks import make_subject
from empirical.training.inputs import batch_of
from empirical.training.linear_head import shapes_features
from theory.support.errors import InputError

TRIED_ON = 8  # images, for each detector


def check_components(jobs: Sequence[Job]) -> None:
    """Refuse a bad objective or detector in any job before the first is trained."""
    for spec in {fitted.spec for job in jobs for fitted in job.detectors.values()}:
        build(spec)
    with torch.random.fork_rng([]):
        for objective, job in {job.settings.objective: job for job in jobs if job.needs_training}.items():
            built = build_objective(objective, np.ones_like(job.task.train_counts), feature_dim=1)
            if built.reads_env and (unknown := job.task.train_without_env):
                raise InputError(
                    f"{type(built).__name__} needs every training image's environment, and {unknown:,} have none. "
                    "Give them one, or use 'erm'."
                )
        for objective, job in {job.settings.objective: job for job in jobs if job.is_probe}.items():
            if job.needs_training:
                shapes_features(objective, job.task)  # refuses one that alters the images


def check_network(job: Job, classifier: Classifier, device: torch.device) -> dict[str, str]:
    """Try the images, the network and the detectors. Returns those that this run rules out, each with the reason."""
    task = job.task
    subject = make_subject(classifier, replace(job.settings, fast=False), task.preprocessing, job.audit, job.folder)
    batch = partial(batch_of, preprocessing=task.preprocessing, device=device)
    if any(build(fitted.spec).lacks_layers(subject) for fitted in job.detectors.values()):  # an image may show them
        _check_logits(subject, batch(task.test, np.array([0, len(task.test) - 1])).x, len(task.classes))
    ruled_out = rule_out(job, subject)
    if not (work := job.work_left(ruled_out)):
        return ruled_out
    for images in filter(None, [*(images for images, _ in work), task.train]):
        images.images.pixels()  # refuses the files that do not decode
    _check_logits(subject, batch(work[0][0], np.array([0, len(work[0][0]) - 1])).x, len(task.classes))
    if job.audit and not job.has_weights:
        check_class_order(task, lambda images, rows: score({}, subject, batch(images, rows).x).logits.argmax(1))

    untried = dict.fromkeys(name for _, missing in work for name in missing)
    if is_plain(classifier.model) and not (job.settings.taps or job.settings.head):  # then these are known to work
        untried = {name: None for name in untried if job.detectors[name].spec not in PAPER_DETECTORS}
    if untried:
        images = task.train or work[0][0]
        few = [batch(images, _a_few(images))]
        ruled_out |= {name: why for name in untried if (why := _trial(name, job.detectors[name].spec, subject, few))}
    if job.needs_training:
        for name, why in ruled_out.items():
            warnings.warn(f"{name} is left out: {why}.", stacklevel=2)
    return ruled_out


def rule_out(job: Job, subject: Subject) -> dict[str, str]:
    """The detectors that lack something which they say that they need."""
    task, ruled_out = job.task, {}
    for name, fitted in job.detectors.items():
        train_size = len(task.train) if task.train else None
        if why := build(fitted.spec).ruled_out(subject, bool(task.train), bool(task.val), train_size):
            ruled_out[name] = why
    return ruled_out


def _check_logits(subject: Subject, x: torch.Tensor, n_classes: int) -> None:
    try:
        n_logits = subject.forward(x, subject.taps).logits.shape[1]
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, AssertionError) as error:
        raise failure(error, x) from error
    if n_logits != n_classes:
        raise InputError(f"The network has {n_logits} logits, but there are {n_classes} classes.")


def _a_few(images: ImageSet) -> np.ndarray:
    """Rows from all over the set, among them the first and the last class and environment."""
    ends = [pick(labels) for labels in (images.y, images.env) for pick in (np.argmin, np.argmax)]
    return np.unique([*ends, *sample(len(images), TRIED_ON, "trial")])


def _trial(name: str, spec: str, subject: Subject, few: list[Batch]) -> str | None:
    """Why the detector cannot work, if that shows already. Any other error may be for want of images or of training."""
    detectors = {name: build(spec)}
    try:
        with warnings.catch_warnings(action="ignore"):
            fit(detectors, subject, few, few)
            score(detectors, subject, few)
    except (Unsuitable, TypeError, AttributeError, NameError, ImportError) as error:
        return reason(error)
    except Exception as error:
        if not (detectors[name].learns or isinstance(error, InputError | torch.OutOfMemoryError)):
            return reason(error)
    return None
