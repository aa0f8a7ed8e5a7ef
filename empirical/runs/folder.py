"""The run folder: where each thing lies, and how to read it without torch or the data. See docs/run-folder.md."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from empirical.settings import Settings
from theory.errors import InputError, listing
from theory.files import atomic

FORMAT = 1


class Data(TypedDict):
    """The fields of `Task` that outlive the images."""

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


class Record(TypedDict):
    """`run.json`, written once the weights are final."""

    format: int
    audit: bool  # true if the network was trained elsewhere
    settings: dict[str, Any]  # the fields of `Settings`, with defaults resolved
    recipe: str  # fingerprint of what affects the weights, apart from data, r, objective and seed
    data: Data
    preprocessing: dict[str, Any]
    network: dict[str, Any]  # arch, head ("linear" or "standardised"), initial_weights
    execution: dict[str, str]  # device, mode
    versions: dict[str, str]
    training: dict[str, Any] | None  # optimiser, losses per epoch, seconds


class OOD(TypedDict):
    type: str
    spec: str
    set: str
    control: str
    native_size: list[int]


class Fitted(TypedDict):
    key: str
    spec: str  # as named, with a user's file made absolute
    source: str  # digest of the file that defines the detector
    taps: list[str] | None
    head: str | None
    threshold: float | None  # keeps 95% of the validation set, if there is one


class Result(TypedDict):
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


class Evaluation(TypedDict):
    """`evaluation-HALF.json`. Image sets are named by their fingerprints."""

    half: str
    settings: dict[str, Any]  # those that pick and find the evaluation's images, as last asked for
    as_in_paper: bool
    val: str | None
    test: str
    swaps: dict[str, str]
    ood: dict[str, OOD]
    detectors: dict[str, Fitted]
    ruled_out: dict[str, str]  # detector: why it could not be fitted
    val_loss: float | None
    accuracy: float
    worst_group_accuracy: float
    follow_rate: float | None
    results: list[Result]  # a detector may lack a set that was added after it


@dataclass(frozen=True)
class Outputs:
    """What the network made of one image set; `y`, `env`, `weight` and `source` are the set's own."""

    logits: np.ndarray
    y: np.ndarray
    env: np.ndarray
    weight: np.ndarray
    source: np.ndarray
    sampled: np.ndarray  # the rows whose penultimate features were kept
    features: np.ndarray  # one row per entry of `sampled`; no columns if the head is not known


@dataclass(frozen=True)
class Folder:
    path: Path

    @property
    def record_file(self) -> Path:
        return self.path / "run.json"

    @property
    def weights_file(self) -> Path:
        return self.path / "weights.safetensors"

    @property
    def checkpoint_file(self) -> Path:
        return self.path / "checkpoint.safetensors"

    def evaluation_file(self, half: str) -> Path:
        return self.path / f"evaluation-{half}.json"

    def outputs_file(self, image_set: str) -> Path:
        return self.path / "outputs" / f"{image_set}.safetensors"

    def fitted_file(self, key: str) -> Path:
        return self.path / "detectors" / key / "fitted.safetensors"

    def scores_file(self, key: str, image_set: str) -> Path:
        return self.path / "detectors" / key / f"{image_set}.safetensors"

    def tidy(self) -> None:
        """Remove what a killed process left, and whatever was computed from weights that are no longer on record."""
        if self.record_file.exists():
            stale = [self.checkpoint_file]
        else:
            stale = [*self.path.glob("evaluation-*.json"), *self.path.glob("*/**/*.safetensors")]
        for file in [*stale, *self.path.rglob(".partial-*")]:
            file.unlink(missing_ok=True)

    def read_record(self) -> Record:
        record = read_json(self.record_file)
        if record.get("format") != FORMAT:
            raise InputError(f"{self.path} has format {record.get('format')}; this spood reads {FORMAT}. Upgrade it.")
        return record

    def read_scores(self, key: str, image_set: str) -> np.ndarray:
        return read_arrays(self.scores_file(key, image_set))["scores"]

    def outputs(self, image_set: str) -> Outputs:
        return Outputs(**read_arrays(self.outputs_file(image_set)))


@dataclass(frozen=True)
class Run(Folder):
    """A finished run, as evaluated on one half."""

    record: Record
    evaluation: Evaluation

    def scores(self, detector: str, image_set: str) -> np.ndarray:
        return self.read_scores(self.evaluation["detectors"][detector]["key"], image_set)

    def settings(self, **changes: Any) -> Settings:
        """The settings that give this run's images again, with no detectors."""
        specs = {
            f"{kind}_ood": [entry["spec"] for entry in self.evaluation["ood"].values() if entry["type"] == kind]
            for kind in ("spurious", "nonspurious")
        }
        unused = {"detectors": (), "objective": "erm"}  # they may name a user's files, which may be gone
        asked = self.evaluation["settings"] | specs | {"half": self.evaluation["half"]}
        return Settings.from_dict(self.record["settings"] | asked | unused | changes)

    def summary(self) -> dict[str, Any]:
        """The row that `--json` prints."""
        settings, data, evaluation = self.record["settings"], self.record["data"], self.evaluation
        return {
            "path": str(self.path),
            "dataset": data["name"],
            "variant": data["variant"],
            "r": data["r"],
            "realised_r": data["realised_r"],
            "objective": None if self.record["audit"] else settings["objective"],
            "seed": settings["seed"],
            "protocol": settings["protocol"],
            "half": evaluation["half"],
            "accuracy": evaluation["accuracy"],
            "worst_group_accuracy": evaluation["worst_group_accuracy"],
            "follow_rate": evaluation["follow_rate"],
            "ruled_out": evaluation["ruled_out"],
            "results": evaluation["results"],
        }


def open_runs(*paths: str | Path) -> list[Run]:
    """Every finished run in or below the given folders, once for each half that it was evaluated on."""
    for path in paths:
        if not Path(path).is_dir():
            raise InputError(f"{path} is not a folder. Give a run folder, or a folder that holds some.")
    files = {file.resolve(): file for path in paths for file in sorted(Path(path).rglob("evaluation-*.json"))}
    runs = [
        Run(file.parent, folder.read_record(), read_json(file))
        for file in files.values()
        if (folder := Folder(file.parent)).record_file.exists()
    ]
    if not runs:
        raise InputError(f"No finished run in {listing(paths)}. Make one with `spood empirical run`.")
    return runs


def open_run(path: str | Path) -> Run:
    """The one run in or below a folder, on the half that has the most detectors."""
    runs = open_runs(path)
    if len(folders := {run.path for run in runs}) > 1:
        raise InputError(f"{path} holds {len(folders)} runs. Name one: {listing(sorted(folders), 3)}.")
    return max(runs, key=lambda run: len(run.evaluation["detectors"]))


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}.") from error


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        return load_file(path)
    except (FileNotFoundError, SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged. Delete it if it is there, and repeat the run.") from error


def write_json(path: Path, value: object) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(value, indent=1, allow_nan=False))


def write_arrays(path: Path, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    with atomic(path) as partial:
        partial.write_bytes(save({name: np.ascontiguousarray(array) for name, array in arrays}))
