"""The stages of a job under `--probe`: embed, train a head, and score without the network wherever that can be."""

import time
import warnings
from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor, nn

from empirical.data.sampling import sample
from empirical.detectors import Detector, Outputs, Subject, build, fit, score
from empirical.models.classifier import Classifier
from empirical.runs.backbone import Backbone
from empirical.runs.checks import check_network, rule_out
from empirical.runs.job import Job
from empirical.runs.networks import make_subject
from empirical.runs.scoring import score_job
from empirical.specs import Spec
from empirical.store.folder import write_json
from empirical.training.inputs import batch_of
from empirical.training.linear_head import train_head

TRIED_ON = 256  # training images, to see whether a user's detector can do without the network


class Probes:
    """Works on probes in turn. Those that follow each other on one backbone build it once."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.last = device, dict[object, Backbone]()

    def work_on(self, job: Job) -> dict[str, str]:
        """Returns the detectors that this run rules out, each with the reason."""
        settings, n_classes = job.settings, len(job.task.classes)
        key = settings.arch, settings.weights, settings.fast, n_classes
        if key not in self.last:
            self.last = {key: Backbone(settings, n_classes, self.device)}
        return _stages(job, self.last[key], self.device)


def _stages(job: Job, backbone: Backbone, device: torch.device) -> dict[str, str]:
    on_features = replace(job, task=backbone.on_features(job.task))
    if not job.has_weights:
        started = time.monotonic()
        head, trainer = train_head(job.settings, on_features.task)
        backbone.write_head(job.folder, head)
        record = job.record("probe", trainer.execution.describe(), trainer.summary(time.monotonic() - started))
        write_json(job.folder.record_file, record)

    classifier = backbone.with_head(job.folder)
    head_alone = _HeadAlone(classifier)
    cheap = {
        name: each for name, each in job.detectors.items() if _reads_features_alone(each.spec, on_features, head_alone)
    }
    on_features = replace(on_features, detectors=cheap)
    ruled_out = rule_out(on_features, head_alone)
    score_job(on_features, head_alone, ruled_out, device)

    if rest := {name: each for name, each in job.detectors.items() if name not in cheap}:
        on_images = replace(job, detectors=rest)
        ruled_out |= check_network(on_images, classifier, device)
        subject = make_subject(classifier, job.settings, job.task.preprocessing, False, job.folder)
        score_job(on_images, subject, ruled_out, device)
    return ruled_out


class _HeadAlone(Subject):
    """Takes cached features for images. Its `x` holds no values, so a detector that reads them fails."""

    def __init__(self, classifier: Classifier) -> None:
        self.name = classifier.last_linear
        super().__init__(nn.Sequential(nn.Flatten(), classifier.model.get_submodule(self.name)), head="1")
        self.has_frozen, self.frozen = True, self  # the backbone is the frozen one

    def forward(self, x: Tensor, taps: Iterable[str] = (), gradient: bool = False) -> Outputs:
        return replace(super().forward(x, taps, gradient), x=x.to("meta"))


def _reads_features_alone(spec: str, job: Job, subject: _HeadAlone) -> bool:
    detector = build(spec)
    names_layers = type(detector).taps is not Detector.taps and not Spec.parse(spec).built_in
    if {"taps", "gradient"} & set(detector.needs) or names_layers or job.settings.head not in (None, subject.name):
        return False
    if isinstance(Spec.parse(spec).options.get("frozen"), str):  # a backbone of its own, which needs the images
        return False
    if Spec.parse(spec).built_in:
        return True
    assert job.task.train
    few = [
        batch_of(job.task.train, sample(len(job.task.train), TRIED_ON, "trial"), job.task.preprocessing, subject.device)
    ]
    try:
        with warnings.catch_warnings(action="ignore"):
            fit({spec: detector}, subject, few, few)
            score({spec: detector}, subject, few)
    except Exception:  # if the network is not what it lacks, that is said when it is tried on the network
        return False
    return True
