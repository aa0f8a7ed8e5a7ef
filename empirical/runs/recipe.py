"""The training defaults of each protocol, and the fingerprints that decide what can be reused."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from empirical import names
from empirical.settings import Settings
from empirical.tasks.task import Task
from theory.errors import InputError

FROM_SCRATCH = {"optimizer": "sgd", "lr": 0.01, "weight_decay": 1e-3, "batch_size": 256}
FINE_TUNING = {"optimizer": "sgd", "lr": 1e-3, "weight_decay": 1e-2, "batch_size": 128}  # by validation loss
RELEASED = {"optimizer": "adam", "lr": 1e-4, "weight_decay": 5e-3, "batch_size": 256}
BY_OBJECTIVE: dict[str, dict[str, Any]] = {
    "ascood": {"optimizer": "nesterov", "lr": 0.01, "weight_decay": 5e-4, "batch_size": 128},
}

# The hub holds torchvision's ImageNet weights for these, under torchvision's own keys.
ON_THE_HUB = (
    *("resnet18", "resnet34", "resnet50", "resnet101", "resnet152"),
    *("resnext50_32x4d", "resnext101_32x8d", "wide_resnet50_2", "wide_resnet101_2", "densenet121"),
)


def resolve(settings: Settings, task: Task, *, own_defaults: bool = True) -> Settings:
    """Fill in every default and make every path absolute. Some objectives bring their own optimiser settings."""
    weights = settings.weights or (_imagenet_weights(settings.arch) if task.pretrained else "none")
    defaults: dict[str, Any] = FROM_SCRATCH if weights == "none" else FINE_TUNING
    if settings.protocol == "released":
        defaults = RELEASED
    if own_defaults:
        objective = names.Spec.parse(settings.objective).name
        defaults = defaults | BY_OBJECTIVE.get(objective, {})
        if objective == "irm" and (settings.optimizer or defaults["optimizer"]) != "adam":
            defaults["lr"] = _irm_rate(settings.batch_size or defaults["batch_size"])
    return replace(
        settings,
        **{name: value for name, value in defaults.items() if getattr(settings, name) is None},
        r=task.r,
        weights=str(Path(weights).resolve()) if _is_file(weights) else weights,
        dataset=settings.dataset
        if settings.dataset in names.TASKS
        else str(Path(settings.dataset).expanduser().absolute()),
        data_dir=str(Path(settings.data_dir).expanduser().absolute()),
        arch=settings.arch if settings.arch.startswith("timm:") else absolute(settings.arch),
        transform=settings.transform and absolute(settings.transform),
        objective=absolute(settings.objective),
    )


def recipe(settings: Settings, initial_weights: str) -> dict[str, Any]:
    """What shapes the weights, apart from the data, the objective and the seed."""
    plain = ("protocol", "epochs", "optimizer", "lr", "weight_decay", "batch_size", "fast", "compile")
    arch = settings.arch if settings.arch.startswith("timm:") else identity(settings.arch)
    return {name: getattr(settings, name) for name in plain} | {"arch": arch, "weights": initial_weights}


def absolute(text: str) -> str:
    """A spec that names the same code from any working folder."""
    name = names.Spec.parse(text).name
    where, _, attribute = name.rpartition(":")
    if not where or not (where.endswith(".py") or names.source_file(name) == Path(f"{where}.py").resolve()):
        return text
    return f"{names.source_file(name)}:{attribute}{text.strip().removeprefix(name)}"


def identity(text: str) -> list[Any]:
    """A spec's meaning: the same wherever a user's file lies, and different once it is edited."""
    spec = names.Spec.parse(text)
    source = names.source_digest(spec.name) if ":" in spec.name else None
    return [spec.name.rpartition(":")[2], source, repr(sorted(spec.options.items()))]


def weights_identity(settings: Settings) -> str:
    assert settings.weights
    if not _is_file(settings.weights):
        return settings.weights
    if not Path(settings.weights).is_file():
        raise InputError(f"There is no weights file {settings.weights}. Give a file, hf:REPO, or none.")
    with Path(settings.weights).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _irm_rate(batch_size: int) -> float:
    """IRM divides its risk by 100, so SGD needs a high rate; but a small batch's noisy penalty diverges at that."""
    return 0.01 * min(1, batch_size / 128)


def _is_file(weights: str) -> bool:
    return weights != "none" and not weights.startswith("hf:")


def _imagenet_weights(arch: str) -> str:
    if arch in ON_THE_HUB:
        return f"hf:timm/{arch}.tv_in1k"
    if arch.startswith("timm:") and "." in arch:
        return f"hf:timm/{arch.removeprefix('timm:')}"
    raise InputError(
        f"No pretrained weights are known for {arch!r}. Choose from {', '.join(ON_THE_HUB)}, name a timm model with "
        "its tag (timm:resnet18.a1_in1k), or give --weights FILE, hf:REPO or none."
    )
