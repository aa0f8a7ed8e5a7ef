"""Everything that a user can set for a run. `None` means the default of the task and protocol."""

import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from empirical.names import DETECTORS, OBJECTIVES, PAPER_DETECTORS, Spec, source_file
from theory.errors import InputError, choose

PROTOCOLS = ("controlled", "released")
OPTIMIZERS = ("sgd", "nesterov", "adam")
HALVES = ("all", "dev", "test")
MOST_EPOCHS = 10_000


@dataclass(frozen=True, kw_only=True)
class Settings:
    # Data
    dataset: str = "colormnist"  # a task's name, or a manifest's path
    r: float | None = None
    seed: int = 0
    protocol: str = "controlled"
    data_dir: str = "data"
    variant: str | None = None  # Waterbirds: "ready-made" or "composed"
    id_digits: tuple[int, ...] | None = None
    ood_digits: tuple[int, ...] | None = None
    classes: tuple[str, ...] | None = None  # a manifest's labels in the order of the logits
    holdout_class: tuple[str, ...] = ()  # a manifest's labels that become spurious OOD
    skip_broken: bool = False

    # Preprocessing of a manifest's images
    input_size: int | None = None
    resize: int | None = None  # shorter side before the centre crop; without it, images are resized to the input size
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    transform: str | None = None

    # Network
    arch: str = "resnet18"
    weights: str | None = None  # a file, "hf:REPO", or "none" for random weights
    taps: tuple[str, ...] | None = None  # layers that feature detectors read
    head: str | None = None  # the layer whose input is the penultimate feature

    # Training
    objective: str = "erm"
    epochs: int = 30
    optimizer: str | None = None
    lr: float | None = None
    weight_decay: float | None = None
    batch_size: int | None = None
    fast: bool = True
    compile: bool | None = None  # None: only if the run is long enough to repay it
    checkpoint_every: float = 30.0  # seconds

    # Evaluation
    detectors: tuple[str, ...] = PAPER_DETECTORS
    spurious_ood: tuple[str, ...] | None = None
    nonspurious_ood: tuple[str, ...] | None = None
    half: str = "all"

    device: str = "auto"

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, list):
                object.__setattr__(self, name, tuple(value))
            elif isinstance(value, Path):
                object.__setattr__(self, name, str(value))
        choose("protocol", self.protocol, PROTOCOLS)
        choose("half", self.half, HALVES)
        choose("optimizer", self.optimizer or "sgd", OPTIMIZERS)
        source_file(Spec.parse(self.objective).entry("objective", OBJECTIVES))
        for detector in self.detectors:
            source_file(Spec.parse(detector).entry("detector", DETECTORS))
        for name, least in {
            "seed": 0,
            "epochs": 1,
            "batch_size": 2,
            "weight_decay": 0,
            "input_size": 1,
            "checkpoint_every": 0,
        }.items():
            value = getattr(self, name)
            if value is not None and not least <= value < math.inf:
                raise InputError(f"{name} must be at least {least}, not {value}.")
        if self.epochs > MOST_EPOCHS or self.seed >= 2**32:
            raise InputError(f"epochs can be at most {MOST_EPOCHS:,}, and seed at most {2**32 - 1:,}.")
        if self.lr is not None and not 0 < self.lr < math.inf:
            raise InputError(f"lr must be positive, not {self.lr}.")

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        for key in values:
            choose("setting", key, [field.name for field in fields(cls)])
        return cls(**values)
