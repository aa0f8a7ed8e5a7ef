"""Accepting or rejecting new images with a finished run's detectors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from empirical import names
from empirical.detectors import Detector, build, score
from empirical.progress import progress
from empirical.runs.folder import Run, read_arrays
from empirical.scoring import make_subject, stored_network
from empirical.tasks import decode_batches, list_images
from empirical.tasks.task import Preprocessing
from empirical.training.devices import find_devices
from empirical.training.inputs import Prepare
from theory.errors import InputError, choose


@dataclass(frozen=True)
class Detection:
    path: Path
    prediction: str
    detector: str
    score: float
    threshold: float  # keeps 95% of the run's validation images
    accepted: bool


def detect(
    run: Run, images: Iterable[str | Path], detectors: Sequence[str] = (), device: str = "auto"
) -> list[Detection]:
    """Judge each image, or each image in a folder, by the named detectors or else by all that the run has."""
    stored, where = run.evaluation["detectors"], find_devices(device)[0]
    if not stored or run.evaluation["val"] is None:
        raise InputError(f"{run.path} has no threshold, which needs a detector and validation images (`val` rows).")
    chosen = {name: _restore(run, choose("detector", name, stored), where) for name in detectors or stored}
    paths = list_images([Path(path) for path in images])
    fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in run.record["preprocessing"].items()}
    preprocessing = replace(Preprocessing(**fields), augmentation=None)
    settings, model = run.settings(), stored_network(run, where)
    prepare, found = Prepare(preprocessing, where), []
    for layers in {(tuple(stored[name]["taps"] or ()), stored[name]["head"]) for name in chosen}:
        group = {n: d for n, d in chosen.items() if (tuple(stored[n]["taps"] or ()), stored[n]["head"]) == layers}
        told = replace(settings, taps=layers[0], head=layers[1])
        subject = make_subject(model, told, preprocessing, run.record["audit"], run)
        with progress("Scoring", len(paths)) as advance:
            batches = (
                advance(len(pixels)) or prepare(torch.from_numpy(pixels).to(where))
                for pixels in decode_batches(paths, preprocessing)
            )
            scored = score(group, subject, batches)
        predictions = [run.record["data"]["classes"][index] for index in scored.logits.argmax(axis=1)]
        for name, scores in scored.scores.items():
            threshold = stored[name]["threshold"]
            assert threshold is not None
            rows = zip(paths, predictions, scores.tolist(), strict=True)
            found += [Detection(path, label, name, value, threshold, value >= threshold) for path, label, value in rows]
    return sorted(found, key=lambda row: (row.path, list(chosen).index(row.detector)))


def _restore(run: Run, name: str, device: torch.device) -> Detector:
    entry = run.evaluation["detectors"][name]
    source = names.Spec.parse(entry["spec"]).name
    if ":" in source and names.source_digest(source) != entry["source"]:
        raise InputError(f"{source} was edited after it was fitted. Fit it again with `spood empirical score`.")
    if not (file := run.fitted_file(entry["key"])).exists():
        raise InputError(f"{name} could not be stored, since it keeps more than tensors and numbers as attributes.")
    return build(entry["spec"]).load_state(read_arrays(file), device)
