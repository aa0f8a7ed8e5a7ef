"""Running a network in a certain mode, and leaving it and torch's settings as they were."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel


@contextmanager
def temporarily(owner: Any, **values: Any) -> Iterator[None]:
    """Set these attributes, and no others."""
    with ExitStack() as stack:
        for name, value in values.items():
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


@contextmanager
def in_mode(model: nn.Module, *, training: bool) -> Iterator[None]:
    """In training mode the buffers are put back too, since batch norm learns from whatever it is shown."""
    with ExitStack() as stack:
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
        if training:
            for buffer in model.buffers():
                stack.callback(buffer.detach().copy_, buffer.detach().clone())
        model.train(training)
        yield


def uncompiled() -> AbstractContextManager[Any]:
    """Code that has been compiled does not notice new hooks, so its layers could not be read."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


def repeatable_convolutions() -> AbstractContextManager[None]:
    return temporarily(torch.backends.cudnn, benchmark=False, deterministic=True)


def repeatable_attention(device: torch.device) -> AbstractContextManager[Any]:
    """On a GPU, the backward pass of fused attention adds up in no fixed order."""
    return sdpa_kernel(SDPBackend.MATH) if device.type == "cuda" else nullcontext()
