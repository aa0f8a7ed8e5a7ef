"""Choosing a device, and what the fast path amounts to on it."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from empirical.models.modes import repeatable_attention, repeatable_convolutions
from empirical.models.randomness import RandomStream
from theory.support.errors import InputError


def find_devices(names: str) -> list[torch.device]:
    """`auto` and `cuda` stand for every GPU that works; anything else is a comma list such as `cuda:0,cuda:2`."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    built_for = torch.cuda.get_arch_list() if gpus else []
    usable = [gpu for gpu in gpus if has_kernels(torch.cuda.get_device_capability(gpu), built_for)]
    lacking = {gpu: _no_kernels(gpu) for gpu in gpus if gpu not in usable}
    wanted = {"auto": usable or ["cpu"], "cuda": usable or gpus or ["cuda"]}.get(names, names.split(","))
    for name in wanted:
        if name != "cpu" and name not in usable:
            problem = lacking.get(name, f"There is no CUDA device {name!r} here.")
            raise InputError(f"{problem} Choose from: {', '.join(['cpu', *usable])}.")
    if names == "auto" and lacking and not usable:
        warnings.warn(f"{lacking[gpus[0]]} Using the CPU.", stacklevel=2)
    return [torch.device(name) for name in wanted]


def has_kernels(capability: tuple[int, int], built_for: Sequence[str]) -> bool:
    """Machine code (sm) runs on later cards of its own generation, and intermediate code (compute) on any later one.

    >>> [has_kernels(card, ["sm_75", "sm_80", "sm_90"]) for card in [(7, 0), (8, 6), (12, 0)]]
    [False, True, False]
    """
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(built_for))
    return not targets or any(  # AMD's builds name their targets otherwise
        (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in targets
    )


def _no_kernels(gpu: str) -> str:
    major, minor = torch.cuda.get_device_capability(gpu)
    card = f"{gpu} ({torch.cuda.get_device_name(gpu)}, sm_{major}{minor})"
    return f"This build of PyTorch has no kernels for {card}; pytorch.org lists those that have."


@dataclass(frozen=True)
class Execution:
    """How a step is computed. A seed repeats exactly as long as this and the hardware stay the same."""

    device: torch.device
    fast: bool = True
    compiled: bool = False
    graphs: bool = True  # false once the step has turned out not to fit into a CUDA graph

    @property
    def bf16(self) -> bool:
        if self.device.type == "cuda":
            return self.fast and torch.cuda.get_device_capability(self.device) >= (8, 0)
        may_use_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"  # ATEN_CPU_CAPABILITY can forbid it
        return self.fast and may_use_avx512 and torch.cpu._is_avx512_bf16_supported()

    @property
    def captured(self) -> bool:
        return self.fast and self.graphs and self.device.type == "cuda"

    def describe(self) -> dict[str, str]:
        cuda = self.device.type == "cuda"
        used = {"fast": self.fast, "bf16": self.bf16, "compiled": self.compiled, "graph": self.captured}
        return {
            "device": torch.cuda.get_device_name(self.device) if cuda else f"CPU, {torch.get_num_threads()} threads",
            "mode": "+".join(name for name, on in used.items() if on) or "plain",
        }


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Work on `device` with repeatable kernels, and leave the caller's random state and precision as they were."""
    index = device.index if device.type == "cuda" else -1
    with (
        torch.cuda.device(index),
        torch.random.fork_rng([index] if index >= 0 else []),
        RandomStream(0).drawing(),
        repeatable_convolutions(),
        repeatable_attention(device),
    ):
        yield
