"""Reading a network's layers without altering it. A *tap* is the name of a layer that is read."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from theory.support.errors import InputError

INPUT = ":input"  # after a layer's name: tap what goes in, not what comes out


@contextmanager
def recording(network: nn.Module, taps: Sequence[str]) -> Iterator[dict[str, list[Any]]]:
    """Record each call of the tapped layers. Values are copied, since a later layer may work in place."""
    recorded: dict[str, list[Any]] = {tap: [] for tap in taps}

    def keep(calls: list[Any], _: nn.Module, inputs: tuple[Any, ...], output: Any = None) -> None:
        value = inputs if output is None else output
        value = value[0] if isinstance(value, tuple | list) and value else value
        calls.append(value.clone() if isinstance(value, Tensor) else value)

    with ExitStack() as stack:
        for tap, calls in recorded.items():
            layer = network.get_submodule(tap.removesuffix(INPUT))
            register = layer.register_forward_pre_hook if tap.endswith(INPUT) else layer.register_forward_hook
            stack.enter_context(register(partial(keep, calls)))
        yield recorded


def as_maps(tap: str, calls: list[Any], x: Tensor) -> Tensor:
    """Vectors (n, c), tokens (n, t, c) and maps all become (n, c, h, w)."""
    if len(calls) != 1:
        layer = tap.removesuffix(INPUT)
        raise InputError(f"Layer {layer!r} runs {len(calls)} times in a forward pass. Name one that runs once.")
    (value,) = calls
    if not isinstance(value, Tensor) or value.ndim not in (2, 3, 4) or len(value) != len(x):
        raise InputError(f"Tap {tap!r} gives {described(value)}, not a vector, tokens or a map for each image.")
    value = widened(value)
    if value.ndim == 2:
        return value[:, :, None, None]
    if value.ndim == 3:
        return value.mT[..., None]
    square = x.shape[-2] == x.shape[-1]  # then so are its maps, which shows up one laid out as (n, h, w, c)
    return value.permute(0, 3, 1, 2) if square and value.shape[1] == value.shape[2] != value.shape[3] else value


def pooled(maps: Tensor) -> Tensor:
    """Average over space, or over tokens: (n, channels)."""
    return maps.mean((2, 3))


def widened(value: Tensor) -> Tensor:
    return value if value.dtype == torch.float64 else value.float()


def described(value: Any) -> str:
    return f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
