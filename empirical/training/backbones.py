"""Networks by name: torchvision's, `timm:NAME`, or a user's `module:function`."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torchvision
from torch import Tensor, nn

from empirical import names
from empirical.objectives.base import Network
from theory.errors import InputError, listing


class StandardisedHead(nn.Linear):
    """ASCOOD's last layer, which first gives each feature vector mean 0 and standard deviation 0.5."""

    def forward(self, features: Tensor) -> Tensor:
        std, mean = torch.std_mean(features, dim=1, keepdim=True)
        return super().forward(0.5 * (features - mean) / (std + 1e-6))


def build(arch: str, n_classes: int, device: torch.device) -> nn.Module:
    """A freshly initialised classifier. A user's function is given `num_classes` if it has such a parameter."""
    if arch.startswith("timm:"):
        return _from_timm(arch.removeprefix("timm:"), n_classes).to(device)
    if ":" in arch:
        function = names.load(arch)
        takes_classes = "num_classes" in inspect.signature(function).parameters
        model = function(num_classes=n_classes) if takes_classes else function()
        if not isinstance(model, nn.Module):
            raise InputError(f"{arch} must return a torch.nn.Module, not {type(model).__name__}.")
        return model.to(device)
    if arch not in torchvision.models.list_models(torchvision.models):
        raise InputError(
            f"Unknown architecture {arch!r}. Give a torchvision classifier (resnet18, resnet50, densenet121, "
            "vit_b_16, ...), timm:NAME or module:function."
        )
    with device:
        return torchvision.models.get_model(arch, num_classes=n_classes)


def last_linear(model: nn.Module) -> str:
    """The name of the layer that training treats as the head."""
    linear = [name for name, module in model.named_modules() if isinstance(module, nn.Linear)]
    if not linear:
        raise InputError(f"To be trained, a network must end in a linear layer. It has: {listing(model.state_dict())}.")
    return linear[-1]


@contextmanager
def cut(model: nn.Module, head: str, example: Tensor) -> Iterator[Network]:
    """Lend `model` out as a body and a head."""
    layer = model.get_submodule(head)
    with torch.no_grad():
        logits = model.eval()(example)
        model.set_submodule(head, nn.Identity())
        features = model(example)
        if features.shape[1:] != layer.get_parameter("weight").shape[1:] or not layer(features).allclose(logits):
            raise InputError(f"To be trained, a network must return the output of its last linear layer, {head}.")
    yield Network(model, layer)
    model.set_submodule(head, layer)


def standardise_head(model: nn.Module) -> None:
    name = last_linear(model)
    weight = model.get_parameter(f"{name}.weight")
    model.set_submodule(name, StandardisedHead(weight.shape[1], weight.shape[0], device=weight.device))


def _from_timm(name: str, n_classes: int) -> nn.Module:
    try:
        import timm
    except ImportError as error:
        raise InputError(f"timm:{name} needs the timm extra: pip install timm") from error
    if not timm.is_model(name):
        raise InputError(f"timm has no model {name!r}; timm.list_models() names those that it has.")
    return timm.create_model(name, num_classes=n_classes)
