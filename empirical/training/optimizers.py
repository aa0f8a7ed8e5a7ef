"""The optimisers of the protocols."""

import torch
from torch import Tensor, nn

from empirical.settings import Settings
from empirical.training.devices import Execution


def build_optimizer(
    settings: Settings, parameters: list[nn.Parameter], lr: Tensor, execution: Execution
) -> torch.optim.Optimizer:
    """An optimiser whose state exists, at zero, from the start, so that it can be captured and restored in place."""
    common = {"lr": lr, "weight_decay": settings.weight_decay, "fused": execution.fast, "foreach": False}
    optimizer: torch.optim.Optimizer
    if settings.optimizer == "adam":
        optimizer = torch.optim.Adam(parameters, capturable=execution.captured, **common)  # type: ignore[arg-type]
    else:
        nesterov = settings.optimizer == "nesterov"
        optimizer = torch.optim.SGD(parameters, momentum=0.9, nesterov=nesterov, **common)  # type: ignore[arg-type]
    for parameter in parameters:
        parameter.grad = torch.zeros_like(parameter)
    optimizer.step()  # moves nothing, since lr is still 0
    torch._foreach_zero_([value for entry in optimizer.state.values() for value in entry.values()])
    return optimizer
