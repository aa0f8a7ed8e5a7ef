"""Accepting or rejecting new images with a finished run's detectors."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from empirical.data.decoding import decode_batches
from empirical.data.reading import list_images
from empirical.detectors import Detector, build, score
from empirical.importing import code_digest
from empirical.progress import advancing, progress
from empirical.runs.networks import make_subject, stored_classifier
from empirical.settings import Settings
from empirical.specs import Spec
from empirical.store.folder import read_arrays
from empirical.store.run import Run
from empirical.training.devices import find_devices
from empirical.training.inputs import Prepare
from theory.support.errors import InputError, choose


@dataclass(frozen=True)
class Verdict:
    path: Path
    prediction: str
    detector: str
    score: float
    threshold: float  # keeps 95% of the run's validation images
    accepted: bool


def detect(
    run: Run, images: Iterable[str | Path], detectors: Sequence[str] = (), device: str = "auto"
) -> list[Verdict]:
    """Judge each image, or each image in a folder, by the named detectors or else by all that the run has."""
    if not run.detectors or run.val is None:
        raise InputError(f"{run.path} has no threshold, which needs a detector and validation images (`val` rows).")
    where = find_devices(device)[0]
    names = list(dict.fromkeys(choose("detector", name, run.detectors) for name in detectors or run.detectors))
    by_layers: dict[Settings, dict[str, Detector]] = defaultdict(dict)  # those that read the same share a pass
    for name in names:
        fitted = run.detectors[name]
        settings = replace(run.settings, taps=tuple(fitted.taps or ()), head=fitted.head)
        by_layers[settings][name] = _restore(run, name, where)
    paths = list_images(images)
    classifier, prepare = stored_classifier(run, run.settings, where), Prepare(run.preprocessing, where)

    verdicts = []
    for settings, sharing in by_layers.items():
        subject = make_subject(classifier, settings, run.preprocessing, run.audit, run)
        with progress("Scoring", len(paths)) as advance:
            decoded = advancing(decode_batches(paths, run.preprocessing), advance)
            scored = score(sharing, subject, (prepare(torch.from_numpy(pixels).to(where)) for pixels in decoded))
        predictions = [run.data.classes[index] for index in scored.logits.argmax(axis=1)]
        for name, scores in scored.scores.items():
            threshold = run.detectors[name].threshold
            assert threshold is not None
            for path, prediction, value in zip(paths, predictions, scores.tolist(), strict=True):
                verdicts.append(Verdict(path, prediction, name, value, threshold, value >= threshold))
    return sorted(verdicts, key=lambda row: (row.path, names.index(row.detector)))


def _restore(run: Run, name: str, device: torch.device) -> Detector:
    fitted = run.detectors[name]
    spec = Spec.parse(fitted.spec)
    if not spec.built_in and code_digest(spec.name) != fitted.source:
        raise InputError(f"{spec.name} was edited after it was fitted. Fit it again with `spood empirical score`.")
    if not (file := run.fitted_file(fitted.key)).exists():
        raise InputError(f"{name} could not be stored, since it keeps more than tensors and numbers as attributes.")
    return build(fitted.spec).load_state(read_arrays(file), device)
