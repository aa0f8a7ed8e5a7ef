"""The fast form of a network: the same function, rearranged for the hardware."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from empirical.training.live_taps import use_all_taps, use_live_taps


@contextmanager
def fast_form(model: nn.Module, example: Tensor) -> Iterator[None]:
    """Make `model` channels-last, skip its products with padding, and stop batch norm counting batches."""
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    use_live_taps(model, example)
    counters = {
        norm: norm.num_batches_tracked
        for norm in model.modules()
        if isinstance(norm, nn.BatchNorm2d) and norm.momentum is not None  # only then is the count unused
    }
    for norm in counters:
        norm.num_batches_tracked = None
    yield
    for norm, counter in counters.items():
        norm.num_batches_tracked = counter
    use_all_taps(model)
