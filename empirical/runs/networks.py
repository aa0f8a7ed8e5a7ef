"""A run's networks: the one that it stores, and the one that its training began from."""

import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from empirical.data.preprocessing import Preprocessing
from empirical.detectors import Subject
from empirical.models.classifier import Classifier
from empirical.models.filling import to_train, trained
from empirical.models.loader import OWN, WholeLoader, kept_in, loader_for
from empirical.runs.backbone import Backbone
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
    try:
        safe_open(folder.weights_file, "pt")
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"{folder.weights_file} is missing or damaged. Restore it from a copy, or delete {folder.record_file} and "
            "repeat the command that made the run."
        ) from error
    if network.head == "probe":
        if settings.weights == OWN:
            _check_unchanged(folder, settings)
        return Backbone(settings, n_classes, device).with_head(folder)
    arch = kept_in(folder.path) or settings.arch
    if isinstance(loader_for(arch), WholeLoader):
        if not kept_in(folder.path) and weights_identity(settings) != network.initial_weights:
            raise InputError(f"That is not the network that {folder.path} was made of. Audit it anew.")
        return trained(arch, OWN, n_classes, device, logits=settings.logits)
    return trained(arch, str(folder.weights_file), n_classes, device, network.head == "standardised")


def make_subject(
    classifier: Classifier, settings: Settings, preprocessing: Preprocessing, audit: bool, folder: Folder
) -> Subject:
    """A network that spood trained has a known head, and a frozen backbone if it began from pretrained weights."""
    pretrained = not audit and settings.weights != "none"

    def frozen() -> nn.Module:
        """A probe's own backbone is unchanged, so one forward pass serves for both."""
        return classifier.model if settings.probe else _initial_network(folder, settings)

    return Subject(
        classifier,
        std=preprocessing.std,
        mean=None if preprocessing.transform else preprocessing.mean,
        taps=settings.taps,
        head=settings.head or (None if audit else classifier.last_linear),
        frozen=frozen if pretrained else None,
        fast=settings.fast,
    )


def _initial_network(folder: Folder, settings: Settings) -> nn.Module:
    assert settings.weights
    _check_unchanged(folder, settings)
    return to_train(settings.arch, settings.weights, _facts(folder)[1], torch.device("cpu")).model


def _check_unchanged(folder: Folder, settings: Settings) -> None:
    """A run keeps no copy of the weights that it began from."""
    source = settings.arch if settings.weights == OWN else settings.weights
    try:
        unchanged = weights_identity(settings) == _facts(folder)[0].initial_weights
    except InputError as error:
        raise InputError(f"{folder.path} needs the weights that it was trained from. {error}") from error
    if not unchanged:
        raise InputError(f"{source} is no longer the file that {folder.path} was trained from. Restore it.")


def _facts(folder: Folder) -> tuple[NetworkFacts, int]:
    record = folder.read_record()
    return NetworkFacts(**record["network"]), len(DataFacts(**record["data"]).classes)
