"""Whether a guard's files give what spood gives."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from empirical.data.sampling import generator, sample
from empirical.detectors import Scored
from empirical.progress import advancing, progress
from empirical.runs.stored_code import settings_here
from empirical.store.run import Run
from empirical.tasks import load_task
from theory.support.errors import InputError

MOST_IMAGES, GENERATED, BATCH = 500, 17, 16
TOLERANCE = 1e-3  # of a value's size, plus the spread of the validation set's
JUMPS = 0.005  # the share of scores that may differ by more: some jump where two classes or groups are equally near


@dataclass(frozen=True)
class Expected:
    """Some images, and what spood makes of them."""

    kind: str  # "validation" or "generated"
    pixels: np.ndarray
    logits: np.ndarray
    scores: np.ndarray


def expected_of(run: Run, name: str, shape: Sequence[int], score: Callable[..., Scored], **how: Any) -> Expected:
    """The validation images, with the very scores that set the threshold. If they are gone, noise is scored now.

    `how` is as for `settings_here`.
    """
    assert run.val
    try:
        here = replace(settings_here(run, ["dataset"], **how), spurious_ood=(), nonspurious_ood=())
        with warnings.catch_warnings(action="ignore"):  # the run has given them
            val = load_task(here, audit=run.audit).val
        if not val or run.val.fingerprint not in (val.fingerprint, *run.sets_of(val.images.fingerprint)):
            raise InputError("They have changed since the run was made.")
    except (InputError, OSError) as error:
        warnings.warn(f"The guard is checked on generated images, not the validation images. {error}", stacklevel=2)
        pixels = generator("guard").randint(256, size=(GENERATED, *shape), dtype=np.uint8)
        scored = score(pixels)
        return Expected("generated", pixels, scored.logits, scored.scores[name])
    rows = sample(len(val), MOST_IMAGES, "guard")
    return Expected("validation", val.images.pixels()[rows], run.val.outputs.logits[rows], run.val.scores(name)[rows])


def compare(file: str, run_file: Callable[[np.ndarray], Any], expected: Expected, threshold: float) -> dict[str, Any]:
    """Refuse a file that disagrees. `run_file` is given one image first, and then batches."""
    batches = np.split(expected.pixels, range(1, len(expected.pixels), BATCH))
    with progress(f"Checking {file}", len(expected.pixels)) as advance:
        logits, scores, accepted = map(np.concatenate, zip(*map(run_file, advancing(batches, advance)), strict=True))
    close = _close(scores, expected.scores) & _close(logits, expected.logits).all(axis=1)
    if (wrong := int((~close | (accepted != (scores >= threshold))).sum())) > JUMPS * len(scores):
        raise InputError(
            f"{file} disagrees with spood on {wrong:,} of {len(scores):,} {expected.kind} images, so no guard was "
            "written. The network or the detector may draw random numbers, or compute in half precision."
        )
    differences = np.abs(scores - expected.scores, where=scores != expected.scores, out=np.zeros(len(scores)))
    other_verdicts = (accepted != (expected.scores >= threshold)) & (expected.scores != threshold)
    return {"largest_difference": float(np.nan_to_num(differences).max()), "other_verdicts": int(other_verdicts.sum())}


def _close(values: np.ndarray, expected: np.ndarray) -> np.ndarray:
    finite = expected[np.isfinite(expected)]
    return np.isclose(values, expected, rtol=TOLERANCE, atol=TOLERANCE * np.median(abs(finite - np.median(finite))))
