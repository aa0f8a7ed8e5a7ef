"""What is known about the libraries' ResNets: where the paper taps them, and which layers can be merged."""

import sys
from collections.abc import Iterator
from itertools import pairwise

from torch import nn

LIBRARIES = ("torchvision.models.resnet", "timm.models.resnet")
TRANSFORMERS = "transformers.models.resnet.modeling_resnet"  # its layers are named otherwise, and found by trial
STAGES = ("layer1", "layer2", "layer3", "layer4")
TAPS = ("maxpool", *STAGES)
HEAD = "fc"


def is_resnet(model: nn.Module) -> bool:
    classes = tuple(sys.modules[library].ResNet for library in LIBRARIES if library in sys.modules)
    return isinstance(model, classes) and {*TAPS, HEAD} <= dict(model.named_children()).keys()


def is_stock(model: nn.Module) -> bool:
    """Whether the forward pass is the library's own: no subclass, foreign block, patched method or hook."""
    if is_resnet(model):
        is_own = all(type(module).__module__ in LIBRARIES for module in (model, *dict(_blocks(model)).values()))
    else:
        is_own = type(model).__module__ == TRANSFORMERS and _is_made_of(model, "transformers.")
    return is_own and not any(m._forward_hooks or m._forward_pre_hooks or "forward" in vars(m) for m in model.modules())


def is_plain(model: nn.Module) -> bool:
    """Whether it is known, without a trial, to give logits that depend on the one image alone."""
    return (
        is_resnet(model)
        and is_stock(model)
        and type(model.fc) is nn.Linear
        and _is_made_of(model, "torchvision.", "timm.")
        and all(layer.running_var is not None for layer in model.modules() if isinstance(layer, nn.BatchNorm2d))
    )


def _is_made_of(model: nn.Module, *libraries: str) -> bool:
    return all(type(layer).__module__.startswith(("torch.nn.", *libraries)) for layer in model.modules())


def gram_taps(model: nn.Module) -> tuple[str, ...]:
    """For each block: every convolution before and after its normalisation, the shortcut and the output.

    An identity shortcut is the output of the block before, which therefore counts twice.
    """
    if not all(hasattr(block, "bn2") for _, block in _blocks(model)):
        return TAPS
    taps, previous = [], TAPS[0]
    for name, block in _blocks(model):
        depth = 3 if hasattr(block, "conv3") else 2
        for i in range(1, depth + 1):  # a normalised output is taken after its ReLU, where one follows
            taps += [f"{name}.conv{i}", f"{name}.conv{i + 1}:input" if i < depth else f"{name}.bn{i}"]
        taps += [previous if getattr(block, "downsample", None) is None else f"{name}.downsample", name]
        previous = name
    return tuple(taps)


def normalised_convolutions(model: nn.Module) -> Iterator[tuple[str, str]]:
    """The names of each convolution and of the batch norm that alone reads its output."""
    for name, parent in [("", model), *_blocks(model)] if is_resnet(model) else model.named_modules():
        for prefix, module in [(name, parent), (f"{name}.downsample", getattr(parent, "downsample", None))]:
            children = module.named_children() if module is not None else ()
            for (first, conv), (second, norm) in pairwise(children):
                if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d and norm.running_var is not None:
                    yield f"{prefix}.{first}".lstrip("."), f"{prefix}.{second}".lstrip(".")


def _blocks(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    for stage in STAGES:
        for index, block in model.get_submodule(stage).named_children():
            yield f"{stage}.{index}", block
