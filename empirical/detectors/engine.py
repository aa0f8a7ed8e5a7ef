"""Fit and score many detectors at once. Each look at a set is one forward pass that all of them share."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from empirical.detectors.detector import SEEDS, Detector, Pass
from empirical.detectors.subject import Outputs, Subject
from empirical.models.randomness import RandomStream
from empirical.models.taps import Unsuitable
from theory.support.errors import InputError, listing

BatchSource = Iterable[Sequence[Tensor] | Tensor]  # of (x, y) or (x, y, env); for scoring, x alone will do
Failed = dict[str, Exception]  # by the detector's name

# Larger batches are split, which bounds the memory that taps take. On a CPU it also keeps maps in the cache.
VALUES_AT_ONCE = {"cpu": 8 * 3 * 224 * 224, "cuda": 64 * 3 * 224 * 224}
SET_NAMES = {"train": "training set", "val": "validation set", None: "set to score"}


@dataclass(frozen=True)
class Scored:
    """One row for each image, in the order of the batches."""

    logits: np.ndarray
    features: np.ndarray  # no columns if the head is not known
    scores: dict[str, np.ndarray]  # float64; higher means more in-distribution


class Overwritten(Unsuitable):
    """A detector has spoilt what the others were about to read, so they cannot go on."""


def fit(
    detectors: Mapping[str, Detector],
    subject: Subject,
    train: BatchSource | None = None,
    val: BatchSource | None = None,
    failed: Failed | None = None,
) -> Scored | None:
    """Fit the detectors in place. If that took a pass over `val`, return its scores; otherwise it is left unread.

    If `failed` is given, a detector that raises is entered there and left out, and the others go on.
    """
    train = train if train is None else _after_a_look(detectors, subject, train)
    _refuse_ruled_out(detectors, subject, train is not None, val is not None)
    steps = {name: _Steps(name, detector, "fit", failed) for name, detector in detectors.items()}
    plans = {name: _plan(name, detector, subject) for name, detector in detectors.items()}
    waiting: dict[str, Pass] = {}
    val_scores: dict[str, np.ndarray] = {}
    scored = None

    def resume(name: str, answer: Any) -> None:
        try:
            waiting[name] = plans[name].send(answer)
        except StopIteration as finished:
            if finished.value is not None:
                val_scores[name] = finished.value

    def without_val_scores() -> list[str]:
        return [name for name in detectors if name not in val_scores and steps[name].alive]

    with subject.running():
        for name in detectors:
            steps[name].take(resume, name, None)
        while waiting or (scored and without_val_scores()):
            split = "train" if any(request.split == "train" for request in waiting.values()) else "val"
            requests = {name: waiting.pop(name) for name in list(waiting) if waiting[name].split == split}
            readers = {name: _Reader(steps[name], r.reduce, r.gradient) for name, r in requests.items()}
            ready = [name for name in without_val_scores() if split == "val" and name not in readers]
            readers |= {name: _score_reader(name, detectors[name], failed) for name in ready}
            batches = train if split == "train" else val
            if batches is None:
                raise InputError(f"{listing(requests)} cannot be fitted without a {SET_NAMES[split]}.")
            answers, seen = _one_pass(readers, subject, batches, split)
            val_scores |= _collected({name: readers[name] for name in ready}, answers)
            scored = seen or scored
            for name in requests:
                steps[name].take(resume, name, answers.pop(name))
    return scored and replace(scored, scores={name: val_scores[name] for name in detectors if steps[name].alive})


def score(
    detectors: Mapping[str, Detector], subject: Subject, batches: BatchSource, failed: Failed | None = None
) -> Scored:
    """The logits, the features and each fitted detector's scores. `failed` is as in `fit`."""
    detectors = {name: detector for name, detector in detectors.items() if name not in (failed or ())}
    batches = _after_a_look(detectors, subject, batches)
    _refuse_ruled_out(detectors, subject, True, True)
    if unfitted := [name for name, detector in detectors.items() if detector.learns and not detector.fitted]:
        raise InputError(f"Fit {listing(unfitted)} before scoring, or load a saved state.")
    readers = {name: _score_reader(name, detector, failed) for name, detector in detectors.items()}
    with subject.running():
        answers, scored = _one_pass(readers, subject, batches, None)
    assert scored is not None
    return replace(scored, scores=_collected(readers, answers))


