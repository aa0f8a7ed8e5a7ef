"""What a guard's folder holds, and how it is written and read. docs/guard.md says the same for users."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from empirical.data.depth import Depth
from empirical.data.preprocessing import ROUNDINGS, Preprocessing, resizer
from theory.support.errors import InputError
from theory.support.files import atomic

FORMAT = 1
JSON, ONNX, PT2 = "guard.json", "guard.onnx", "guard.pt2"


@dataclass(frozen=True, kw_only=True)
class GuardFacts:
    """`guard.json`"""

    format: int = FORMAT
    detector: str
    classes: list[str]  # in the order of the logits
    size: list[int]  # height and width of the graph's input
    resize: dict[str, Any]  # shorter_side, interpolation, rounding
    white: int | None  # the level of white in the run's 16-bit images, if it had any
    threshold: float | str  # text if it is infinite
    keep: float
    promise: str
    training_features: bool | None  # whether it holds those of single images; None if that is not known
    contents: str  # the same in words
    checked: dict[str, Any] = field(default_factory=dict)  # on what, and how closely, the files agreed with spood
    versions: dict[str, str]
    sha256: dict[str, str] = field(default_factory=dict)  # of the two other files
    calibration: dict[str, Any]  # `Calibration`

    def resizing(self) -> Preprocessing:
        """What is done to an image before the graph."""
        height, width = self.size
        (library,) = (name for name, rounding in ROUNDINGS.items() if rounding.__name__ == self.resize["rounding"])
        return Preprocessing(
            resize=self.resize["shorter_side"] or (height, width),
            crop=height,
            cropping=library,
            interpolation=self.resize["interpolation"],
            depth=Depth(self.white),
        )


def resizing_facts(preprocessing: Preprocessing) -> dict[str, Any]:
    """The entries from which `GuardFacts.resizing` makes the same pixels again."""
    resize = resizer(preprocessing)
    library = preprocessing.cropping if preprocessing.crop else None
    how = {
        "shorter_side": None if resize.stretches else preprocessing.resize,
        "interpolation": preprocessing.interpolation,
        "rounding": (ROUNDINGS[library] if library else round).__name__,
    }
    return {"size": list(resize.shape[:2]), "resize": how, "white": preprocessing.depth.white}


def digests(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def check_destination(out: Path) -> None:
    """A guard goes into a new or empty folder, or takes the place of another guard's three files."""
    existing = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"Cannot write a guard to {out}: {existing} is no folder that you may write to.")
    names = {file.name for file in out.glob("[!.]*")}
    if names and not names >= {JSON, ONNX} and not names >= {JSON, PT2}:
        raise InputError(f"{out} holds other files, and no guard. Give a new or empty folder as --out.")


def write_guard(out: Path, facts: GuardFacts, files: Mapping[str, bytes]) -> None:
    """No file is replaced until all are written. `guard.json`, which holds the others' digests, is the last."""
    text = json.dumps(asdict(facts), indent=1, allow_nan=False)
    with ExitStack() as stack:
        for name, content in {JSON: text.encode(), **files}.items():
            stack.enter_context(atomic(out / name)).write_bytes(content)


def read_guard(folder: Path) -> tuple[GuardFacts, bytes]:
    """Its facts, and the content of its `.pt2` file."""
    if missing := [name for name in (JSON, PT2) if not (folder / name).is_file()]:
        raise InputError(f"{folder} is no guard: it lacks {missing[0]}. `spood empirical export` makes one from a run.")
    program = (folder / PT2).read_bytes()
    try:
        stored = json.loads((folder / JSON).read_bytes())
        is_newer = stored["format"] > FORMAT
        if not is_newer:
            facts = GuardFacts(**{name: stored[name] for name in GuardFacts.__dataclass_fields__})
            expected = facts.sha256[PT2]
    except (LookupError, TypeError, ValueError) as error:
        raise damaged(folder / JSON) from error
    if is_newer:
        raise InputError(f"The guard in {folder} has format {stored['format']}; this spood reads {FORMAT}. Upgrade it.")
    if digests({PT2: program})[PT2] != expected:
        raise damaged(folder / PT2)
    return facts, program


def damaged(file: Path) -> InputError:
    return InputError(
        f"{file} is damaged, or belongs to another guard. Copy the whole folder again, or export it anew."
    )
