"""A run's networks: the one that it stores, and the one that its training began from."""

from functools import partial

import torch
from torch import nn

from empirical.data.preprocessing import Preprocessing
from empirical.detectors import Subject
from empirical.models.classifier import Classifier
from empirical.models.loader import loader_for
from empirical.models.weights import load_weights
from empirical.runs.recipe import weights_identity
from empirical.settings import Settings
from empirical.store.folder import Folder
from empirical.store.schema import DataFacts, NetworkFacts
from theory.support.errors import InputError


def stored_classifier(folder: Folder, settings: Settings, device: torch.device) -> Classifier:
    """Scores always come from this, even straight after training.

    Training leaves the weights in another memory layout, in which a convolution rounds differently. A score would
    then depend on whether its network had just been trained or had been loaded.
    """
    network, n_classes = _facts(folder)
    classifier = loader_for(settings.arch).load(n_classes, device)
    if network.head == "standardised":
        classifier.standardise_head()
    load_weights(classifier.model, folder.weights_file)
    return classifier


def make_subject(
    classifier: Classifier, settings: Settings, preprocessing: Preprocessing, audit: bool, folder: Folder
) -> Subject:
    """A network that spood trained has a known head, and a frozen backbone if it began from pretrained weights."""
    pretrained = not audit and settings.weights != "none"
    return Subject(
        classifier,
        std=preprocessing.std,
        taps=settings.taps,
        head=settings.head or (None if audit else classifier.last_linear),
        frozen=partial(_initial_network, folder, settings) if pretrained else None,
        fast=settings.fast,
    )


def _initial_network(folder: Folder, settings: Settings) -> nn.Module:
    assert settings.weights
    network, n_classes = _facts(folder)
    if weights_identity(settings) != network.initial_weights:
        raise InputError(f"{settings.weights} is no longer the file that {folder.path} was trained from. Restore it.")
    classifier = loader_for(settings.arch).load(n_classes, torch.device("cpu"))
    load_weights(classifier.model, settings.weights, except_layer=classifier.last_linear)
    return classifier.model


def _facts(folder: Folder) -> tuple[NetworkFacts, int]:
    record = folder.read_record()
    return NetworkFacts(**record["network"]), len(DataFacts(**record["data"]).classes)
