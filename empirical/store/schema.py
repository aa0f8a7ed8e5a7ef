"""What a run folder's files hold. docs/run-folder.md says the same for users."""

from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

import numpy as np

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class DataFacts:
    """The fields of `TaskData` that outlive the images."""

    name: str
    variant: str
    origin: str
    fingerprint: str  # of this run's training and validation sets
    public: bool
    classes: list[str]
    envs: list[str]
    favours: list[int]
    r: float | None
    realised_r: float | None
    train_counts: list[list[int]] | None  # classes x environments
    native_size: list[int]  # median height and width of the ID images
    train_without_env: int = 0  # training images that are in no group, and so not among the counts


@dataclass(frozen=True, kw_only=True)
class NetworkFacts:
    arch: str
    head: str  # "linear", "standardised", or "probe" if the run stores the head alone
    initial_weights: str  # "none", "hf:REPO" or a file's digest


@dataclass(frozen=True, kw_only=True)
class FittedDetector:
    key: str  # the name of its folder
    spec: str  # as named, with a user's file made absolute
    source: str  # which code it is: a built-in's revision, or a digest of the user's
    taps: list[str] | None
    head: str | None
    threshold: float | None = None  # keeps 95% of the validation set as a whole; not the deployed one


@dataclass(frozen=True, kw_only=True)
class Result:
    """One detector on one OOD set."""

    detector: str
    ood_set: str
    ood_type: str
    fpr95: float
    auroc: float
    fpr95_ci: list[float]
    auroc_ci: list[float]
    fpr95_ood_positive: float
    aupr_in: float
    aupr_out: float
    n_id: int
    n_ood: int
    control_auroc: float
    # With ID and OOD images at one resolution. None unless the two differ, and the protocol is `controlled`.
    matched_fpr95: float | None
    matched_auroc: float | None
    matched_fpr95_ci: list[float] | None
    matched_auroc_ci: list[float] | None


@dataclass(frozen=True)
class SetOutputs:
    """What the network made of one image set, and the set's own labels."""

    logits: np.ndarray
    y: np.ndarray
    env: np.ndarray
    weight: np.ndarray
    source: np.ndarray
    sampled: np.ndarray  # the rows whose penultimate features were kept
    features: np.ndarray  # one row per entry of `sampled`; no columns if the head is not known
    attributes: dict[str, np.ndarray] = field(default_factory=dict)


class Record(TypedDict):
    """`run.json`, written once the weights are final."""

    format: int
    audit: bool  # true if the network was trained elsewhere
    settings: dict[str, Any]  # `Settings`, with defaults resolved
    recipe: str  # fingerprint of what affects the weights, apart from data, r, objective and seed
    data: dict[str, Any]  # `DataFacts`
    preprocessing: dict[str, Any]  # `Preprocessing`
    network: dict[str, Any]  # `NetworkFacts`
    execution: dict[str, str]  # device, mode
    versions: dict[str, str]
    training: dict[str, Any] | None  # steps, losses per epoch, seconds, objective_source
    folder: NotRequired[str]  # where it was written, so that files that move with it are found again
    code: NotRequired[dict[str, str]]  # a digest of the user's code, for each setting that names some


class Evaluation(TypedDict):
    """`evaluation-HALF.json`. Image sets are named by their fingerprints."""

    half: str
    settings: dict[str, Any]  # those that pick and find the evaluation's images, as last asked for
    as_in_paper: bool
    attributes: dict[str, list[str]]  # the values that each attribute can take
    val: str | None
    test: str
    swaps: dict[str, str]
    ood: dict[str, dict[str, Any]]  # type, spec, set, control, reduced, native_size, resolution
    detectors: dict[str, dict[str, Any]]  # `FittedDetector`
    ruled_out: dict[str, str]  # detector: why it could not be fitted
    val_loss: float | None
    accuracy: float
    worst_group_accuracy: float
    follow_rate: float | None
    results: list[dict[str, Any]]  # `Result`; a detector may lack a set that was added after it
