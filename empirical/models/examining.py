"""Trying a network on a few images, to learn how to read it, and to refuse it if it cannot be read rightly."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from empirical.models import resnets
from empirical.models.layouts import Layout, channel_axes
from empirical.models.modes import in_mode, uncompiled
from empirical.models.randomness import RandomStream, drawn_so_far
from empirical.models.readout import Readout, entries
from empirical.models.taps import INPUT, described, recording
from theory.support.errors import InputError, first_line, listing

SQUASHES: tuple[Callable[[Tensor], Tensor], ...] = (lambda z: z.softmax(1), lambda z: z.log_softmax(1), torch.sigmoid)
REPEATS = 30  # for a network that draws random numbers, since one that drops a rare block often gives the same twice


def examine(
    model: nn.Module, images: Tensor, *, head: str | None = None, n_classes: int | None = None, training: bool = False
) -> Readout:
    """How to read the network in the given mode. It, and the caller's random state, are left as they were."""
    if resnets.is_plain(model):
        return Readout()
    with RandomStream(0).drawing(), in_mode(model, training=training), torch.no_grad(), uncompiled():
        x = torch.stack([torch.rand_like(images[0]), images[0], images[-1]])
        with recording(model, _every_tap(model), _glimpse) as recorded:
            output = call(model, x)
        vectors = {tap: rows for tap, calls in recorded.items() if len(calls) == 1 and _is_rows(rows := calls[0], x)}
        vectors = {tap: rows.reshape(len(x), -1) for tap, rows in vectors.items()}
        entry = _choose_entry(model, output, x, vectors, head, n_classes)
        if not training:
            _refuse_unsteady(model, x, entry, head)
        tap, logits = _before_squashing(entries(output)[entry].reshape(len(x), -1), vectors)
        _refuse_squashed(model, x, logits)
    return Readout(entry, tap, channel_axes(model, recorded, x.shape))


def call(model: nn.Module, x: Tensor) -> Any:
    """The network's output, or a message. It gets a copy, since it may write to its input."""
    try:
        return model(x.clone(memory_format=torch.contiguous_format))
    except (torch.OutOfMemoryError, InputError):
        raise
    except Exception as error:
        raise failure(error, x) from error


def failure(error: Exception, x: Tensor) -> InputError:
    way_out = "Check --input-size, or give the network's own size as an option, such as @img_size=112 for timm."
    if isinstance(error, TypeError):
        way_out = "It is called with the images alone, so give any other argument of `forward` a default."
    size = " x ".join(map(str, x.shape[1:][-2:]))
    return InputError(f"The network fails on images of {size}: {first_line(error)}. {way_out}")


def named_layers(model: nn.Module) -> dict[str, nn.Module]:
    """Those that can be tapped."""
    layers = model.named_modules(remove_duplicate=False)
    return {name: layer for name, layer in layers if name and not isinstance(layer, torch.jit.ScriptModule)}


def _every_tap(model: nn.Module) -> list[str]:
    return [tap for name in named_layers(model) for tap in (name + INPUT, name)]


def _glimpse(value: Tensor) -> Any:
    """Little enough to keep for every layer."""
    return Layout.of(value) if value.ndim in (3, 4) and value.numel() else value.clone() if value.ndim < 3 else None


def _is_rows(value: Any, x: Tensor) -> bool:
    """Is it one number, or one vector, for each image?"""
    if not (isinstance(value, Tensor) and value.is_floating_point() and value.shape[:1] == x.shape[:1]):
        return False
    return sum(size != 1 for size in value.shape[1:]) <= 1


def _choose_entry(
    model: nn.Module, output: Any, x: Tensor, vectors: dict[str, Tensor], head: str | None, n_classes: int | None
) -> str:
    """Of several outputs, each test in turn keeps those that pass it, if any does."""
    found = {name: value.reshape(len(x), -1) for name, value in entries(output).items() if _is_rows(value, x)}
    if not found:
        returned = listing(map(described, entries(output).values())) or described(output)
        raise InputError(f"For {len(x)} images the network returns {returned}, not logits, a row for each image.")
    linear = [name for name, layer in model.named_modules() if isinstance(layer, nn.Linear)]
    features = [vectors[name + INPUT] for name in linear if name + INPUT in vectors]
    tests: list[Callable[[str], bool]] = [
        lambda name: max(found[name].shape[1], 2) == n_classes,
        lambda name: name.endswith("[logits]"),
        lambda name: not any(_equal(found[name], each) for each in features),
        lambda name: not any(_squashes_to(other, found[name]) for other in found.values()),
        lambda name: head in vectors and _comes_from(vectors[head], found[name]),
    ]
    names = list(found)
    for test in tests:
        names = list(filter(test, names)) or names
    if not all(_equal(found[name], found[names[0]]) for name in names):
        raise InputError(
            f"The network's outputs {listing(names)} could each be the logits. Name the layer that gives them as "
            "--head (`head` in Python), or return them as {'logits': ...}."
        )
    return names[0]