def reason(error: Exception) -> str:
    """Why a detector failed, to stand after its name."""
    text = str(error) if isinstance(error, InputError) else f"it failed with {type(error).__name__}: {error}"
    return text.partition("\n")[0].rstrip(".")


class _Steps:
    """Runs one detector's code. It draws from random numbers of its own, so no other detector affects it."""

    def __init__(self, name: str, detector: Detector, stage: str, failed: Failed | None) -> None:
        self.name, self.detector, self.failed, self.random = name, detector, failed, RandomStream(SEEDS[stage])

    @property
    def alive(self) -> bool:
        return self.name not in (self.failed or ())

    def take(self, step: Callable[..., Any], *arguments: Any) -> Any:
        """What the step returns; None if the detector has failed, now or before."""
        try:
            if self.alive:
                with self.random.drawing():
                    return step(*arguments)
        except Exception as error:
            if self.failed is None or isinstance(error, Overwritten | torch.OutOfMemoryError):
                raise
            self.failed[self.name] = error
        return None


@dataclass(frozen=True)
class _Reader:
    """A detector, and what it does with each batch of a pass."""

    steps: _Steps
    reduce: Callable[[Outputs], Any]
    gradient: bool


def _plan(name: str, detector: Detector, subject: Subject) -> Generator[Pass, Any, np.ndarray | None]:
    detector.fitted = False
    val_scores = yield from detector.passes(subject)
    detector.fitted = True
    return None if val_scores is None else _as_array(name, [val_scores])


def _one_pass(
    readers: Mapping[str, _Reader], subject: Subject, batches: BatchSource, split: str | None
) -> tuple[dict[str, list[Any]], Scored | None]:
    """One pass over a set. Nothing waits for the device between the first batch and the last."""
    networks = {name: reader.steps.detector.network(subject) for name, reader in readers.items()}
    taps: dict[Subject, list[str]] = {subject: []}
    for name, reader in readers.items():
        taps.setdefault(networks[name], []).extend(reader.steps.detector.taps(networks[name]))
    differentiated = {
        network for name, reader in readers.items() if reader.gradient for network in (subject, networks[name])
    }
    answers: dict[str, list[Any]] = {name: [] for name in readers}
    logits, features, labels, checksums = [], [], [], []
    with ExitStack() as stack:
        stack.enter_context(RandomStream(SEEDS["batches"]).drawing())  # a loader may shuffle
        for network in taps:
            stack.enter_context(network.running())
        for x, *columns in _chunks(batches, subject.device, labelled=split is not None):
            outs = {network: network.forward(x, taps[network], network in differentiated) for network in taps}
            main = outs[subject]
            checksums.append(sum((out.penultimate.sum(1) for out in outs.values()), main.logits.sum(1)))
            if split != "train":
                logits.append(main.logits)
                features.append(main.penultimate)
            known: dict[str, Any] = {"logits": main.logits}
            if columns:
                labels.append(columns[0])
                known |= {"y": columns[0].clamp(0, main.logits.shape[1] - 1), "env": columns[1]}
                if len(labels) == 1:
                    _check_labels(labels[0], main.logits.shape[1])
            outs = {network: replace(out, **known) for network, out in outs.items()}
            for name, reader in readers.items():
                answers[name].append(reader.steps.take(_read_only, name, reader.reduce, outs[networks[name]]))
            classes = main.logits.shape[1]
            del outs, main
    if not checksums:
        raise InputError(f"The {SET_NAMES[split]} gave no images. Give a list or a loader that can be read repeatedly.")
    if broken := int((~torch.cat(checksums).isfinite()).sum()):
        raise InputError(
            f"The model gives NaN or infinite outputs for {broken} of the images in the {SET_NAMES[split]}. "
            "Check the images and the weights."
        )
    if labels:
        _check_labels(torch.cat(labels), classes)
    return answers, Scored(torch.cat(logits).cpu().numpy(), torch.cat(features).cpu().numpy(), {}) if logits else None


