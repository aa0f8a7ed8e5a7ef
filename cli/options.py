"""The options that fill `Settings`, declared once for every command that takes them."""

import inspect
import json
import tomllib
from collections.abc import Callable, Collection, Iterable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from empirical.names import DETECTORS, OBJECTIVES, TASKS
from empirical.settings import Settings
from theory.errors import InputError, choose


class Option(NamedTuple):
    kind: type  # of one value
    help: str
    shape: str = "one"  # or "commas" (a,b,c), or "repeated" (the option given again)


DATA = {
    "dataset": Option(str, f"{', '.join(TASKS)}, or a manifest CSV."),
    "r": Option(float, "Correlation of label and environment in training. Default: the task's."),
    "seed": Option(int, "Seeds the training data, the initial weights and the batches."),
    "protocol": Option(str, "controlled, or released for what the authors' code does."),
    "data_dir": Option(str, "Folder that holds the data sets."),
    "variant": Option(str, "Waterbirds: ready-made or composed."),
    "id_digits": Option(int, "ColorMNIST: the classes. Default: 0,1.", "commas"),
    "ood_digits": Option(int, "ColorMNIST: the OOD digits. Default: 5,6,7,8,9.", "commas"),
    "classes": Option(str, "The labels, in the order of the logits.", "commas"),
    "holdout_class": Option(str, "A manifest's label that is not trained on, to use as spurious OOD.", "repeated"),
    "skip_broken": Option(bool, "Leave out images that cannot be decoded."),
    "input_size": Option(int, "Side of the network's input, in pixels."),
    "resize": Option(int, "Resize the shorter side to this, then crop the centre to the input size."),
    "mean": Option(float, "Channel means to subtract, on a scale of 0 to 1.", "commas"),
    "std": Option(float, "Channel standard deviations to divide by.", "commas"),
    "transform": Option(str, "module:function from a PIL image to a tensor, in place of size, mean and std."),
}
NETWORK = {
    "arch": Option(str, "A torchvision classifier, timm:NAME or module:function."),
    "weights": Option(str, "A weights file, hf:REPO, or none. Default for training: ImageNet's, except on ColorMNIST."),
    "taps": Option(str, "Layers that feature detectors read. Built in for ResNets.", "commas"),
    "head": Option(str, "The layer whose input is the penultimate feature. Built in for ResNets."),
}
TRAINING = {
    "objective": Option(str, f"{', '.join(OBJECTIVES)} or file.py:Class, with options as in irm@weight=10."),
    "epochs": Option(int, "Passes over the training set."),
    "optimizer": Option(str, "sgd, nesterov or adam. Default: the protocol's."),
    "lr": Option(float, "Learning rate at the start of the cosine schedule. Default: the protocol's."),
    "weight_decay": Option(float, "Default: the protocol's."),
    "batch_size": Option(int, "Default: the protocol's."),
    "compile": Option(bool, "Use torch.compile. Default: on a GPU, for runs long enough to repay it."),
    "checkpoint_every": Option(float, "Seconds between checkpoints."),
}
EVALUATION = {
    "detectors": Option(str, f"{', '.join(DETECTORS)} or file.py:Class, with options as in knn@k=10@frozen.", "commas"),
    "spurious_ood": Option(str, "A name or a folder of images, in place of the task's sets; or none.", "repeated"),
    "nonspurious_ood": Option(str, "A name or a folder of images, in place of the task's sets; or none.", "repeated"),
    "half": Option(str, "Evaluate on all of the test and OOD sets, or on their dev or test half."),
    "device": Option(str, "auto, cpu, cuda, or a list such as cuda:0,cuda:2."),
    "fast": Option(bool, "The fast path; without it, everything is plain float32 PyTorch."),
}
OPTIONS = DATA | NETWORK | TRAINING | EVALUATION

Config = Annotated[Path | None, typer.Option(help="A TOML or JSON file of these settings. Options override it.")]
Command = Callable[..., None]


def settings_options(
    names: Iterable[str], lists: Iterable[str] = (), required: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Give a command these options and `--config`. Its `given` parameter receives the values that the user set."""
    options = {name: OPTIONS[name] for name in names}
    for name in lists:
        options[name] = Option(options[name].kind, f"A comma list. {options[name].help}", "commas")

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_options(config: Path | None, **arguments: Any) -> None:
            typed = {name: value for name in options if (value := arguments.pop(name)) is not None}
            values = (_read_config(config, options) if config else {}) | typed
            if missing := [f"--{name}" for name in required if name not in values]:
                raise InputError(f"Give {', '.join(missing)}.")
            command(given={name: _parse(name, options[name], value) for name, value in values.items()}, **arguments)

        own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != "given"]
        annotations = {name: _annotation(name, option, name in required) for name, option in options.items()} | {
            "config": Config
        }
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in annotations.items()
        ]
        with_options.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
        return with_options

    return decorate


def _annotation(name: str, option: Option, required: bool) -> Any:
    default = getattr(Settings, name)
    shown = ",".join(default) if isinstance(default, tuple) else default
    text = option.help if default in (None, ()) or option.kind is bool else f"{option.help} Default: {shown}."
    if required:
        text = f"{option.help.partition(' Default')[0]} Required."
    if option.kind is bool:
        return Annotated[bool | None, typer.Option(help=text)]
    metavar = {"one": option.kind.__name__.upper(), "commas": "A,B", "repeated": "NAME"}[option.shape]
    details = typer.Option(f"--{name.replace('_', '-')}", help=text, metavar=metavar)
    return Annotated[list[str] | None, details] if option.shape == "repeated" else Annotated[str | None, details]


def _parse(name: str, option: Option, value: Any) -> Any:
    """Check and convert what was typed, or what a file holds."""
    if option.shape == "commas" and isinstance(value, str):
        value = [part.strip() for part in value.split(",") if part.strip()]
    values = value if isinstance(value, list) and option.shape != "one" else [value]
    if name in ("spurious_ood", "nonspurious_ood", "detectors") and values == ["none"]:
        return ()
    try:
        if not values and name not in ("spurious_ood", "nonspurious_ood", "detectors", "holdout_class"):
            raise ValueError
        if any(isinstance(each, bool) != (option.kind is bool) or isinstance(each, list | dict) for each in values):
            raise ValueError
        parsed = tuple(each if option.kind is bool else option.kind(str(each)) for each in values)
    except ValueError:
        wanted = {int: "whole numbers", float: "numbers", bool: "true or false", str: "text"}[option.kind]
        one = " (one; `sweep` takes lists)" if option.shape == "one" and name in ("r", "seed") else ""
        raise InputError(f"--{name.replace('_', '-')} takes {wanted}{one}, not {value!r}.") from None
    return parsed[0] if option.shape == "one" else parsed


def _read_config(path: Path, options: dict[str, Option]) -> dict[str, Any]:
    from theory.delimited import read_text

    text = read_text(path)
    try:
        values = json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    if not isinstance(values, dict) or not values:
        raise InputError(f"{path} must hold settings by name.")
    named = {key.strip().lower().replace("-", "_"): value for key, value in values.items() if value is not None}
    return {choose("setting", key, options): value for key, value in named.items()}
