"""Random numbers for a user's code, which may draw them from torch, NumPy or Python."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


class RandomStream:
    """A private state of the global generators. Each `with stream.drawing()` goes on where the last one stopped."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.state: tuple[Any, ...] | None = None

    @contextmanager
    def drawing(self) -> Iterator[None]:
        callers = _state()
        if self.state:
            _restore(self.state)
        else:
            seed_python_and_numpy(self.seed)
            for generator in _torch_generators():
                generator.manual_seed(self.seed)
        try:
            yield
        finally:
            self.state = _state()
            _restore(callers)


def seed_python_and_numpy(*numbers: int) -> None:
    random.seed(str(numbers))
    np.random.seed(numbers)  # noqa: NPY002


def drawn_so_far(gpus: bool = True) -> list[Any]:
    """A value that changes whenever a global generator is used."""
    python, (_, words, position, *_), by_generator = _state()
    states = by_generator.values() if gpus else [by_generator[torch.default_generator]]
    return [python, words.tobytes(), position, *(state.numpy().tobytes() for state in states)]


def _torch_generators() -> list[torch.Generator]:
    return [torch.default_generator, *torch.cuda.default_generators]


def _state() -> tuple[Any, ...]:
    by_generator = {generator: generator.get_state() for generator in _torch_generators()}
    return random.getstate(), np.random.get_state(), by_generator  # noqa: NPY002


def _restore(state: tuple[Any, ...]) -> None:
    python, numpy, by_generator = state
    random.setstate(python)
    np.random.set_state(numpy)  # noqa: NPY002
    for generator, values in by_generator.items():
        generator.set_state(values)
