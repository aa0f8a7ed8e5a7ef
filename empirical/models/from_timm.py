"""timm's models, as `timm:NAME` or `timm:NAME.TAG`."""

from typing import Any

from empirical.models.loader import Loader
from theory.support.errors import InputError


class FromTimm(Loader):
    @property
    def name(self) -> str:
        return self.arch.removeprefix("timm:")

    def claims(self) -> bool:
        return self.name != self.arch

    def network(self, n_classes: int, device: Any) -> Any:
        try:
            import timm
        except ImportError as error:
            raise InputError(f"{self.arch} needs the timm extra: pip install timm") from error
        if not timm.is_model(self.name):
            raise InputError(f"timm has no model {self.name!r}; timm.list_models() names those that it has.")
        return timm.create_model(self.name, num_classes=n_classes).to(device)

    def identity(self) -> str:
        return self.arch

    def pretrained_weights(self) -> str | None:
        return f"hf:timm/{self.name}" if "." in self.name else None