def _before_squashing(rows: Tensor, vectors: dict[str, Tensor]) -> tuple[str | None, Tensor]:
    """The tap whose values became these rows by a softmax or the like, or by several, and those values."""
    found, left = None, dict(reversed(vectors.items()))
    while tap := next((tap for tap, z in left.items() if _squashes_to(z, rows)), None):
        found, rows = tap, left.pop(tap)
    return found, rows


def _refuse_squashed(model: nn.Module, x: Tensor, rows: Tensor) -> None:
    """Probabilities have lost the logits' common level, which `energy` reads, and their order once they saturate."""
    within = bool(((rows >= 0) & (rows <= 1)).all())
    totals, ones = (rows if within else rows.exp()).sum(1), torch.ones_like(rows[:, 0])
    add_up = rows.shape[1] > 1 and torch.allclose(totals, ones, rtol=0, atol=16 * torch.finfo(rows.dtype).eps)
    if add_up or (within and _takes_sigmoid(model, x, rows.numel())):
        raise InputError(
            f"The network returns {'' if within else 'log-'}probabilities, and none of its layers gives the logits "
            "behind them. Make its `forward` return the values before the softmax or sigmoid; the weights still fit."
        )


def _takes_sigmoid(model: nn.Module, x: Tensor, size: int) -> bool:
    """Small logits lie between 0 and 1 too, so only the call tells."""
    sizes = set()

    class Watch(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
            result = func(*args, **kwargs or {})
            if getattr(func, "__name__", None) in ("sigmoid", "sigmoid_", "special_expit"):
                sizes.add(result.numel())
            return result

    with Watch():
        call(model, x)
    return size in sizes


def _refuse_unsteady(model: nn.Module, x: Tensor, entry: str, head: str | None) -> None:
    """The head's input is compared too, since an untrained head may give the same for everything."""

    def seen(batch: Tensor) -> list[Tensor]:
        with recording(model, [head + INPUT] if head else []) as recorded:
            values = [entries(call(model, batch))[entry], *(each for calls in recorded.values() for each in calls)]
        return [value[1].clone() for value in values if isinstance(value, Tensor) and value.shape[:1] == x.shape[:1]]

    def differs(batch: Tensor) -> bool:
        return not all(map(_near, seen(batch), usual))

    among_others = torch.stack([torch.rand_like(x[1]), x[1], torch.rand_like(x[1]) / 2])
    before = drawn_so_far()
    usual = seen(x)
    draws, mixes = drawn_so_far() != before, differs(among_others)
    if (draws or mixes) and any(differs(x) for _ in range(REPEATS)):
        raise InputError(
            "In evaluation mode the network gives different outputs for the same image. If it calls F.dropout, pass "
            "it training=self.training; the weights still fit."
        )
    if mixes:
        raise InputError(
            "The network's output for an image depends on the other images in its batch, so no image has a score of "
            "its own. In evaluation mode, batch norm must use running statistics (track_running_stats=True)."
        )


def _comes_from(z: Tensor, rows: Tensor) -> bool:
    return _equal(z, rows) or _squashes_to(z, rows)


def _squashes_to(z: Tensor, rows: Tensor) -> bool:
    if z.shape != rows.shape or _equal(z, rows):
        return False
    squashes = SQUASHES if z.shape[1] > 1 else [torch.sigmoid]  # the softmax of one number is always 1
    return any(_equal(squash(z.to(rows.dtype)), rows) for squash in squashes)


def _equal(a: Tensor, b: Tensor) -> bool:
    """Entry by entry, so that probabilities near 0 are told apart."""
    precision = torch.finfo(b.dtype)
    return a.shape == b.shape and torch.allclose(a.to(b.dtype), b, rtol=precision.eps**0.5, atol=precision.tiny)


def _near(a: Tensor, b: Tensor) -> bool:
    """Apart from rounding. Values that are not finite pass here, and are reported with the set that gave them."""
    return not (a - b).abs().max() > torch.finfo(b.dtype).eps ** 0.5 * b.abs().max()
