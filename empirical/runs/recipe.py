"""The training defaults of each protocol, and the part of the settings that shapes the weights."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from empirical.models.loader import loader_for
from empirical.objectives.defaults import OWN_DEFAULTS
from empirical.settings import WEIGHTS, Settings, affecting
from empirical.specs import Spec
from empirical.tasks.task import TaskData
from theory.support.errors import InputError

FROM_SCRATCH = {"optimizer": "sgd", "lr": 0.01, "weight_decay": 1e-3, "batch_size": 256}
FINE_TUNING = {"optimizer": "sgd", "lr": 1e-3, "weight_decay": 1e-2, "batch_size": 128}  # by validation loss
RELEASED = {"optimizer": "adam", "lr": 1e-4, "weight_decay": 5e-3, "batch_size": 256}

# Any other setting joins a recipe only away from its default, so that declaring a new one renames no stored folder.
IN_EVERY_RECIPE = ("protocol", "epochs", "fast", "compile")


def with_protocol_defaults(asked: Settings, task: TaskData) -> Settings:
    """Fill in the defaults that all objectives share, and make every path absolute."""
    weights = asked.weights or (_imagenet_weights(asked.arch) if task.pretrained else "none")
    defaults: dict[str, Any] = FROM_SCRATCH if weights == "none" else FINE_TUNING
    return replace(
        asked,
        **_where_unset(asked, RELEASED if asked.protocol == "released" else defaults),
        r=task.r,
        weights=str(Path(weights).resolve()) if _is_file(weights) else weights,
        dataset=task.dataset,
        data_dir=str(Path(asked.data_dir).expanduser().absolute()),
        arch=loader_for(asked.arch).absolute(),
        transform=asked.transform and Spec.parse(asked.transform).absolute(),
        objective=Spec.parse(asked.objective).absolute(),
    )


def with_objective_defaults(asked: Settings, usual: Settings) -> Settings:
    own_defaults = OWN_DEFAULTS.get(Spec.parse(asked.objective).name)
    return replace(usual, **_where_unset(asked, own_defaults(usual))) if own_defaults else usual


def recipe(settings: Settings, initial_weights: str) -> dict[str, Any]:
    """What shapes the weights, apart from the data, the objective and the seed."""
    changed = [name for name in affecting(WEIGHTS) if getattr(settings, name) != getattr(Settings, name)]
    values = {name: getattr(settings, name) for name in [*IN_EVERY_RECIPE, *changed]}
    return values | {"arch": loader_for(settings.arch).identity(), "weights": initial_weights}


def weights_identity(settings: Settings) -> str:
    assert settings.weights
    if not _is_file(settings.weights):
        return settings.weights
    if not Path(settings.weights).is_file():
        raise InputError(f"There is no weights file {settings.weights}. Give a file, hf:REPO, or none.")
    with Path(settings.weights).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _where_unset(asked: Settings, defaults: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in defaults.items() if getattr(asked, name) is None}


def _is_file(weights: str) -> bool:
    return weights != "none" and not weights.startswith("hf:")


def _imagenet_weights(arch: str) -> str:
    if weights := loader_for(arch).pretrained_weights():
        return weights
    raise InputError(
        f"No pretrained weights are known for {arch!r}. Choose one of torchvision's ResNets or densenet121, name a "
        "timm model with its tag (timm:resnet18.a1_in1k), or give --weights FILE, hf:REPO or none."
    )