def _chunks(batches: BatchSource, device: torch.device, labelled: bool) -> Iterator[tuple[Tensor, ...]]:
    """Yield (x,) or (x, y, env) in pieces of bounded size."""
    for batch in [batches] if isinstance(batches, Tensor) else batches:
        x, *rest = (batch,) if isinstance(batch, Tensor) else batch
        if not isinstance(x, Tensor) or x.ndim < 2 or (labelled and not rest):
            raise InputError("Each batch must be tensors (images, labels) or (images, labels, environments).")
        if not len(x):
            continue
        columns = [x]
        if labelled:
            y = _indices("labels", rest[0], len(x), device)
            columns += [y, _indices("environments", rest[1], len(x), device) if rest[1:] else torch.zeros_like(y)]
        most = max(1, VALUES_AT_ONCE.get(device.type, VALUES_AT_ONCE["cpu"]) // x[0].numel())
        yield from zip(*(column.tensor_split(-(-len(x) // most)) for column in columns), strict=True)


def _indices(kind: str, values: Any, n: int, device: torch.device) -> Tensor:
    if not isinstance(values, Tensor) or values.is_floating_point() or values.numel() != n:
        raise InputError(f"The {kind} of a batch of {n} images must be a tensor of {n} integers.")
    return values.reshape(n).to(device, torch.long)


def _check_labels(y: Tensor, classes: int) -> None:
    found = y.unique().tolist()
    if found[0] < 0 or found[-1] >= classes:
        raise InputError(
            f"The labels include {listing(found, most=12)}, but the model has {classes} logits. "
            f"Number the classes from 0 to {classes - 1}, in the order of the logits."
        )


def _read_only(name: str, reduce: Callable[[Outputs], Any], out: Outputs) -> Any:
    shared = [each for each in (out.x, out.logits, out.penultimate, *out.taps.values()) if not each.is_inference()]
    versions = [tensor._version for tensor in shared]
    answer = reduce(out)
    if versions != [tensor._version for tensor in shared]:
        raise Overwritten(f"Detector {name!r} wrote to outputs that all detectors share. Work on a clone.")
    return answer


def _score_reader(name: str, detector: Detector, failed: Failed | None) -> _Reader:
    steps = _Steps(name, detector, "score", failed)
    return _Reader(steps, partial(_batch_scores, name, detector), "gradient" in detector.needs)


def _collected(readers: Mapping[str, _Reader], answers: Mapping[str, list[Tensor]]) -> dict[str, np.ndarray]:
    arrays = {name: reader.steps.take(_as_array, name, answers[name]) for name, reader in readers.items()}
    return {name: array for name, array in arrays.items() if array is not None}


def _batch_scores(name: str, detector: Detector, out: Outputs) -> Tensor:
    scores = detector.score(out)
    if not isinstance(scores, Tensor | np.ndarray) or scores.shape != (len(out.logits),):
        got = f"shape {tuple(scores.shape)}" if hasattr(scores, "shape") else type(scores).__name__
        raise Unsuitable(f"Detector {name!r} must return one score per image, shape ({len(out.logits)},), not {got}.")
    return torch.as_tensor(scores).detach()


def _as_array(name: str, parts: list[Tensor]) -> np.ndarray:
    scores = torch.cat(parts).cpu().double().numpy()
    if broken := np.isnan(scores).sum():
        raise InputError(f"Detector {name!r} gave NaN for {broken} of {len(scores)} images. Scores must be numbers.")
    return scores


def _after_a_look(detectors: Mapping[str, Detector], subject: Subject, batches: BatchSource) -> BatchSource:
    """The same batches. The subject is first shown an image, if it has yet to find layers that a detector may read."""
    if subject.has_seen_images or not any(detector.lacks_layers(subject) for detector in detectors.values()):
        return batches
    with RandomStream(SEEDS["batches"]).drawing():
        first = [batches] if isinstance(batches, Tensor) else list(islice(batches, 1))
    for (x,) in islice(_chunks(first, subject.device, labelled=False), 1):
        subject.forward(x[:2])
    return chain(first, batches) if isinstance(batches, Iterator) else batches


def _refuse_ruled_out(detectors: Mapping[str, Detector], subject: Subject, has_train: bool, has_val: bool) -> None:
    for name, detector in detectors.items():
        if why := detector.ruled_out(subject, has_train, has_val):
            raise InputError(f"Detector {name!r} cannot be used: {why}.")
