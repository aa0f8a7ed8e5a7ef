"""The classifier under test, and how to read its layers without altering it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from empirical.detectors import resnets
from empirical.detectors.fast import FastCopies
from empirical.detectors.outputs import Outputs, pooled
from theory.errors import InputError, listing

INPUT = ":input"  # after a layer's name: tap what goes in, not what comes out


class Subject:
    """Any module from normalised images to logits.

    `std` is what each channel was divided by, so that a perturbation has its size in pixel units. `taps` names the
    layers that feature detectors read, and `head` the layer whose input is the penultimate feature; both are built
    in for ResNets and never guessed for anything else. `frozen` gives the pretrained backbone that training began
    from, and is called only if a detector reads it. `fast` runs a stock ResNet through a faster private copy.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        std: Sequence[float] = (1.0, 1.0, 1.0),
        taps: Sequence[str] | None = None,
        head: str | None = None,
        frozen: Callable[[], nn.Module] | None = None,
        fast: bool = True,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise InputError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
        self.model, self.std = model, tuple(map(float, std))
        if not self.std or not all(0 < value < math.inf for value in self.std):
            raise InputError(f"std must hold a positive number for each channel, not {std}.")
        known = resnets.is_resnet(model)
        taps = (taps,) if isinstance(taps, str) else tuple(taps or ())
        self.taps = taps or (resnets.TAPS if known else ())
        self.gram_taps = taps or (resnets.gram_taps(model) if known else ())
        self.head = head or (resnets.HEAD if known else None)
        layers = [name for name, _ in model.named_modules(remove_duplicate=False) if name]
        for name in [tap.removesuffix(INPUT) for tap in taps] + ([head] if head else []):
            if name not in layers:
                shown = listing(sorted(layers, key=lambda layer: layer.count(".")), most=200)
                raise InputError(f"The model has no layer {name!r}. Its layers are: {shown}.")
        self.has_frozen = frozen is not None
        self._frozen, self._settings = frozen, {"std": std, "taps": taps, "head": head, "fast": fast}
        self._fast = FastCopies(model) if fast and resnets.is_stock(model) else None
        self._stds: dict[object, Tensor] = {}
        self._running = False

    @cached_property
    def frozen(self) -> "Subject":
        """The pretrained backbone, read at the same layers. Its logits mean nothing."""
        assert self._frozen is not None
        settings: dict[str, Any] = self._settings
        return Subject(self._frozen().to(self.device), **settings)

    @property
    def device(self) -> torch.device:
        return self._weight().device

    def check(self, x: Tensor) -> None:
        """Refuse now, on one batch, a model or a tap that would fail later."""
        self.forward(x[:2], self.taps)

    def forward(self, x: Tensor, taps: Iterable[str] = (), gradient: bool = False) -> Outputs:
        """Run a batch in evaluation mode and keep the output of each tap."""
        with self.running():
            x, taps = self._prepared(x), list(dict.fromkeys(taps))
            head = [self.head + INPUT] if self.head else []
            network = self._fast.get(x, taps + head) if self._fast else self.model
            with torch.set_grad_enabled(gradient), _recording(network, taps + head) as recorded:
                source = x.detach().requires_grad_(gradient)
                # A model may write to its input, as `x -= mean` does.
                logits = _checked_logits(network(source if self._fast else source.clone()), len(x))
                maps = {tap: _as_maps(tap, calls, x) for tap, calls in recorded.items()}
                features = pooled(maps[head[0]]) if head else logits[:, :0]
        out = Outputs(self, source, logits, features, {tap: maps[tap] for tap in taps})
        if not gradient:
            return out
        detached = {tap: maps[tap].detach() for tap in taps}
        return Outputs(self, x, logits.detach(), features.detach(), detached, attached=out)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Evaluation mode and repeatable full-precision arithmetic; every setting is restored afterwards."""
        if self._running:
            yield
            return
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.no_grad())
            stack.enter_context(torch.autocast(self.device.type, enabled=False))
            changes: list[tuple[Any, str, Any]] = [(self, "_running", True)]
            if self.device.type == "cuda":  # TF32 keeps three digits, and which three depends on the batch's size
                cudnn: Any = torch.backends.cudnn
                changes += [(cudnn, "benchmark", False), (cudnn, "deterministic", True)]
                changes += [(owner, "fp32_precision", "ieee") for owner in (cudnn.conv, torch.backends.cuda.matmul)]
            for owner, name, value in changes:
                stack.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
            for module in self.model.modules():
                stack.callback(setattr, module, "training", module.training)
            self.model.eval()
            if self._fast:
                self._fast.refresh()
            yield

    def channel_std(self, x: Tensor) -> Tensor:
        """`std`, shaped to divide a batch."""
        key = (x.device, x.dtype, x.shape[1], x.ndim)
        if key not in self._stds:
            std = self.std if len(set(self.std)) > 1 else self.std[:1]
            if len(std) not in (1, x.shape[1]):
                raise InputError(f"std has {len(std)} values, but the images have {x.shape[1]} channels.")
            self._stds[key] = x.new_tensor(std).view(-1, *[1] * (x.ndim - 2))
        return self._stds[key]

    def _weight(self) -> Tensor:
        tensors = chain(self.model.parameters(), self.model.buffers())
        return next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0, dtype=torch.bool))

    def _prepared(self, x: Tensor) -> Tensor:
        if not x.is_floating_point():
            raise InputError(f"Images must be normalised floats, as the model takes them, not {x.dtype}.")
        if self._fast and x.ndim != 4:
            raise InputError(f"A batch must have the shape (images, channels, height, width), not {tuple(x.shape)}.")
        if (weight := self._weight()).is_floating_point():
            x = x.to(weight)
        x = x.clone() if x.is_inference() else x.detach()
        return x.contiguous(memory_format=torch.channels_last if self._fast else torch.contiguous_format)


@contextmanager
def _recording(network: nn.Module, taps: Sequence[str]) -> Iterator[dict[str, list[Any]]]:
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


def _as_maps(tap: str, calls: list[Any], x: Tensor) -> Tensor:
    """Vectors (n, c), tokens (n, t, c) and maps all become (n, c, h, w)."""
    if len(calls) != 1:
        layer = tap.removesuffix(INPUT)
        raise InputError(f"Layer {layer!r} runs {len(calls)} times in a forward pass. Name one that runs once.")
    (value,) = calls
    if not isinstance(value, Tensor) or value.ndim not in (2, 3, 4) or len(value) != len(x):
        raise InputError(f"Tap {tap!r} gives {_described(value)}, not a vector, tokens or a map for each image.")
    value = _widened(value)
    if value.ndim == 2:
        return value[:, :, None, None]
    if value.ndim == 3:
        return value.mT[..., None]
    square = x.shape[-2] == x.shape[-1]  # then so are its maps, which shows up one laid out as (n, h, w, c)
    return value.permute(0, 3, 1, 2) if square and value.shape[1] == value.shape[2] != value.shape[3] else value


def _checked_logits(logits: Any, n: int) -> Tensor:
    if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != n or logits.shape[1] < 2:
        raise InputError(
            f"For {n} images the model returns {_described(logits)}, not logits of shape ({n}, classes). "
            "Wrap it so that it does; one binary logit z becomes the pair (-z/2, z/2)."
        )
    return _widened(logits)


def _widened(value: Tensor) -> Tensor:
    return value if value.dtype == torch.float64 else value.float()


def _described(value: Any) -> str:
    return f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
