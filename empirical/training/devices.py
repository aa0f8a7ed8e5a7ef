"""Choosing a device, and what the fast path amounts to on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from theory.support.errors import InputError


def find_devices(names: str) -> list[torch.device]:
    """`auto` and `cuda` stand for every GPU; anything else is a comma list such as `cuda:0,cuda:2`."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    wanted = {"auto": gpus or ["cpu"], "cuda": gpus or ["cuda"]}.get(names, names.split(","))
    for name in wanted:
        if name != "cpu" and name not in gpus:
            raise InputError(f"There is no CUDA device {name!r} here. Choose from: {', '.join(['cpu', *gpus])}.")
    return [torch.device(name) for name in wanted]


@dataclass(frozen=True)
class Execution:
    """How a step is computed. A seed repeats exactly as long as this and the hardware stay the same."""

    device: torch.device
    fast: bool = True
    compiled: bool = False

    @property
    def bf16(self) -> bool:
        if self.device.type == "cuda":
            return self.fast and torch.cuda.get_device_capability(self.device) >= (8, 0)
        return self.fast and torch.cpu._is_avx512_bf16_supported()

    @property
    def captured(self) -> bool:
        return self.fast and self.device.type == "cuda"

    def describe(self) -> dict[str, str]:
        cuda = self.device.type == "cuda"
        used = {"fast": self.fast, "bf16": self.bf16, "compiled": self.compiled, "graph": self.captured}
        return {
            "device": torch.cuda.get_device_name(self.device) if cuda else f"CPU, {torch.get_num_threads()} threads",
            "mode": "+".join(name for name, on in used.items() if on) or "plain",
        }


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Work on `device` with repeatable kernels, and leave the caller's random state as it was."""
    index = device.index if device.type == "cuda" else -1
    with (
        torch.cuda.device(index),
        torch.random.fork_rng([index] if index >= 0 else []),
        torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True),
    ):
        yield
