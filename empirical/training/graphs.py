"""A whole training step as one CUDA graph."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from empirical.models.randomness import drawn_so_far
from theory.support.errors import first_line

WARM_UP_STEPS = 2


def capture(
    step: Callable[..., None], example: Sequence[Tensor], state: Iterable[Tensor]
) -> Callable[..., None] | None:
    """Return `step` as a graph on the current stream, if it can be one. Trying leaves no trace in `state`."""
    inputs, state = [tensor.clone() for tensor in example], list(state)
    saved = [tensor.clone() for tensor in state]
    random = torch.cuda.get_rng_state()
    graph = torch.cuda.CUDAGraph()
    obstacle = record(graph, partial(step, *inputs))
    torch._foreach_copy_(state, saved)
    torch.cuda.set_rng_state(random)
    if obstacle:
        warnings.warn(f"Training without a CUDA graph, which is slower: {obstacle}.", stacklevel=2)
        return None

    def replay(*values: Tensor) -> None:
        for static, value in zip(inputs, values, strict=True):
            static.copy_(value)
        graph.replay()

    return replay


def record(graph: Any, step: Callable[[], None]) -> str | None:
    """Warm the step up and record it, or say why it cannot be recorded. A step that fails anyhow raises."""
    for _ in range(WARM_UP_STEPS):
        before = drawn_so_far(gpus=False)  # only the last counts, since the first may compile
        step()
    if drawn_so_far(gpus=False) != before:
        return "a step draws random numbers on the CPU, and a graph would repeat the first ones"
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        step()
    except Exception as error:
        with suppress(RuntimeError):  # it only says that the capture was spoilt, and would hide the cause
            graph.capture_end()
        return first_line(error)
    try:
        graph.capture_end()
    except RuntimeError as error:
        return first_line(error)
    return None
