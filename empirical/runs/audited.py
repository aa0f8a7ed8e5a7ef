"""What an audit takes from the model itself: its weights, and which of its logits speak for the data's classes."""

import warnings
from dataclasses import replace

from empirical.models.labels import Labels, match
from empirical.models.loader import OWN, loader_for
from empirical.settings import Settings
from empirical.tasks.examples import given_classes
from empirical.tasks.loading import find_task, missing_files
from theory.support.errors import InputError


def with_weights_and_classes(asked: Settings) -> Settings:
    loader = loader_for(asked.arch)
    if asked.weights is None and asked.arch == Settings.arch:  # it may be that no model was named
        raise InputError("Give the network to audit: --model, with --weights FILE if it brings none, or --weights own.")
    weights = loader.pretrained_weights() if asked.weights in (None, OWN) else asked.weights
    if weights is None or weights == "none":
        raise InputError("An audit needs the network's weights: give --weights FILE.")
    asked, labels = replace(asked, weights=weights), loader.labels_under(weights)
    if labels is None:
        raise InputError(
            f"{asked.arch} is a backbone with no head, so it predicts nothing that could be audited. Give it one with "
            f"`spood empirical run --probe --model {asked.arch}`, or let a detector read it: knn@frozen={asked.arch}"
        )
    if asked.logits:
        return _with_logits(asked, labels)
    if not labels and not any("=" in name for name in asked.classes or ()):
        return asked
    in_data = _classes_in_data(asked)
    if (logits := match(given_classes(asked) or in_data, labels, in_data, told=bool(asked.classes))) is None:
        return asked
    return _with_logits(replace(asked, classes=tuple(logits), logits=tuple(logits.values())), labels)


def _with_logits(asked: Settings, labels: Labels) -> Settings:
    """The classes follow the order of the logits, so that the network is altered only to leave some out."""
    classes, logits = given_classes(asked), asked.logits or ()
    if not len(set(logits)) == len(logits) == len(classes) or min(logits) < 0:
        raise InputError(f"--logits must give each of --classes an index of its own, not {logits}.")
    logits, classes = zip(*sorted(zip(logits, classes, strict=True)), strict=True)
    if len(logits) < len(labels):
        warnings.warn(f"The model has {len(labels):,} classes. It is audited on {len(logits)} alone.", stacklevel=2)
    return replace(asked, classes=classes, logits=None if logits == tuple(range(len(labels))) else logits)


def _classes_in_data(asked: Settings) -> tuple[str, ...]:
    with warnings.catch_warnings(action="ignore"):  # they are given when the task is loaded
        task = find_task(replace(asked, classes=None))
        if lines := missing_files(task, []):
            raise InputError(" ".join(lines))
        return task.load(as_listed=True).classes
