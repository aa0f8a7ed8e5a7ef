"""The objectives that do not train well on the protocol's settings. These are needed before torch is loaded."""

from collections.abc import Callable
from typing import Any

from empirical.settings import Settings


def _irm(usual: Settings) -> dict[str, Any]:
    """IRM divides its risk by 100, so SGD needs a high rate; but a small batch's noisy penalty diverges at that."""
    assert usual.batch_size
    highest = 0.03 if usual.probe else 0.01
    return {} if usual.optimizer == "adam" else {"lr": highest * min(1, usual.batch_size / 128)}


def _ascood(usual: Settings) -> dict[str, Any]:
    return {"optimizer": "nesterov", "lr": 0.01, "weight_decay": 5e-4, "batch_size": 128}


# From the settings that any other objective would get, to the defaults that this one has in their place.
OWN_DEFAULTS: dict[str, Callable[[Settings], dict[str, Any]]] = {"irm": _irm, "ascood": _ascood}

# By objective and task: the options that its author chose there, where they are not the constructor's defaults.
OPTIONS_BY_TASK: dict[tuple[str, str], dict[str, float]] = {
    ("ascood", "celeba"): {"weight": 1, "share": 0.05, "first_alpha": 50, "last_alpha": 30},
}
