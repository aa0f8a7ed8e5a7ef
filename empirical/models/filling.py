"""A classifier with its weights."""

from contextlib import suppress
from dataclasses import replace

import torch

from empirical.models.classifier import Classifier
from empirical.models.loader import loader_for, split_weights
from empirical.models.weights import load_weights, read_weights
from theory.support.errors import InputError


def to_train(arch: str, weights: str, n_classes: int, device: torch.device) -> Classifier:
    """The given weights, if there are any, under a new head."""
    loader = loader_for(arch)
    classifier = loader.load(n_classes, device)
    if weights != "none":
        contents, ignored = loader.converted_weights(weights, n_classes), loader.training_only_layers()
        load_weights(classifier.model, weights, new_head=classifier.last_linear, ignored=ignored, contents=contents)
    return classifier


def trained(arch: str, weights: str, n_classes: int, device: torch.device, standardised: bool = False) -> Classifier:
    """Two classes may have been told apart by a single logit, which the weights show."""
    loader = loader_for(arch)
    contents = read_weights(split_weights(weights)[0])

    def with_outputs(width: int) -> Classifier:
        classifier = replace(loader.load(width, device), n_classes=n_classes)
        if standardised:
            classifier.standardise_head()
        load_weights(classifier.model, weights, ignored=loader.training_only_layers(), contents=contents)
        return classifier

    try:
        return with_outputs(n_classes)
    except InputError:
        if n_classes == 2:
            with suppress(InputError):
                return with_outputs(1)
        raise
