"""From a finished run to a guard's folder."""

import re
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from empirical.analysis.calibration import calibration
from empirical.detectors import Detector, Scored, score
from empirical.detectors.engine import reason
from empirical.guarding.agreement import compare, expected_of
from empirical.guarding.folder import ONNX, PT2, GuardFacts, check_destination, digests, resizing_facts, write_guard
from empirical.guarding.guard import Guard
from empirical.guarding.obstacles import obstacle
from empirical.guarding.tracing import INPUT, as_onnx, as_pt2, trace
from empirical.models.from_onnx import onnx_session
from empirical.runs.detection import check_unrecorded_code, restore_detector
from empirical.runs.networks import make_subject, stored_classifier
from empirical.runs.stored_code import settings_here
from empirical.specs import Spec
from empirical.store.run import Run, open_run
from empirical.training.inputs import Prepare
from theory.metrics import TPR
from theory.support.errors import InputError, choose

CPU = torch.device("cpu")
CONTENTS = {
    True: "This guard holds features of training images, which may be those of single ones. Protect it as you do them.",
    False: "This guard holds the network and summaries of the data, but no features of single training images.",
    None: "This guard holds whatever its detector learnt, which may include features of single training images.",
}


def export(
    run: Run | str | Path,
    detector: str,
    out: str | Path,
    keep: float = TPR,
    *,
    overall: bool = False,
    trust_code: bool = False,
    **moved: Any,
) -> Guard:
    """Write the run's network and one of its detectors as a guard, once both files are seen to agree with spood.

    `moved` may give `arch`, `dataset` and `data_dir`, if what they named now lies elsewhere.
    """
    run, out = run if isinstance(run, Run) else open_run(run), Path(out)
    name = choose("detector", detector, run.detectors)
    calibrated = calibration(run, name, keep, overall=overall)
    check_destination(out)
    fitted, restored = run.detectors[name], restore_detector(run, name, CPU, trust_code)
    if why := obstacle(run, name, restored.needs):
        raise InputError(f"Cannot export {name}: {why}.")
    if not all(map(find_spec, ["onnx", "onnxruntime", "onnxscript"])):
        raise InputError("Exporting needs the onnx extra: pip install onnx onnxruntime onnxscript")

    here = settings_here(run, ["arch"], trust_code, device="cpu", **moved)
    check_unrecorded_code(run, here)
    layers = replace(here, taps=tuple(fitted.taps or ()), head=fitted.head)
    subject = make_subject(stored_classifier(run, here, CPU), layers, run.preprocessing, run.audit, run)
    prepare, resizing = Prepare(run.preprocessing, CPU), resizing_facts(run.preprocessing)

    def scored(pixels: np.ndarray) -> Scored:
        return score({name: restored}, subject, prepare(torch.from_numpy(pixels)))

    expected = expected_of(run, name, (*resizing["size"], 3), scored, trust_code=trust_code, **moved)
    holds = _holds_features(restored, Spec.parse(fitted.spec), run)
    public_name = re.sub(r"=[^@]*[/\\]", "=", name)  # an option may be a path
    stored = replace(calibrated, caveat=calibrated.caveat.replace(name, public_name)).to_json()
    facts = GuardFacts(
        detector=public_name,
        classes=run.data.classes,
        **resizing,
        **{key: stored[key] for key in ("threshold", "keep", "promise")},
        training_features=holds,
        contents=CONTENTS[holds],
        versions={package: version(package) for package in ("spood", "torch", "onnx")},
        calibration=stored,
    )
    try:
        program = trace(subject, restored, prepare, calibrated.threshold, torch.tensor(expected.pixels[[0, -1]]))
        files = {ONNX: as_onnx(program), PT2: as_pt2(program)}
        guard, session = Guard(facts, files[PT2]), onnx_session(files[ONNX])
    except Exception as error:
        raise InputError(f"Cannot export {name} on this network: {_cause(error)}.") from error

    runtimes = {ONNX: lambda x: session.run(None, {INPUT: x}), PT2: lambda x: guard(torch.tensor(x))}
    agreement = {file: compare(file, runtimes[file], expected, calibrated.threshold) for file in files}
    checked = {"on": expected.kind, "images": len(expected.pixels)} | agreement
    guard.facts = replace(facts, checked=checked, sha256=digests(files))
    write_guard(out, guard.facts, files)
    return guard


def _holds_features(detector: Detector, spec: Spec, run: Run) -> bool | None:
    """The mean of a class with one image counts too."""
    if detector.keeps_features or (detector.learns and 1 in map(sum, run.data.train_counts or [])):
        return True
    return None if detector.learns and not spec.built_in else False


def _cause(error: Exception) -> str:
    if "Constraints violated" in str(error) or "data-dependent" in str(error):
        return "what it computes depends on the size of the batch or branches on values, so it is not one graph"
    return reason(error.__cause__ if isinstance(error.__cause__, Exception) else error)
