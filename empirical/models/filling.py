"""A classifier with its weights."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch

from empirical.models.classifier import Classifier
from empirical.models.loader import OWN, WholeLoader, loader_for, split_weights
from empirical.models.weights import load_weights, read_weights, rows_of
from theory.support.errors import InputError


def to_train(arch: str, weights: str, n_classes: int, device: torch.device) -> Classifier:
    """The given weights, if there are any, under a new head."""
    loader = loader_for(arch)
    classifier = loader.load(n_classes, device)
    if weights != "none":
        contents, ignored = loader.converted_weights(weights, n_classes), loader.training_only_layers()
        source = arch if weights == OWN else weights
        load_weights(classifier.model, source, new_head=classifier.last_linear, ignored=ignored, contents=contents)
    return classifier


def trained(
    arch: str,
    weights: str,
    n_classes: int,
    device: torch.device,
    standardised: bool = False,
    logits: Sequence[int] | None = None,
) -> Classifier:
    """With its own head, or with those of its `logits` alone. Two classes may have been told apart by a single one."""
    loader = loader_for(arch)
    if isinstance(loader, WholeLoader):
        return _whole(loader.load(n_classes, device), logits)
    labels = loader.labels_under(weights)

    def with_outputs(width: int) -> Classifier:
        contents = loader.converted_weights(weights, width) or read_weights(split_weights(weights)[0])
        classifier = loader.load(width, device)
        if logits and not labels:
            classifier = loader.load(rows_of(classifier.last_linear, contents) or width, device)
        if standardised:
            classifier.standardise_head()
        source = arch if weights == OWN else weights
        load_weights(classifier.model, source, ignored=loader.training_only_layers(), contents=contents)
        if logits:
            classifier.keep_logits(logits)
        return replace(classifier, n_classes=n_classes)

    try:
        return with_outputs(len(labels) if labels else n_classes)
    except InputError:
        if n_classes == 2 and not labels:
            with suppress(InputError):
                return with_outputs(1)
        raise


def _whole(classifier: Classifier, logits: Sequence[int] | None) -> Classifier:
    if logits:  # on a copy, since the module may be the caller's own
        classifier = replace(classifier, model=copy.deepcopy(classifier.model))
        classifier.keep_logits(logits)
    return classifier
