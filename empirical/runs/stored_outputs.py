"""The stages of a job on stored embeddings: audit their logits or train a linear head, and score."""

import time
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from empirical.data.feature_cache import Embedded
from empirical.data.sampling import sample
from empirical.data.vectors import Vectors, gives_logits, solved_head
from empirical.detectors import Detector, Outputs, Subject, build
from empirical.detectors.borrowed import Borrowed
from empirical.models.exported import linear_layer
from empirical.models.weights import write_tensors
from empirical.runs.backbone import AS_THEY_ARE
from empirical.runs.checks import rule_out
from empirical.runs.class_order import check_class_order
from empirical.runs.job import Job
from empirical.runs.scoring import score_job
from empirical.store.folder import write_json
from empirical.tasks.task import TaskData
from empirical.training.devices import Execution
from empirical.training.linear_head import train_head
from theory.support.errors import InputError

CPU = torch.device("cpu")
SOLVED_FROM = 20_000  # training rows, at most
NO_WEIGHTS = "it reads the last layer, which the training rows do not determine: store its `weight` and `bias` too"


def work_on_stored(job: Job) -> dict[str, str]:
    """Returns the detectors that this run rules out, each with the reason."""
    vectors = job.task.vectors
    assert vectors
    as_they_are = replace(job, task=replace(job.task, preprocessing=AS_THEY_ARE))
    detectors = {name: build(fitted.spec) for name, fitted in job.detectors.items()}
    if job.audit:
        _begin_audit(job, vectors)
        head = _stored_head(job.task, vectors) if any(map(_reads_head, detectors.values())) else None
    else:
        head = _trained_head(job, as_they_are.task, vectors)
    subject = _StoredOutputs(vectors.n_features, head, job.audit)
    lacking = {name: why for name, detector in detectors.items() if (why := _lacks(detector, vectors, head))}
    ruled_out = rule_out(as_they_are, subject) | lacking
    score_job(as_they_are, subject, ruled_out, CPU)
    return ruled_out


def _begin_audit(job: Job, vectors: Vectors) -> None:
    if vectors.n_logits != len(job.task.classes):
        raise InputError(f"There are {vectors.n_logits} logits, but {len(job.task.classes)} classes.")
    if not job.has_weights:
        predicted = vectors.values[:, vectors.n_features :].argmax(axis=1)
        check_class_order(job.task, lambda images, rows: predicted[images.images.rows[rows]])
        write_json(job.folder.record_file, job.record("linear", Execution(CPU, fast=False).describe(), None))


def _stored_head(task: TaskData, vectors: Vectors) -> nn.Linear | None:
    """As the file holds it, or else solved from the training rows and then checked on all."""
    head = vectors.head
    if head is None and task.train and vectors.n_features:
        some = vectors.values[task.train.images.rows[sample(len(task.train), SOLVED_FROM, "head")]]
        head = solved_head(*np.split(some, [vectors.n_features], axis=1))
    if head is None or not gives_logits(head, vectors):
        return None
    return linear_layer(torch.tensor(head[:, :-1]), torch.tensor(head[:, -1]))


def _trained_head(job: Job, task: TaskData, vectors: Vectors) -> nn.Linear:
    if not job.has_weights:
        assert task.train
        images, started = task.train.images, time.monotonic()
        features = vectors.values[:, None, None, : vectors.n_features].astype(np.float32)
        train = replace(task.train, images=Embedded(images.originals, images.rows, images.resizer, features))
        head, trainer = train_head(job.settings, replace(task, train=train))
        write_tensors(job.folder.weights_file, head.state_dict())
        record = job.record("probe", trainer.execution.describe(), trainer.summary(time.monotonic() - started))
        write_json(job.folder.record_file, record)
    return linear_layer(**load_file(job.folder.weights_file))


def _reads_head(detector: Detector) -> bool:
    return isinstance(detector, Borrowed) and not detector.freezable


def _lacks(detector: Detector, vectors: Vectors, head: nn.Linear | None) -> str | None:
    if "taps" in detector.needs:
        return "it reads inner layers, and only the last features are stored; knn and mahalanobis++ read those"
    if "gradient" in detector.needs:
        return "it perturbs the images, and only a network's outputs are stored"
    if "head" in detector.needs and not vectors.n_features:
        return "it reads features, and only logits are stored"
    return NO_WEIGHTS if _reads_head(detector) and head is None else None


class _StoredOutputs(Subject):
    """Takes features and logits for an image. Its `x` holds no values, so a detector that reads them fails."""

    def __init__(self, n_features: int, head: nn.Linear | None, audit: bool) -> None:
        self.n_features, self.audit = n_features, audit
        super().__init__(nn.Sequential(head or nn.Identity()), head="0" if n_features else None)

    @torch.no_grad()
    def forward(self, x: Tensor, taps: Iterable[str] = (), gradient: bool = False) -> Outputs:
        features, logits = x.flatten(1).tensor_split([self.n_features], dim=1)
        features = features.float().contiguous()
        return Outputs(self, x.to("meta"), logits.contiguous() if self.audit else self.model(features), features)
