"""Everything that a user can set for a run, each declared once. Options, checks, keys and studies derive from it."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, fields
from enum import Enum, auto
from pathlib import Path
from typing import Any, Self

from empirical.names import DETECTORS, OBJECTIVES, PAPER_DETECTORS, TASKS
from empirical.specs import Spec
from theory.support.errors import InputError, choose


class Affects(Enum):
    """What a change to a setting changes."""

    IMAGES = auto()  # which images there are, with which labels. A run knows them by their content.
    PIXELS = auto()  # how an image becomes the network's input
    NETWORK = auto()  # the network, before any training
    WEIGHTS = auto()  # the training, and so the run's folder and its study
    OBJECTIVE = auto()  # likewise, but runs that differ in it are compared within a study
    SCORES = auto()  # which detectors are fitted, and what they read
    NOTHING = auto()  # only where or how the work is done


@dataclass(frozen=True)
class Declaration:
    help: str
    affects: Affects
    choices: Collection[str] = ()
    within: tuple[float, float] | None = None  # the least and the greatest value
    per_task: bool = False  # it applies only to the tasks that list it among their options
    repeated: bool = False  # the option is given again for each value, since a value may hold a comma
    may_be_empty: bool = False
    follows_request: bool = False  # a finished run can be evaluated with another value, and then remembers it


def setting(default: Any, help: str, affects: Affects, **details: Any) -> Any:
    return field(default=default, metadata={"declaration": Declaration(help, affects, **details)})


IMAGES, PIXELS, NETWORK, WEIGHTS, OBJECTIVE, SCORES, NOTHING = Affects
_OOD_SETS = "A name or a folder of images, in place of the task's sets; or none."


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`None` stands for the default of the task and the protocol."""

    dataset: str = setting(
        "colormnist", f"{', '.join(TASKS)}, a manifest CSV, or file.py:Class.", IMAGES, follows_request=True
    )
    r: float | None = setting(
        None, "Correlation of label and environment in training. Default: the task's.", IMAGES, per_task=True
    )
    seed: int = setting(
        0, "Seeds the training data, the initial weights and the batches.", IMAGES, within=(0, 2**32 - 1)
    )
    protocol: str = setting(
        "controlled",
        "controlled, or released for what the authors' code does.",
        IMAGES,
        choices=("controlled", "released"),
    )
    data_dir: str = setting("data", "Folder that holds the data sets.", IMAGES, follows_request=True)
    variant: str | None = setting(None, "Waterbirds: ready-made or composed.", IMAGES, per_task=True)
    id_digits: tuple[int, ...] | None = setting(None, "ColorMNIST: the classes. Default: 0,1.", IMAGES, per_task=True)
    ood_digits: tuple[int, ...] | None = setting(
        None, "ColorMNIST: the OOD digits. Default: 5,6,7,8,9.", IMAGES, per_task=True, follows_request=True
    )
    classes: tuple[str, ...] | None = setting(None, "The labels, in the order of the logits.", IMAGES)
    holdout_class: tuple[str, ...] = setting(
        (), "A manifest's label that is not trained on, to use as spurious OOD.", IMAGES, per_task=True, repeated=True
    )
    skip_broken: bool = setting(False, "Leave out images that cannot be decoded.", IMAGES, follows_request=True)
    spurious_ood: tuple[str, ...] | None = setting(None, _OOD_SETS, IMAGES, repeated=True, may_be_empty=True)
    nonspurious_ood: tuple[str, ...] | None = setting(None, _OOD_SETS, IMAGES, repeated=True, may_be_empty=True)
    half: str = setting(
        "all",
        "Evaluate on all of the test and OOD sets, or on their dev or test half.",
        IMAGES,
        choices=("all", "dev", "test"),
    )

    input_size: int | None = setting(None, "Side of the network's input, in pixels.", PIXELS, within=(1, math.inf))
    resize: int | None = setting(
        None, "Resize the shorter side to this, then crop the centre to the input size.", PIXELS
    )
    mean: tuple[float, ...] | None = setting(None, "Channel means to subtract, on a scale of 0 to 1.", PIXELS)
    std: tuple[float, ...] | None = setting(None, "Channel standard deviations to divide by.", PIXELS)
    transform: str | None = setting(
        None, "module:function from a PIL image to a tensor, in place of size, mean and std.", PIXELS
    )

    arch: str = setting("resnet18", "A torchvision classifier, timm:NAME or module:function.", NETWORK)
    weights: str | None = setting(
        None, "A weights file, hf:REPO, or none. Default for training: ImageNet's, except on ColorMNIST.", NETWORK
    )

    objective: str = setting(
        "erm", f"{', '.join(OBJECTIVES)} or file.py:Class, with options as in irm@weight=10.", OBJECTIVE
    )
    epochs: int = setting(30, "Passes over the training set.", WEIGHTS, within=(1, 10_000))
    optimizer: str | None = setting(
        None, "sgd, nesterov or adam. Default: the protocol's.", WEIGHTS, choices=("sgd", "nesterov", "adam")
    )
    lr: float | None = setting(
        None, "Learning rate at the start of the cosine schedule. Default: the protocol's.", WEIGHTS
    )
    weight_decay: float | None = setting(None, "Default: the protocol's.", WEIGHTS, within=(0, math.inf))
    batch_size: int | None = setting(None, "Default: the protocol's.", WEIGHTS, within=(2, math.inf))
    fast: bool = setting(True, "The fast path; without it, everything is plain float32 PyTorch.", WEIGHTS)
    compile: bool | None = setting(
        None, "Use torch.compile. Default: on a GPU, for runs long enough to repay it.", WEIGHTS
    )

    detectors: tuple[str, ...] = setting(
        PAPER_DETECTORS,
        f"{', '.join(DETECTORS)} or file.py:Class, with options as in knn@k=10@frozen.",
        SCORES,
        may_be_empty=True,
    )
    taps: tuple[str, ...] | None = setting(None, "Layers that feature detectors read. Built in for ResNets.", SCORES)
    head: str | None = setting(None, "The layer whose input is the penultimate feature. Built in for ResNets.", SCORES)

    device: str = setting("auto", "auto, cpu, cuda, or a list such as cuda:0,cuda:2.", NOTHING)
    checkpoint_every: float = setting(30.0, "Seconds between checkpoints.", NOTHING, within=(0, math.inf))

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, list):
                object.__setattr__(self, name, tuple(value))
            elif isinstance(value, Path):
                object.__setattr__(self, name, str(value))
            elif value is not None:
                _check(name, value)
        Spec.parse(self.objective).entry("objective", OBJECTIVES)
        for detector in self.detectors:
            Spec.parse(detector).entry("detector", DETECTORS)
        if self.lr is not None and not 0 < self.lr < math.inf:
            raise InputError(f"lr must be positive, not {self.lr}.")

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        return cls(**{choose("setting", name, DECLARED): value for name, value in values.items()})


DECLARED: dict[str, Declaration] = {each.name: each.metadata["declaration"] for each in fields(Settings)}


def affecting(*what: Affects) -> list[str]:
    """The names of the settings that affect any of these.

    >>> affecting(NETWORK)
    ['arch', 'weights']
    """
    return [name for name, declared in DECLARED.items() if declared.affects in what]


def option(name: str) -> str:
    """A setting as it is typed on the command line."""
    return f"--{name.replace('_', '-')}"


def _check(name: str, value: Any) -> None:
    declared = DECLARED[name]
    if declared.choices:
        choose(name, value, declared.choices)
    if declared.within:
        least, most = declared.within
        if not least <= value < math.inf:
            raise InputError(f"{name} must be at least {least}, not {value}.")
        if value > most:
            raise InputError(f"{name} can be at most {most:,}, not {value}.")
