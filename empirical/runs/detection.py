"""Accepting or rejecting new images with a finished run's detectors."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import torch

from empirical.analysis.calibration import calibration, check_threshold
from empirical.code_files import code_digest
from empirical.data.decoding import decode_batches
from empirical.data.reading import list_files, printable
from empirical.detectors import Detector, build, score
from empirical.discovery.steps import load_with_discovery
from empirical.models.from_embeddings import NO_NETWORK, STORED
from empirical.progress import advancing, progress
from empirical.runs.networks import make_subject, stored_classifier
from empirical.runs.plan import behaves_otherwise
from empirical.runs.stored_code import changed, check_trust, found_here, settings_here
from empirical.runs.users_code import changed_reads, code_in
from empirical.settings import Settings
from empirical.specs import Spec
from empirical.store.folder import read_arrays
from empirical.store.run import Run
from empirical.training.devices import find_devices
from empirical.training.inputs import Prepare
from theory.conformal import Calibration
from theory.metrics import TPR
from theory.support.errors import InputError, choose, listing


@dataclass(frozen=True)
class Verdict:
    path: Path
    prediction: str
    detector: str
    score: float
    threshold: float
    accepted: bool
    p_value: float  # the lower, the less like the validation images; above 1 - keep if accepted


class Verdicts(list[Verdict]):
    """One for each image and detector. `unjudged` says why each of the other files has none."""

    def __init__(
        self, verdicts: Iterable[Verdict], unjudged: dict[Path, str], calibrations: dict[str, Calibration]
    ) -> None:
        super().__init__(verdicts)
        self.unjudged = unjudged
        self.calibrations = calibrations  # each detector's threshold, and what it promises


def detect(
    run: Run,
    images: Iterable[str | Path],
    detectors: Sequence[str] = (),
    device: str = "auto",
    *,
    keep: float = TPR,
    overall: bool = False,
    trust_code: bool = False,
    **moved: str,
) -> Verdicts:
    """Judge each image, or each image in a folder, by the named detectors or else by all that the run has.

    The thresholds keep a share `keep` of each class in each environment, or if `overall` of all images together.
    `moved` may give `arch` and `transform`, if the code that they named now lies elsewhere.
    """
    if run.network.arch == STORED:
        raise InputError(NO_NETWORK)
    if not run.detectors:
        raise InputError(f"{run.path} has no threshold, for it has no detector. Add one with `spood empirical score`.")
    check_threshold(run, keep)
    here = settings_here(run, ["arch", "transform"], trust_code, device=device, **moved)
    where = find_devices(device)[0]
    names = list(dict.fromkeys(choose("detector", name, run.detectors) for name in detectors or run.detectors))
    calibrations = {name: calibration(run, name, keep, overall=overall) for name in names}
    by_layers: dict[Settings, dict[str, Detector]] = defaultdict(dict)  # those that read the same share a pass
    for name in names:
        fitted = run.detectors[name]
        settings = replace(here, taps=tuple(fitted.taps or ()), head=fitted.head)
        by_layers[settings][name] = restore_detector(run, name, where, trust_code)
    paths = list_files(images)
    check_unrecorded_code(run, here)
    preprocessing = replace(run.preprocessing, transform=here.transform)
    classifier, prepare = stored_classifier(run, here, where), Prepare(preprocessing, where)

    verdicts: list[Verdict] = []
    unjudged: dict[Path, str] = {}
    for settings, sharing in by_layers.items():
        subject = make_subject(classifier, settings, preprocessing, run.audit, run)
        readable = [path for path in paths if path not in unjudged]
        with progress("Scoring", len(readable)) as advance:
            decoded = advancing(decode_batches(readable, preprocessing, unread=unjudged), advance)
            inputs = (prepare(torch.from_numpy(pixels).to(where)) for pixels in decoded)
            if (first := next(inputs, None)) is None:
                break
            scored = score(sharing, subject, chain([first], inputs))
        judged = [path for path in readable if path not in unjudged]
        predictions = [run.data.classes[index] for index in scored.logits.argmax(axis=1)]
        for name, scores in scored.scores.items():
            threshold, p_values = calibrations[name].threshold, calibrations[name].p_values(scores).tolist()
            for path, prediction, value, p_value in zip(judged, predictions, scores.tolist(), p_values, strict=True):
                verdicts.append(Verdict(path, prediction, name, value, threshold, value >= threshold, p_value))
    verdicts.sort(key=lambda row: (row.path, names.index(row.detector)))
    unjudged = dict(sorted(unjudged.items()))
    if unjudged:
        reasons = listing(f"{printable(path)} ({reason})" for path, reason in unjudged.items())
        warnings.warn(f"No verdict on {len(unjudged):,} of {len(paths):,} files: {reasons}.", stacklevel=2)
    return Verdicts(verdicts, unjudged, calibrations)


def check_unrecorded_code(run: Run, settings: Settings) -> None:
    """0.1.0 noted no digest of a network or transform, so these are tried on the run's images, if they are there."""
    if "code" in run.record or not code_in(settings, ["arch", "transform"]):
        return
    try:
        task = load_with_discovery(settings, audit=run.audit)
    except (InputError, OSError):
        return
    if settings.transform and task.training_fingerprint != run.data.fingerprint:
        raise changed(run, f"{settings.transform}, or else the data,")
    if behaves_otherwise(run, settings, task):
        raise changed(run, f"What {settings.arch} computes")


def restore_detector(run: Run, name: str, device: torch.device, trust_code: bool) -> Detector:
    fitted = run.detectors[name]
    text = found_here(run, fitted.spec)
    if not (spec := Spec.parse(text)).built_in:
        same_code = fitted.source.startswith(code_digest(spec.name))
        if not same_code or changed_reads(run.fitted_file(fitted.key).parent, {"detector": spec}):
            raise InputError(f"{spec.name} was edited after it was fitted. Fit it again with `spood empirical score`.")
        check_trust(run, spec, trust_code)
    if run.unsaved_file(fitted.key).exists():
        raise InputError(f"{name} could not be stored, since it keeps more than tensors and numbers as attributes.")
    return build(text).load_state(read_arrays(run.fitted_file(fitted.key)), device)
