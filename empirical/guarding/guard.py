"""A guard as it is used: loaded from its folder, with neither the run nor the code that made it."""

import io
import os
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from empirical.data.preprocessing import resizer
from empirical.data.reading import printable
from empirical.guarding.folder import JSON, GuardFacts, damaged, read_guard
from empirical.guarding.pictures import is_several, read_any
from empirical.models.from_pt2 import read_program
from empirical.models.programs import Interpreter
from empirical.training.inputs import PIXELS_PER_BATCH
from theory.conformal import Calibration
from theory.support.errors import InputError


@dataclass(frozen=True)
class Judgement:
    prediction: str  # the class
    score: float  # higher means more in-distribution
    p_value: float
    accepted: bool


class Guard(nn.Module):
    """Preprocessing, network, detector and threshold. A call changes nothing in it, so threads can share one."""

    def __init__(self, facts: GuardFacts, program: bytes) -> None:
        """`program` is the content of `guard.pt2`. `load` is the usual way to get a guard."""
        super().__init__()
        self.facts, self.calibration = facts, Calibration.from_json(facts.calibration)
        self._depth, self._resizer = facts.resizing().depth, resizer(facts.resizing())
        self._program = Interpreter(*read_program(io.BytesIO(program)))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Nothing in the folder is unpickled or run as code. The guard is on the CPU, until `to` moves it."""
        facts, program = read_guard(Path(folder))
        try:
            return cls(facts, program)
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise damaged(Path(folder) / JSON) from error

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`logits`, `score` and `accepted` for resized images, as in `guard.onnx`: uint8, (n, height, width, 3)."""
        shape = self._resizer.shape
        if not isinstance(images, Tensor) or images.dtype != torch.uint8 or images.shape[1:] != shape:
            raise InputError(f"A guard is called on a uint8 tensor of n x {shape}. Its `judge` takes any images.")
        images = images.to(self._program.device).contiguous()
        with torch.no_grad(), torch.autocast(images.device.type, enabled=False):
            logits, score, accepted = self._program(images)
        return logits, score, accepted

    def judge(self, images: Any) -> Any:
        """A `Judgement` of one path, file, PIL image, array or tensor; or a list of them, for several or a batch."""
        if not is_several(images):
            return self.judge([images])[0]
        height, width = self.facts.size
        most = max(1, PIXELS_PER_BATCH["cuda" if self._program.device.type == "cuda" else "cpu"] // (height * width))
        resized = (self._resized(image, index) for index, image in enumerate(images))
        found: list[Judgement] = []
        while batch := list(islice(resized, most)):
            logits, scores, accepted = self(torch.from_numpy(np.stack(batch)))
            predictions = [self.facts.classes[index] for index in logits.argmax(1).tolist()]
            p_values = self.calibration.p_values(scores.cpu())
            found += map(Judgement, predictions, scores.tolist(), p_values.tolist(), accepted.tolist())
        return found

    def _resized(self, image: Any, index: int) -> np.ndarray:
        try:
            return self._resizer.apply(self._depth.render_new(read_any(image)))
        except (InputError, OSError) as error:
            name = printable(os.fspath(image)) if isinstance(image, str | os.PathLike) else f"image {index}"
            raise InputError(f"Cannot judge {name}: {str(error).rstrip('.')}.") from error
