"""Everything that a user can set for a run, each declared once. Options, checks, keys and studies derive from it."""

import math
from collections.abc import Collection
from dataclasses import InitVar, dataclass, field, fields
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any, Self

from empirical.in_memory import InMemory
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
    revisable: bool = False  # a finished run can be evaluated with another value, and then remembers it


def setting(affects: Affects, default: Any, help: str, **details: Any) -> Any:
    return field(default=default, metadata={"declaration": Declaration(help, affects, **details)})


IMAGES, PIXELS, NETWORK, WEIGHTS, OBJECTIVE, SCORES, NOTHING = Affects
images, pixels, network = partial(setting, IMAGES), partial(setting, PIXELS), partial(setting, NETWORK)
training, scoring, per_task = partial(setting, WEIGHTS), partial(setting, SCORES), partial(images, per_task=True)

PROTOCOLS, HALVES, OPTIMIZERS = ("controlled", "released"), ("all", "dev", "test"), ("sgd", "nesterov", "adam")
METHODS, CROPPINGS = ("bilinear", "bicubic"), ("torchvision", "transformers", "stretched")
CROPS = "With --resize: crop to the pixel as torchvision or transformers does; or stretched, to resize both sides."
DATASETS = f"{', '.join(TASKS)}; a folder, a table or stored embeddings; or file.py:Class."
OOD_SETS = "A name or a folder of images, in place of the task's sets; or none."
SPURIOUS_SETS = f"{OOD_SETS} emptied is the test images with their object removed."
MODELS = "hf:REPO or its folder, FILE.onnx, FILE.pt2, timm:NAME@option=value, a torchvision name or file.py:function."
DETECTOR_NAMES = f"{', '.join(DETECTORS)} or file.py:Class, with options as in knn@k=10@frozen."


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`None` stands for the default of the task and the protocol."""

    dataset: str = images("colormnist", DATASETS, revisable=True)
    r: float | None = per_task(None, "Correlation of label and environment in training. Default: the task's.")
    seed: int = images(0, "Seeds the training data, the initial weights and the batches.", within=(0, 2**32 - 1))
    protocol: str = images("controlled", "controlled, or released for what the authors' code does.", choices=PROTOCOLS)
    data_dir: str = images("data", "Folder that holds the data sets.", revisable=True)
    variant: str | None = per_task(None, "Waterbirds: ready-made or composed.")
    id_digits: tuple[int, ...] | None = per_task(None, "ColorMNIST: the classes. Default: 0,1.")
    ood_digits: tuple[int, ...] | None = per_task(None, "ColorMNIST: OOD digits. Default: 5,6,7,8,9.", revisable=True)
    classes: tuple[str, ...] | None = images(None, "The labels, in the order of the logits; or label=LOGIT.")
    columns: tuple[str, ...] = per_task((), "A table's names, as in path=file,label=y,env=site+device,source=id.")
    splits: tuple[str, ...] = per_task((), "The data's own names, as in 0=train,1=test; or shares: val=0.2,test=0.8.")
    sample: int | None = images(
        None, "Use about this many ID images, and half as many of each OOD set.", within=(1, 10**9)
    )
    holdout_class: tuple[str, ...] = per_task((), "A label to leave out and use as spurious OOD.", repeated=True)
    skip_broken: bool = images(False, "Leave out images that cannot be decoded.", revisable=True)
    discover_envs: bool = images(False, "Find the environments in the images, and ignore any labels of them.")
    masks: str | None = images(None, "A folder of masks, named after the images: where objects are.", revisable=True)
    spurious_ood: tuple[str, ...] | None = images(None, SPURIOUS_SETS, repeated=True, may_be_empty=True)
    nonspurious_ood: tuple[str, ...] | None = images(None, OOD_SETS, repeated=True, may_be_empty=True)
    half: str = images("all", "Evaluate on all of the test and OOD sets, or on their dev or test half.", choices=HALVES)

    input_size: int | None = pixels(None, "Side of the network's input, in pixels.", within=(1, math.inf))
    resize: int | None = pixels(None, "Resize the shorter side to this, then crop the centre to the input size.")
    interpolation: str | None = pixels(None, "How to resize: bilinear (the default) or bicubic.", choices=METHODS)
    cropping: str | None = pixels(None, CROPS, choices=CROPPINGS)
    mean: tuple[float, ...] | None = pixels(None, "Channel means to subtract, on a scale of 0 to 1.")
    std: tuple[float, ...] | None = pixels(None, "Channel standard deviations to divide by.")
    transform: str | None = pixels(None, "module:function from a PIL image to a tensor, replacing size, mean and std.")
    bit_depth: int | None = pixels(None, "Bits in use in 16-bit files. Default: the fewest that fit.", within=(8, 16))
    flip: bool | None = pixels(None, "Train on mirrored random crops. Default: only on Waterbirds and CelebA.")
    random_crop: bool = pixels(False, "Train on random crops, as Waterbirds and CelebA always do.")

    arch: str = network("resnet18", MODELS)
    weights: str | None = network(None, "FILE, FILE@PART, hf:REPO or none. Default: the model's own, or ImageNet's.")
    logits: tuple[int, ...] | None = network(None, "In an audit, each class's logit. Default: found by its label.")
    model: InitVar[Any] = None  # another name for `arch`; in an audit, either may be an nn.Module

    objective: str = setting(OBJECTIVE, "erm", f"{', '.join(OBJECTIVES)} or file.py:Class; as in irm@weight=10.")
    probe: bool = training(False, "Train only a linear head, on the frozen backbone's cached features.")
    epochs: int = training(30, "Passes over the training set.", within=(1, 10_000))
    optimizer: str | None = training(None, "sgd, nesterov or adam. Default: the protocol's.", choices=OPTIMIZERS)
    lr: float | None = training(None, "Learning rate at the start of the cosine schedule. Default: the protocol's.")
    weight_decay: float | None = training(None, "Default: the protocol's.", within=(0, math.inf))
    batch_size: int | None = training(None, "Default: the protocol's.", within=(2, math.inf))
    fast: bool = training(True, "The fast path; without it, everything is plain float32 PyTorch.")
    compile: bool | None = training(None, "Use torch.compile. Default: on a GPU, for runs long enough to repay it.")

    detectors: tuple[str, ...] = scoring(PAPER_DETECTORS, DETECTOR_NAMES, may_be_empty=True)
    taps: tuple[str, ...] | None = scoring(None, "Layers that feature detectors read. Built in for ResNets.")
    head: str | None = scoring(None, "The layer whose input is the penultimate feature. Built in for ResNets.")

    device: str = setting(NOTHING, "auto", "auto, cpu, cuda, or a list such as cuda:0,cuda:2.")
    checkpoint_every: float = setting(NOTHING, 30.0, "Seconds between checkpoints.", within=(0, math.inf))

    def __post_init__(self, model: Any) -> None:
        if model is not None:
            object.__setattr__(self, "arch", model)
        if not isinstance(self.arch, str | Path):
            object.__setattr__(self, "arch", InMemory.of(self.arch))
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
    return [name for name, declared in DECLARED.items() if declared.affects in what]


def option(name: str) -> str:
    """As it is typed on the command line."""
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
