"""Where a network comes from. Each source of networks has one loader, and nothing else asks which it was."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from empirical.importing import load
from empirical.models.labels import Labels
from empirical.names import LOADERS
from empirical.specs import Spec
from theory.support.errors import InputError, first_line

if TYPE_CHECKING:
    import torch

    from empirical.models.classifier import Classifier

OWN = "own"  # as `--weights`: those that come with the model
KEPT_NAMES = ("model", "model.onnx", "model.pt2")


@dataclass(frozen=True, kw_only=True)
class OwnInput:
    """How a network's images are to be prepared, as far as it says so itself. The names are those of `Settings`."""

    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    input_size: int | None = None
    resize: int | None = None
    cropping: str | None = None
    interpolation: str | None = None
    only_that_size: bool = False  # it cannot take another

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        values: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()}
        return cls(**values)


@dataclass(frozen=True)
class Loader(ABC):
    """A run is planned without torch, so a loader's file imports it only inside the methods that need it."""

    arch: str

    @property
    def spec(self) -> Spec:
        """Its name, and the options that go to its constructor."""
        return Spec.parse(self.arch)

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
        return self.spec.identity()

    def may_change_unseen(self) -> bool:
        """Could it compute something else under the same identity? A stored run is then tried before it is reused."""
        return self.code() is not None

    def pretrained_weights(self) -> str | None:
        """Where its pretrained weights are, if that is known: `hf:REPO`, or `OWN`."""
        return None

    def own_input(self) -> OwnInput:
        return OwnInput()

    def pretrained_input(self) -> OwnInput:
        """What is known if the weights are the pretrained ones."""
        return self.own_input()

    def labels(self) -> Labels | None:
        """Of its pretrained head. They are empty if they are not known, and None if there is no head."""
        return []

    def labels_under(self, weights: str) -> Labels | None:
        return self.labels() if weights == self.pretrained_weights() else []

    def keep_in(self, run: Path) -> None:
        """Copy what it takes to build the network again into a run's folder, under one of `KEPT_NAMES`."""
        return

    def check_told(self) -> None:
        """Refuse to take weights from elsewhere while an option is unknown that no state dict records."""
        return

    def training_only_layers(self) -> tuple[str, ...]:
        """Those that a file of weights may hold or lack, since they play no part in the logits."""
        return ()

    def converted_weights(self, source: str, n_classes: int) -> Any:
        """The state dict in `source`, if it takes the network's own library to read it."""
        return None

    def load(self, n_classes: int, device: "torch.device") -> "Classifier":
        from empirical.models.classifier import Classifier

        return Classifier.of(self.network(n_classes, device), n_classes)

    @contextmanager
    def building(self) -> Iterator[None]:
        """Turns a constructor's failure into a message."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            advice = "Its arguments are given after its name, as @option=value"
            raise InputError(f"Cannot make {self.arch}: {first_line(error)}. {advice}.") from error


class WholeLoader(Loader):
    """Its network comes with the weights in it, and cannot be built anew."""

    def pretrained_weights(self) -> str | None:
        return OWN


class FileLoader(WholeLoader):
    """A network that was exported to one file."""

    suffix: ClassVar[str]

    @abstractmethod
    def input_shape(self) -> list[int | None]:
        """Of a batch, with None where it takes any size."""

    def claims(self) -> bool:
        return self.arch.lower().endswith(self.suffix) and ".py:" not in self.arch

    @property
    def file(self) -> Path:
        if not (file := Path(self.arch).expanduser()).is_file():
            raise InputError(f"There is no file {file}.")
        return file

    def absolute(self) -> str:
        return str(self.file.absolute())

    def own_input(self) -> OwnInput:
        shape = self.input_shape()
        height, width = shape[1:3] if channels_come_last(shape) else shape[2:]
        return OwnInput(input_size=height if height == width else None)

    def load(self, n_classes: int, device: "torch.device") -> "Classifier":
        lacks = {
            "head": "it reads the penultimate feature, and the exported graph shows no linear layer at its end",
            "taps": "it reads inner layers, which an exported graph does not show",
        }
        return replace(super().load(n_classes, device), lacks=lacks)

    def wrong_input(self) -> InputError:
        return InputError(f"{self.file} must take one input: a batch of normalised images, as floats. Export it so.")


def channels_come_last(shape: Sequence[int | None]) -> bool:
    return shape[3] in (1, 3) and shape[1] not in (1, 3)


def loader_for(arch: str) -> Loader:
    loaders: list[Loader] = [load(entry)(arch) for entry in LOADERS.values()]
    return next(loader for loader in loaders if loader.claims())


def split_weights(weights: str) -> tuple[str, str | None]:
    """`FILE@PART` as the file, and which of the networks in it is meant. A file's own name may hold an @ too."""
    file, _, part = weights.rpartition("@")
    return (file, part) if part and Path(file).is_file() and not Path(weights).is_file() else (weights, None)


def kept_in(run: Path) -> str | None:
    """The `arch` of the copy that `Loader.keep_in` made, if it made one."""
    return next((str(path.absolute()) for path in run.glob("model*") if path.name in KEPT_NAMES), None)
