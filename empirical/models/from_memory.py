"""An `nn.Module` that a program hands over."""

import hashlib
from types import CodeType
from typing import Any

from empirical.in_memory import PREFIX, InMemory
from empirical.models.loader import WholeLoader
from theory.support.errors import InputError

PLAIN = (bool, int, float, str, type(None))


class FromMemory(WholeLoader):
    def claims(self) -> bool:
        return self.arch.startswith(PREFIX)

    def network(self, n_classes: int, device: Any) -> Any:
        """It stays on its own device, and is left as it was."""
        import torch

        if not isinstance(self.arch, InMemory):
            raise InputError(f"This run's network was {self.arch}. From Python, give it again as `model=`.")
        if not isinstance(self.arch.module, torch.nn.Module):
            raise InputError(f"The model must be a name or a torch.nn.Module, not {type(self.arch.module).__name__}.")
        return self.arch.module

    def identity(self) -> Any:
        """Its tensors, and each layer's code and plain attributes."""
        import torch

        model, digest = self.network(0, None), hashlib.sha256()
        for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
            digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
            digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy())
        for name, layer in model.named_modules():
            plain = {key: value for key, value in vars(layer).items() if _is_plain(value) and key != "training"}
            digest.update(
                repr([name, type(layer).__name__, plain, _code(getattr(layer.forward, "__code__", 0))]).encode()
            )
        return digest.hexdigest()[:16]

    def may_change_unseen(self) -> bool:
        return True


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple | list) else isinstance(value, PLAIN)


def _code(code: Any) -> Any:
    if isinstance(code, CodeType):
        return [code.co_code, code.co_names, [_code(each) for each in code.co_consts]]
    return code if _is_plain(code) else None
