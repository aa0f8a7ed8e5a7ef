"""What a detector is shown: the classifier under test, and its outputs on one batch."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from empirical.models import resnets
from empirical.models.backbones import backbone_loader
from empirical.models.classifier import Classifier
from empirical.models.examining import examine
from empirical.models.filling import to_train
from empirical.models.inference import FastCopies
from empirical.models.layers import find_head, find_taps
from empirical.models.modes import in_mode, repeatable_attention, repeatable_convolutions, temporarily, uncompiled
from empirical.models.onednn import fast_linear_layers
from empirical.models.randomness import RandomStream
from empirical.models.readout import Readout
from empirical.models.taps import INPUT, Unsuitable, pooled, recording
from theory.support.errors import InputError

NO_HEAD = "it reads the penultimate feature, and the model's last layer is not known: name it as `head`"
NO_GRADIENT = "No gradient reaches the images, as when a backbone runs under no_grad, so they cannot be perturbed."


@dataclass(frozen=True)
class Outputs:
    """Every tensor has one row per image and lies on the subject's device. Detectors share them, so write to none."""

    subject: "Subject"  # the network that gave `features` and `taps`
    x: Tensor  # the normalised images
    logits: Tensor  # (n, classes); always the classifier's, also for a detector on the frozen backbone
    penultimate: Tensor  # `features`, but with no columns if the head is not known
    taps: dict[str, Tensor] = field(default_factory=dict)  # (n, channels, height, width); tokens fill one column
    y: Tensor = field(default_factory=lambda: torch.empty(0))  # class indices, while fitting
    env: Tensor = field(default_factory=lambda: torch.empty(0))  # environment indices, or zeros, while fitting
    attached: "Outputs | None" = None  # the same with autograd's graph, if a detector asked for gradients

    @property
    def features(self) -> Tensor:
        """The head's input, (n, dim)."""
        if self.subject.head is None:
            raise Unsuitable(f"A detector cannot run: {NO_HEAD}.")
        return self.penultimate

    def ascend(self, objective: Callable[["Outputs"], Tensor], step: float) -> Tensor:
        """Move each pixel by `step`, in units before normalisation, the way that raises the image's `objective`."""
        if self.attached is None:
            raise Unsuitable("A detector that perturbs images must list 'gradient' in its `needs`.")
        with torch.enable_grad():
            total = objective(self.attached).sum()
        gradient = None
        if total.requires_grad:
            (gradient,) = torch.autograd.grad(total, self.attached.x, retain_graph=True, allow_unused=True)
        if gradient is None:
            raise Unsuitable(NO_GRADIENT)
        return torch.addcdiv(self.x, gradient.sign(), self.subject.channel_std(self.x), value=step)

    def summary(self) -> "Outputs":
        """Without the images and maps: small enough to keep for a whole set."""
        return replace(self, x=self.x.new_empty(len(self.x), 0), taps={}, attached=None)


def joined(summaries: Sequence[Outputs]) -> Outputs:
    """The summaries of several batches as one."""
    names = ("x", "logits", "penultimate", "y", "env")
    columns = {name: torch.cat([getattr(summary, name) for summary in summaries]) for name in names}
    return Outputs(summaries[0].subject, taps={}, attached=None, **columns)


