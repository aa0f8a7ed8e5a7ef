"""Reading a network's layers without altering it. A *tap* is the name of a layer that is read."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from theory.support.errors import InputError

INPUT = ":input"  # after a layer's name: tap what goes in, not what comes out


class Unsuitable(InputError):
    """A network and what reads it do not go together, however it is trained and however many images there are."""


@contextmanager
def recording(
    network: nn.Module, taps: Sequence[str], kept: Callable[[Tensor], Any] = torch.clone
) -> Iterator[dict[str, list[Any]]]:
    """Record each call of the tapped layers. Values are copied, since a later layer may work in place."""
    recorded: dict[str, list[Any]] = {tap: [] for tap in taps}

    def keep(calls: list[Any], _: nn.Module, inputs: tuple[Any, ...], output: Any = None) -> None:
        value = inputs if output is None else output
        value = value[0] if isinstance(value, tuple | list) and value else value
        calls.append(kept(value) if isinstance(value, Tensor) else value)

    with ExitStack() as stack:
        for tap, calls in recorded.items():
            layer = network.get_submodule(tap.removesuffix(INPUT))
            register = layer.register_forward_pre_hook if tap.endswith(INPUT) else layer.register_forward_hook
            stack.enter_context(register(partial(keep, calls)))
        yield recorded


def as_maps(tap: str, calls: list[Any], n: int, channel_axis: int) -> Tensor:
    """Vectors, tokens and maps all become (n, channels, height, width)."""
    if len(calls) != 1:
        layer = tap.removesuffix(INPUT)
        raise Unsuitable(f"Layer {layer!r} runs {len(calls)} times in a forward pass. Name one that runs once.")
    (value,) = calls
    if not isinstance(value, Tensor) or value.ndim not in (2, 3, 4) or len(value) != n:
        raise Unsuitable(f"Tap {tap!r} gives {described(value)}, not a vector, tokens or a map for each image.")
    maps = widened(value).movedim(channel_axis, 1)
    while maps.ndim < 4:
        maps = maps[..., None]
    return maps


def pooled(maps: Tensor) -> Tensor:
    """Average over space, or over tokens: (n, channels)."""
    return maps.mean((2, 3))


def widened(value: Tensor) -> Tensor:
    return value if value.dtype == torch.float64 else value.float()


def described(value: Any) -> str:
    return f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
