"""Where each thing lies in a run folder, and how it is read and written. See docs/run-folder.md."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file

from empirical.store.migrations import migrate
from empirical.store.schema import FORMAT, Evaluation, Record, SetOutputs
from theory.support.errors import InputError
from theory.support.files import atomic

ATTRIBUTE = "attribute/"  # before an attribute's name, in an outputs file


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

    def unsaved_file(self, key: str) -> Path:
        """Stands in for the fitted file of a detector whose attributes cannot be stored."""
        return self.fitted_file(key).with_name("not-stored")

    def needs_file(self, key: str) -> Path:
        return self.fitted_file(key).with_name("needs.json")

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

    def read_evaluations(self) -> dict[str, Evaluation]:
        """By half."""
        evaluations = (migrate(read_json(file)) for file in sorted(self.path.glob("evaluation-*.json")))
        return {evaluation["half"]: evaluation for evaluation in evaluations}

    def read_scores(self, key: str, image_set: str) -> np.ndarray:
        return read_arrays(self.scores_file(key, image_set))["scores"]

    def write_scores(self, key: str, image_set: str, scores: np.ndarray) -> None:
        write_arrays(self.scores_file(key, image_set), {"scores": scores})

    def outputs(self, image_set: str) -> SetOutputs:
        arrays = read_arrays(self.outputs_file(image_set))
        named = [name for name in arrays if name.startswith(ATTRIBUTE)]
        attributes = {name.removeprefix(ATTRIBUTE): arrays.pop(name) for name in named}
        return SetOutputs(**arrays, attributes=attributes)

    def write_outputs(self, image_set: str, outputs: SetOutputs, images: str = "") -> None:
        """`images` is the fingerprint of the set's images without their labels."""
        arrays = {name: value for name, value in vars(outputs).items() if name != "attributes"}
        arrays |= {ATTRIBUTE + name: values for name, values in outputs.attributes.items()}
        write_arrays(self.outputs_file(image_set), arrays, {"images": images})

    def sets_of(self, images: str) -> list[str]:
        """The stored sets that show these images, under whatever labels."""
        files = sorted(self.path.glob("outputs/[!.]*.safetensors"))
        return [file.stem for file in files if _read_notes(file).get("images") == images]


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}.") from error


def write_json(path: Path, value: object) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(value, indent=1, allow_nan=False))


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        return load_file(path)
    except (FileNotFoundError, SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged. Delete it if it is there, and repeat the run.") from error


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], notes: dict[str, str] | None = None) -> None:
    with atomic(path) as partial:
        partial.touch()
        mode = partial.stat().st_mode  # the user's usual one; safetensors would make the file private
        save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, partial, notes)
        partial.chmod(mode)


def _read_notes(path: Path) -> dict[str, str]:
    try:
        with safe_open(path, "numpy") as file:
            return file.metadata() or {}
    except SafetensorError:  # a damaged file is reported by whoever needs it
        return {}
