"""The training defaults of each protocol, and the part of the settings that shapes the weights."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from empirical.code_files import file_digest
from empirical.data.preprocessing import input_side
from empirical.fingerprint import fingerprint
from empirical.models.loader import OWN, OwnInput, WholeLoader, loader_for, split_weights
from empirical.objectives.defaults import OPTIONS_BY_TASK, OWN_DEFAULTS
from empirical.settings import WEIGHTS, Settings, affecting
from empirical.specs import Spec
from empirical.tasks.loading import find_task
from empirical.tasks.task import TaskData
from theory.support.errors import InputError

FROM_SCRATCH = {"optimizer": "sgd", "lr": 0.01, "weight_decay": 1e-3, "batch_size": 256}
FINE_TUNING = {"optimizer": "sgd", "lr": 1e-3, "weight_decay": 1e-2, "batch_size": 128}  # by validation loss
PROBE = {"optimizer": "sgd", "lr": 0.01, "weight_decay": 1e-3, "batch_size": 128}  # by validation loss
RELEASED = {"optimizer": "adam", "lr": 1e-4, "weight_decay": 5e-3, "batch_size": 256}

# Any other setting joins a recipe only away from its default, so that declaring a new one renames no stored folder.
IN_EVERY_RECIPE = ("protocol", "epochs", "fast", "compile")


def with_network_defaults(asked: Settings, audit: bool) -> Settings:
    """Fill in what the network says of its own input. One that is trained from scratch has no habits yet."""
    loader = loader_for(asked.arch)
    if isinstance(loader, WholeLoader) and not (audit and asked.weights == OWN):
        raise InputError(
            f"The network ({asked.arch}) comes whole, so it takes no --weights, and can be audited, but not trained. "
            "To train it, build it in a function, and give --model file.py:function."
        )
    if asked.weights in (None, OWN) and loader.pretrained_weights() == OWN:
        asked = replace(asked, weights=OWN)
    elif asked.weights == OWN:
        raise InputError(f"{asked.arch} comes with no weights of its own. Leave --weights out, or give a file.")
    if asked.weights == "none" or not (asked.weights or asked.probe or find_task(asked).pretrained):
        return asked
    loader.check_told()
    if asked.transform is not None:
        return asked
    own = loader.pretrained_input() if audit and asked.weights == loader.pretrained_weights() else loader.own_input()
    if own == OwnInput():
        return asked
    filled = _where_unset(asked, {"mean": own.mean, "std": own.std})
    if asked.input_size is None and own.input_size:
        task = find_task(asked)
        differs_from_task = own.input_size != input_side(task.preprocessing) and (task.pretrained or own.only_that_size)
        if audit or differs_from_task:
            filled |= _where_unset(asked, {"input_size": own.input_size, "resize": own.resize})
        if audit:  # training adapts to any
            filled |= _where_unset(asked, {"interpolation": own.interpolation})
        if (audit or own.cropping == "stretched") and filled.get("resize"):
            filled |= _where_unset(asked, {"cropping": own.cropping})
    return replace(asked, **filled)


def with_protocol_defaults(asked: Settings, task: TaskData) -> Settings:
    """Fill in the defaults that all objectives share, and make every path absolute."""
    weights = asked.weights or (_imagenet_weights(asked.arch) if task.pretrained or asked.probe else "none")
    defaults: dict[str, Any] = FROM_SCRATCH if weights == "none" else FINE_TUNING
    if asked.protocol == "released":
        defaults = RELEASED
    return replace(
        asked,
        **_where_unset(asked, PROBE if asked.probe else defaults),
        r=task.r,
        weights=_absolute(weights) if _is_file(weights) else weights,
        dataset=task.dataset,
        data_dir=str(Path(asked.data_dir).expanduser().absolute()),
        masks=asked.masks and str(Path(asked.masks).expanduser().absolute()),
        arch=loader_for(asked.arch).absolute(),
        transform=asked.transform and Spec.parse(asked.transform).absolute(),
        objective=Spec.parse(asked.objective).absolute(),
    )


def with_objective_defaults(asked: Settings, usual: Settings) -> Settings:
    objective = Spec.parse(usual.objective)
    options = OPTIONS_BY_TASK.get((objective.name, usual.dataset), {})
    unset = "".join(f"@{name}={value}" for name, value in options.items() if name not in objective.options)
    own_defaults = OWN_DEFAULTS[objective.name](usual) if objective.name in OWN_DEFAULTS else {}
    return replace(usual, objective=usual.objective + unset, **_where_unset(asked, own_defaults))


def recipe(settings: Settings, initial_weights: str) -> dict[str, Any]:
    """What shapes the weights, apart from the data, the objective and the seed."""
    changed = [name for name in affecting(WEIGHTS) if getattr(settings, name) != getattr(Settings, name)]
    values = {name: getattr(settings, name) for name in [*IN_EVERY_RECIPE, *changed]}
    return values | {"arch": loader_for(settings.arch).identity(), "weights": initial_weights}


def weights_identity(settings: Settings) -> str:
    assert settings.weights
    if settings.weights == OWN:
        return fingerprint(loader_for(settings.arch).identity())
    if not _is_file(settings.weights):
        return settings.weights
    file, part = split_weights(settings.weights)
    if not Path(file).is_file():
        raise InputError(f"There is no weights file {file}. Give a file, hf:REPO, or none.")
    return _with_part(file_digest(Path(file)), part)


def _absolute(weights: str) -> str:
    file, part = split_weights(weights)
    return _with_part(str(Path(file).resolve()), part)


def _with_part(file: str, part: str | None) -> str:
    return f"{file}@{part}" if part else file


def _where_unset(asked: Settings, defaults: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in defaults.items() if getattr(asked, name) is None}


def _is_file(weights: str) -> bool:
    return weights not in ("none", OWN) and not weights.startswith("hf:")


def _imagenet_weights(arch: str) -> str:
    if weights := loader_for(arch).pretrained_weights():
        return weights
    raise InputError(
        f"No pretrained weights are known for {arch!r}. Choose one of torchvision's ResNets or densenet121, name a "
        "timm model with a tag that is on the hub (timm:resnet18.a1_in1k), or give --weights FILE, hf:REPO or none."
    )
