"""The stage that fits a job's detectors, and stores the outputs and scores that its folder lacks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from empirical.data.image_sets import ImageSet
from empirical.detectors import Scored, Subject, build, fit, score
from empirical.detectors.engine import Failed, reason
from empirical.objectives.base import Batch
from empirical.progress import advancing, progress
from empirical.runs.job import Job
from empirical.runs.users_code import note_reads
from empirical.specs import Spec
from empirical.store.folder import read_arrays, write_arrays, write_json
from empirical.store.schema import SetOutputs
from empirical.training.inputs import Batches
from theory.support.errors import InputError

FEATURES_KEPT = 300  # of each set, for the report's embeddings


def score_job(job: Job, subject: Subject, ruled_out: dict[str, str], device: torch.device) -> None:
    """A detector that fails joins `ruled_out`, and the others go on."""
    task, folder = job.task, job.folder
    _reuse_under_new_labels(job)
    needed = [name for _, missing in job.work_left(ruled_out) for name in missing] + job.unfitted(ruled_out)
    detectors = {name: build(job.detectors[name].spec) for name in job.detectors if name in needed}
    files = {name: folder.fitted_file(job.detectors[name].key) for name in detectors}

    def batches(images: ImageSet | None, title: str) -> Iterable[Batch] | None:
        return _WithProgress(Batches(images, task.preprocessing, device), title) if images else None

    unfitted = {name: detector for name, detector in detectors.items() if not files[name].exists()}
    failed: Failed = {}
    fitting, calibrating = batches(task.train, "Fitting detectors"), batches(task.val, "Calibrating detectors")
    val = fit(unfitted, subject, fitting, calibrating, failed)
    for name, detector in detectors.items():
        if name in failed:
            continue
        if name not in unfitted:
            detector.load_state(read_arrays(files[name]), device)
            continue
        _note_reads(job, name)
        write_json(folder.needs_file(job.detectors[name].key), sorted(detector.needs))
        try:
            write_arrays(files[name], detector.state())
        except InputError:  # it can still score; `detect` says that it was not stored
            folder.unsaved_file(job.detectors[name].key).touch()
    if val and task.val:
        _store(job, task.val, val)

    work = job.work_left([*ruled_out, *failed])
    with progress("Scoring", sum(len(images) for images, _ in work)) as advance:
        for images, missing in work:
            inputs = advancing((batch.x for batch in Batches(images, task.preprocessing, device)), advance)
            _store(job, images, score({name: detectors[name] for name in missing}, subject, inputs, failed))
    ruled_out.update({name: reason(error) for name, error in failed.items()})


def _reuse_under_new_labels(job: Job) -> None:
    """Logits and scores depend on the images alone, so a set whose labels have changed takes them over."""
    folder = job.folder
    for images, missing in job.work_left():
        for earlier in folder.sets_of(images.images.fingerprint):
            if not folder.outputs_file(images.fingerprint).exists():
                relabelled = replace(folder.outputs(earlier), **images.labels)
                folder.write_outputs(images.fingerprint, relabelled, images.images.fingerprint)
            for key in (job.detectors[name].key for name in missing):
                if folder.scores_file(key, earlier).exists():
                    folder.write_scores(key, images.fingerprint, folder.read_scores(key, earlier))


def _store(job: Job, images: ImageSet, scored: Scored) -> None:
    if not job.folder.outputs_file(images.fingerprint).exists():
        sampled = np.sort(np.random.default_rng(0).permutation(len(images))[:FEATURES_KEPT])
        outputs = SetOutputs(logits=scored.logits, sampled=sampled, features=scored.features[sampled], **images.labels)
        job.folder.write_outputs(images.fingerprint, outputs, images.images.fingerprint)
    for name, scores in scored.scores.items():
        _note_reads(job, name)
        job.folder.write_scores(job.detectors[name].key, images.fingerprint, scores)


def _note_reads(job: Job, detector: str) -> None:
    fitted = job.detectors[detector]
    if not (spec := Spec.parse(fitted.spec)).built_in:
        note_reads(job.folder.fitted_file(fitted.key).parent, {"detector": spec})


@dataclass(frozen=True)
class _WithProgress:
    """Batches that show their progress on every pass."""

    batches: Batches
    title: str

    def __iter__(self) -> Iterator[Batch]:
        with progress(self.title, len(self.batches)) as advance:
            for batch in self.batches:
                yield batch
                advance(1)
