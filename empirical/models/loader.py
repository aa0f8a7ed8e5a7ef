"""Where a network comes from. Each source of networks has one loader, and nothing else asks which it was."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from empirical.importing import load
from empirical.names import LOADERS
from empirical.specs import Spec

if TYPE_CHECKING:
    import torch

    from empirical.models.classifier import Classifier


@dataclass(frozen=True)
class Loader(ABC):
    """A run is planned without torch, so a loader's file imports it only inside `network`."""

    arch: str

    @abstractmethod
    def claims(self) -> bool:
        """Is `arch` of the kind that this loader reads?"""

    @abstractmethod
    def network(self, n_classes: int, device: "torch.device") -> "torch.nn.Module":
        """Freshly initialised."""

    def absolute(self) -> str:
        """Text that names the same network from any working folder."""
        return self.arch

    def code(self) -> str | None:
        """The user's code that builds the network, if it is built by any."""
        return None

    def identity(self) -> Any:
        """A JSON value that changes whenever the network would."""
        return Spec.parse(self.arch).identity()

    def pretrained_weights(self) -> str | None:
        """Where its ImageNet weights are, if that is known."""
        return None

    def load(self, n_classes: int, device: "torch.device") -> "Classifier":
        from empirical.models.classifier import Classifier

        return Classifier.of(self.network(n_classes, device))


def loader_for(arch: str) -> Loader:
    loaders: list[Loader] = [load(entry)(arch) for entry in LOADERS.values()]
    return next(loader for loader in loaders if loader.claims())