class Subject:
    """Any module from normalised images to logits. The first images that it gets show how it is to be read.

    `std` is what each channel was divided by, so that a perturbation has its size in pixel units. `taps` names the
    layers that feature detectors read, and `head` the layer whose input is the penultimate feature; the first images
    show them too, where they can. `frozen` gives the pretrained backbone that training began from, and is called only
    if a detector reads it. `mean` is what was subtracted from each channel, which a detector with a backbone of its own
    must undo. `fast` runs a stock ResNet through a faster private copy, and others' linear layers through oneDNN.
    """

    def __init__(
        self,
        model: nn.Module | Classifier,
        *,
        std: Sequence[float] = (1.0, 1.0, 1.0),
        mean: Sequence[float] | None = None,
        taps: Sequence[str] | None = None,
        head: str | None = None,
        frozen: Callable[[], nn.Module] | None = None,
        fast: bool = True,
    ) -> None:
        classifier = (model if isinstance(model, Classifier) else Classifier.of(model)).with_layers(taps, head)
        self.model, self.head = classifier.model, classifier.head
        self.taps, self.gram_taps = classifier.taps, classifier.gram_taps
        self.std, self.mean = tuple(map(float, std)), mean
        if not self.std or not all(0 < value < math.inf for value in self.std):
            raise InputError(f"std must hold a positive number for each channel, not {std}.")
        self.lacks = classifier.lacks
        self.has_frozen = frozen is not None
        self._frozen = frozen
        self._settings: dict[str, Any] = {"std": std, "taps": taps, "fast": fast}
        self._fast = FastCopies(self.model) if fast and resnets.is_stock(self.model) else None
        self._stds: dict[object, Tensor] = {}
        self._n_classes = classifier.n_classes
        self._readouts: dict[torch.Size, Readout] = {}
        self._backbones: dict[str, Subject] = {}
        self._running = False

    @cached_property
    def frozen(self) -> "Subject":
        """The pretrained backbone, read at the same layers. Its logits mean nothing."""
        assert self._frozen is not None
        with RandomStream(0).drawing():
            model = self._frozen().to(self._weight().device)
            return self if model is self.model else Subject(model, head=self.head, **self._settings)

    def backbone(self, name: str) -> "Subject":
        """A pretrained network that is shown the same images. Its logits mean nothing."""
        if name not in self._backbones:
            self._backbones[name] = _NamedBackbone(name, self)
        return self._backbones[name]

    @property
    def has_seen_images(self) -> bool:
        return bool(self._readouts)

    @property
    def device(self) -> torch.device:
        """Where detectors work: beside the model, unless that device lacks float64."""
        device = self._weight().device
        return torch.device("cpu") if device.type == "mps" else device

    def forward(self, x: Tensor, taps: Iterable[str] = (), gradient: bool = False) -> Outputs:
        """Run a batch in evaluation mode and keep the output of each tap."""
        with self.running():
            x, taps = self._prepared(x), list(dict.fromkeys(taps))
            if not gradient:
                return self._run(x, taps)
            try:
                with torch.enable_grad(), repeatable_attention(self.device):
                    out = self._run(x.detach().requires_grad_(), taps)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError:  # it may run only without gradients, and then `ascend` says that there is none
                out = self._run(x, taps)
        detached = {tap: maps.detach() for tap, maps in out.taps.items()}
        return Outputs(self, x, out.logits.detach(), out.penultimate.detach(), detached, attached=out)

    def _run(self, x: Tensor, taps: list[str]) -> Outputs:
        weight, size = self._weight(), x.shape[1:]
        shown = x.to(weight.device) if weight.is_floating_point() else x
        if size not in self._readouts:
            self._look_at(shown.detach())
        readout, head = self._readouts[size], [self.head + INPUT] if self.head else []
        read = taps + head + readout.taps
        network = self._fast.get(shown, read) if self._fast else self.model
        linear_layers = fast_linear_layers(shown) if self._settings["fast"] and not self._fast else nullcontext()
        with recording(network, read) as recorded, linear_layers, nullcontext() if self._fast else uncompiled():
            output = network(shown if self._fast else shown.clone())  # a model may write to it, as `x -= mean` does
        logits = readout.logits(output, recorded, len(x)).to(x.device)
        maps = {tap: readout.maps(tap, recorded, len(x)).to(x.device) for tap in taps + head}
        features = pooled(maps[head[0]]) if head else logits[:, :0]
        return Outputs(self, x, logits, features, {tap: maps[tap] for tap in taps})

    def _look_at(self, x: Tensor) -> None:
        readout = examine(self.model, x, head=self.head, n_classes=self._n_classes)
        if not self.has_seen_images:
            self.head = self.head or find_head(self.model, readout, x[:2])
            if not self.taps:
                self.taps = self.gram_taps = self._settings["taps"] = find_taps(self.model, readout, x[:2])
        self._readouts[x.shape[1:]] = readout

    @contextmanager
    def running(self) -> Iterator[None]:
        """Evaluation mode and repeatable full-precision arithmetic; every setting is restored afterwards."""
        if self._running:
            yield
            return
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.no_grad())
            stack.enter_context(torch.autocast(self._weight().device.type, enabled=False))
            stack.enter_context(temporarily(self, _running=True))
            stack.enter_context(in_mode(self.model, training=False))
            if self.device.type == "cuda":  # TF32 keeps three digits, and which three depends on the batch's size
                stack.enter_context(repeatable_convolutions())
                cudnn: Any = torch.backends.cudnn
                for owner in cudnn.conv, torch.backends.cuda.matmul:
                    stack.enter_context(temporarily(owner, fp32_precision="ieee"))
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
            x = x.to(self.device, weight.dtype)
        x = x.clone() if x.is_inference() else x.detach()
        return x.contiguous(memory_format=torch.channels_last if self._fast else torch.contiguous_format)


class _NamedBackbone(Subject):
    """Takes the classifier's input, and gives it the backbone's own size and normalisation."""

    def __init__(self, name: str, subject: Subject) -> None:
        loader, device = backbone_loader(name), subject.device
        own, weights = loader.pretrained_input(), loader.pretrained_weights()
        assert weights and subject.mean and own.mean and own.std and own.input_size
        with RandomStream(0).drawing():
            classifier = to_train(name, weights, 2, device)
        super().__init__(classifier, std=own.std, head=classifier.last_linear, fast=subject._settings["fast"])
        mean, std, own_mean, own_std = (
            torch.tensor(values, device=device).view(-1, 1, 1)
            for values in (subject.mean, subject.std, own.mean, own.std)
        )
        self.scale, self.shift = std / own_std, (mean - own_mean) / own_std
        self.size, self.method = (own.input_size, own.input_size), own.interpolation or "bilinear"
        self.forward(torch.zeros(1, 3, *self.size, device=device))  # its layers are then known

    def forward(self, x: Tensor, taps: Iterable[str] = (), gradient: bool = False) -> Outputs:
        if x.shape[2:] != self.size:
            x = F.interpolate(x.float(), self.size, mode=self.method, antialias=True)
        return super().forward(x * self.scale + self.shift, taps, gradient)
