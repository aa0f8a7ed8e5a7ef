"""A user's own network, as `module:function` or `file.py:function`."""

import inspect
from typing import Any

from empirical.importing import load
from empirical.models.loader import Loader
from theory.support.errors import InputError


class FromCode(Loader):
    def claims(self) -> bool:
        return not self.spec.built_in

    def network(self, n_classes: int, device: Any) -> Any:
        """The function is given `num_classes` if it has such a parameter."""
        import torch

        function = load(self.spec.name)
        with self.building():
            classes = {"num_classes": n_classes} if "num_classes" in inspect.signature(function).parameters else {}
            model = function(**classes | self.spec.options)
        if not isinstance(model, torch.nn.Module):
            raise InputError(f"{self.arch} must return a torch.nn.Module, not {type(model).__name__}.")
        return model.to(device)

    def absolute(self) -> str:
        return self.spec.absolute()

    def code(self) -> str:
        return self.arch
