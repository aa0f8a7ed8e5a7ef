"""A whole training step as one CUDA graph."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

WARM_UP_STEPS = 2


def capture(step: Callable[..., None], example: Sequence[Tensor], state: Iterable[Tensor]) -> Callable[..., None]:
    """Return `step` as a graph on the current stream. The steps needed for warming up leave no trace in `state`."""
    inputs, state = [tensor.clone() for tensor in example], list(state)
    saved = [tensor.clone() for tensor in state]
    random = torch.cuda.get_rng_state()
    for _ in range(WARM_UP_STEPS):
        step(*inputs)
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        step(*inputs)
    finally:
        graph.capture_end()
    torch._foreach_copy_(state, saved)
    torch.cuda.set_rng_state(random)

    def replay(*values: Tensor) -> None:
        for static, value in zip(inputs, values, strict=True):
            static.copy_(value)
        graph.replay()

    return replay
