"""A task given as stored features and logits, with no images."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from empirical.data.array_files import ARRAY_FILES, read_named_arrays
from empirical.data.arrow_files import PARQUET, ArrowFile
from empirical.data.downloads import Download
from empirical.data.preprocessing import Preprocessing
from empirical.data.vectors import VectorRow, Vectors, gives_logits
from empirical.settings import PIXELS, Settings, affecting, option
from empirical.tasks.dealing import OOD_SPLITS, pairs, spelt
from empirical.tasks.examples import Example
from empirical.tasks.listings import Listing, from_arrow
from empirical.tasks.manifest import Manifest
from empirical.tasks.splits import Splits
from theory.support.delimited import cell_text, column_name
from theory.support.errors import InputError, listing

OUTPUTS = ("features", "logits")
NOT_BY_ROW = ("classes", "weight", "bias")


def holds_embeddings(settings: Settings) -> bool:
    file = Path(settings.dataset).expanduser()
    if file.suffix.lower() not in ARRAY_FILES + PARQUET or not file.is_file():
        return False
    given = pairs("--columns", settings.columns, "label=y")
    if file.suffix.lower() in ARRAY_FILES or any(role in given for role in OUTPUTS):
        return True
    table = ArrowFile(file)
    if "path" in given or not (vectors := table.columns("vector")):
        return False
    if not (images := table.columns("image") or [name for name in table.kinds if name == "path"]):
        return True
    if outputs := [name for name in OUTPUTS if name in vectors]:
        choice = f"--columns path={images[0]} or --columns {outputs[0]}={outputs[0]}"
        raise InputError(f"{file} has both images and stored {outputs[0]}. Say which to use: {choice}.")
    return False


class Embeddings(Manifest):
    variant = "embeddings"
    roles = (*OUTPUTS, "label", "split", "env", "source")
    preprocessing = Preprocessing(resize=(1, 1))
    pretrained = False

    def check_told(self) -> None:
        if not self.vectors.n_logits:
            advice = "Add them, or train a linear head on its features with `spood empirical run`"
            raise InputError(f"{self.file} has no logits to audit. {advice}.")
        if not (self.settings.classes or self.own_classes()):
            raise InputError(
                f"Which label in {self.file} goes with which logit is not known. Give --classes, in order."
            )

    def downloads(self, ood: list[str]) -> list[Download]:
        if others := [name for name in ood if name not in self.own_ood()]:
            advice = "Add its embeddings as rows whose split is spurious or nonspurious"
            raise InputError(f"{self.file} has no OOD set {others[0]!r}, and no network to embed images. {advice}.")
        return []

    def load(self, as_listed: bool) -> Splits:
        settings = self.settings
        if changed := [name for name in affecting(PIXELS) if getattr(settings, name) != getattr(Settings, name)]:
            raise InputError(f"{option(changed[0])} does not apply to stored embeddings. Leave it out.")
        if not (as_listed or self.vectors.n_features):
            advice = "Add them, or audit its logits with `spood empirical evaluate`"
            raise InputError(f"{self.file} has no features to train on. {advice}.")
        return super().load(as_listed)

    def table(self) -> Listing:
        if self.file.suffix.lower() in PARQUET:
            return from_arrow(self.file, [ArrowFile(self.file)])
        by_row = {name: array for name, array in self._arrays.items() if name not in (*NOT_BY_ROW, *self._outputs)}
        n = len(self.vectors.values)
        wanted = {column_name(part) for text in self.given.values() for part in text.split("+")}.union(self.roles)
        columns = {name: array.reshape(n) for name, array in by_row.items() if array.shape in ((n,), (n, 1))}
        if wrong := sorted(wanted.intersection(by_row).difference(columns, OUTPUTS)):
            problem = f"{wrong[0]!r} has the shape {by_row[wrong[0]].shape}"
            raise InputError(f"{self.file}: {problem}. Give one value for each of the {n:,} rows.")
        readers: dict[str, Any] = {name: partial(_texts, array) for name, array in columns.items()}
        usual = {"label": "labels"} if "labels" in columns and "label" not in columns else {}
        return Listing(self.file, readers, list(columns), usual)

    def images(self, table: Listing) -> list[Any]:
        return [VectorRow(self.vectors, row) for row in range(len(self.vectors.values))]

    def examples(self) -> Iterator[Example]:
        """A label that is a number counts along the classes, unless it is a class's name. It names no OOD set."""
        rows, classes = list(super().examples()), self.settings.classes or self.own_classes()
        inside = [spelt(row.split) not in OOD_SPLITS for row in rows]
        by_number = {str(number): name for number, name in enumerate(classes)}
        if {row.label for row, is_id in zip(rows, inside, strict=True) if is_id} <= set(classes):
            by_number = {}
        for row, is_id in zip(rows, inside, strict=True):
            if is_id:
                yield row._replace(label=by_number.get(row.label, row.label))
            else:
                yield row._replace(label="") if row.label.removeprefix("-").isdecimal() else row

    def own_classes(self) -> tuple[str, ...]:
        """As the file names them, or else the logits' numbers if the labels are such."""
        table = self.table()
        label = column_name((table.usual | self.given).get("label", "label"))
        if self.file.suffix.lower() in PARQUET and (names := ArrowFile(self.file).class_names.get(label)):
            return tuple(names)
        if "classes" in self._arrays:
            return tuple(_texts(self._arrays["classes"].ravel()))
        numbers = tuple(map(str, range(self.vectors.n_logits)))
        labels = set(table.text(label))  # from 1 to the number of logits would be a guess
        return numbers if numbers and ("0" in labels or labels <= {*numbers, "", "-1"}) else ()

    @cached_property
    def vectors(self) -> Vectors:
        arrays = self._arrays
        features, logits = (self._matrix(name) for name in self._outputs)
        if features is None and logits is None:
            advice = "Name them, as in --columns features=embedding,logits=output"
            raise InputError(f"{self.file} has neither 'features' nor 'logits'. {advice}.")
        head = None
        if "weight" in arrays and arrays["weight"].ndim == 2 and features is not None:
            head = self._head(arrays["weight"], arrays.get("bias"), features.shape[1])
            logits = features @ head[:, :-1].T + head[:, -1] if logits is None else logits
        if logits is not None and logits.shape[1] == 1:  # as for a network: the pair's softmax is the logit's sigmoid
            logits, head = np.hstack([-logits, logits]) / 2, None if head is None else np.vstack([-head, head]) / 2
        parts = [part for part in (features, logits) if part is not None]
        if len(parts[0]) != len(parts[-1]):
            raise InputError(f"{self.file} has {len(parts[0]):,} rows of features, but {len(parts[1]):,} of logits.")
        vectors = Vectors(np.hstack(parts), 0 if features is None else features.shape[1])
        if head is not None and not (len(head) == vectors.n_logits and gives_logits(head, vectors)):
            raise InputError(f"In {self.file}, 'weight' and 'bias' do not turn the features into the logits.")
        return replace(vectors, head=head)

    @cached_property
    def _outputs(self) -> list[str]:
        return [column_name(self.given.get(role, role)) for role in OUTPUTS]

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        if self.file.suffix.lower() in PARQUET:
            table = ArrowFile(self.file)
            return {name: table.vectors(name) for name in self._outputs if name in table.columns("vector")}
        return {column_name(name): array for name, array in read_named_arrays(self.file).items()}

    def _matrix(self, name: str) -> np.ndarray | None:
        """In float32, unless it was stored with more digits."""
        if (array := self._arrays.get(name)) is None:
            if name not in (*OUTPUTS, "none"):
                raise InputError(f"{self.file} has no vectors called {name!r}. Check --columns.")
            return None
        if array.dtype.kind not in "fiu" or not array.size or not array.ndim or array.size > len(array) * _width(array):
            problem = f"{name!r} is an array of {array.dtype} with the shape {array.shape}"
            raise InputError(f"{self.file}: {problem}. Give one vector of numbers for each row.")
        matrix = array.reshape(len(array), -1).astype(
            np.float64 if array.dtype == np.float64 else np.float32, copy=False
        )
        if len(broken := np.flatnonzero(~np.isfinite(matrix).all(axis=1))):
            problem = f"{name!r} is NaN or infinite in the rows {listing(broken + 1)}"
            raise InputError(f"{self.file}: {problem}. Mend or remove them.")
        if name == self._outputs[1] and _are_probabilities(matrix):
            raise InputError(f"{self.file}: {name!r} holds probabilities. Store the logits, from before the softmax.")
        return matrix

    def _head(self, weight: np.ndarray, bias: np.ndarray | None, n_features: int) -> np.ndarray:
        bias = np.zeros(len(weight), np.float32) if bias is None else bias
        if (
            weight.shape[1] != n_features
            or bias.shape != (len(weight),)
            or {weight.dtype.kind, bias.dtype.kind} != {"f"}
        ):
            wanted = f"floats of the shapes (classes, {n_features}) and (classes,)"
            raise InputError(f"{self.file}: 'weight' and 'bias' must be the last layer's: {wanted}.")
        return np.column_stack([weight, bias]).astype(np.float32)


def _width(array: np.ndarray) -> int:
    return array.shape[1] if array.ndim > 1 else 1


def _are_probabilities(logits: np.ndarray) -> bool:
    add_up = logits.shape[1] == 1 or np.allclose(logits.sum(axis=1), 1, atol=0.01)
    return bool(add_up and logits.min() >= 0 and logits.max() <= 1)


def _texts(array: np.ndarray) -> list[str]:
    return [
        cell_text(value.decode(errors="replace") if isinstance(value, bytes) else value) for value in array.tolist()
    ]
