"""Tables in Parquet and Arrow files, as pandas and Hugging Face write them. They are read a few rows at a time."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from empirical.data.cache import cached, entry
from empirical.data.originals import Packed
from empirical.data.reading import printable
from empirical.fingerprint import fingerprint
from theory.support.delimited import cell_text, column_name
from theory.support.errors import InputError

PARQUET, ARROW = (".parquet", ".pq"), (".arrow",)
IMAGES_AT_ONCE, CELLS_AT_ONCE = 16, 4096
UNLABELLED = -1  # in a column of class numbers


class ArrowFile:
    """Columns go by the names that `column_name` gives."""

    def __init__(self, path: Path, class_names: dict[str, list[str]] | None = None) -> None:
        """`class_names` serve for the columns whose names the file does not hold itself."""
        self.path = path
        with self._opened() as reader:
            self._schema = reader.schema if path.suffix in ARROW else reader.schema_arrow
        self._fields = {column_name(field.name): field for field in self._schema}
        if len(self._fields) < len(self._schema):
            raise InputError(f"{path} has two columns of one name, apart from letter case. Rename one.")
        self.class_names = (class_names or {}) | self._own_class_names()

    def __len__(self) -> int:
        with self._opened() as reader:
            return sum(map(len, reader)) if self.path.suffix in ARROW else reader.metadata.num_rows

    @cached_property
    def kinds(self) -> dict[str, str]:
        """What each column holds: "image", "vector", "text" (which numbers become) or "other"."""
        return {name: _kind(field.type) for name, field in self._fields.items()}

    def columns(self, kind: str) -> list[str]:
        return [name for name in self.kinds if self.kinds[name] == kind]

    def texts(self, column: str) -> list[str]:
        cells = [cell_text(value) for part in self._parts(column, CELLS_AT_ONCE) for value in part.to_pylist()]
        if column not in self.class_names:
            return cells
        names = {str(number): name for number, name in enumerate(self.class_names[column])} | {str(UNLABELLED): ""}
        return [names.get(cell, cell) for cell in cells]

    def vectors(self, column: str) -> np.ndarray:
        parts: list[np.ndarray] = []
        for part in self._parts(column, CELLS_AT_ONCE):
            lengths = np.unique(part.value_lengths().fill_null(0))
            if len(lengths) > 1 or (parts and lengths[0] != parts[0].shape[1]):
                raise InputError(f"{self.path}: the vectors in {column!r} differ in length. Give each row a whole one.")
            parts.append(part.flatten().to_numpy(zero_copy_only=False).reshape(len(part), lengths[0]))
        return np.concatenate(parts) if parts else np.zeros((0, 0), np.float32)

    def images(self, column: str) -> list[Packed | str]:
        """Each row's image, or its path if that is all it holds.

        One row of Parquet cannot be read without its neighbours, so the images are copied end to end into the cache.
        """
        status = self.path.stat()
        version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        key = f"unpacked-{fingerprint(printable(self.path.absolute()), version, column)}"
        contents = str(entry(key) / "contents")

        def write(path: Path) -> None:
            places = []
            with Path(contents).open("wb") as file:
                for part in self._parts(column, IMAGES_AT_ONCE):
                    for cell in part.to_pylist():
                        held: Any = (cell["bytes"] or cell.get("path") if isinstance(cell, dict) else cell) or ""
                        is_path = isinstance(held, str)
                        places.append((file.tell(), file.write(held.encode() if is_path else held), is_path))
            np.save(path, np.array(places, np.int64).reshape(-1, 3))

        found: list[Packed | str] = []
        title = printable(self.path)
        for row, (start, size, is_path) in enumerate(cached(key, write).tolist(), 1):
            image = Packed(contents, start, size, f"{title}, row {row}")
            found.append(image.read().decode() if is_path else image)
        return found

    def _own_class_names(self) -> dict[str, list[str]]:
        with suppress(KeyError, TypeError, ValueError):
            features = json.loads(self._schema.metadata[b"huggingface"])["info"]["features"]
            return {
                column_name(name): list(map(str, each["names"])) for name, each in features.items() if "names" in each
            }
        return {}

    def _parts(self, column: str, rows: int) -> Iterator[Any]:
        name = self._fields[column].name
        with self._opened() as reader:
            batches = reader if self.path.suffix in ARROW else reader.iter_batches(rows, columns=[name])
            for batch in batches:
                yield from (batch[name][start : start + rows] for start in range(0, len(batch), rows))

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import pyarrow.parquet

        try:
            if self.path.suffix in ARROW:
                with pyarrow.memory_map(str(self.path)) as file:
                    yield pyarrow.ipc.open_stream(file)
            else:
                with pyarrow.parquet.ParquetFile(self.path, buffer_size=2**20, pre_buffer=False) as reader:
                    yield reader
        except (OSError, pyarrow.ArrowException) as error:
            kind = "Arrow" if self.path.suffix in ARROW else "Parquet"
            raise InputError(f"Cannot read {self.path} as {kind}: {str(error).splitlines()[0]}") from error


def _kind(stored: Any) -> str:
    from pyarrow import types

    if types.is_struct(stored):
        return "image" if stored.get_field_index("bytes") >= 0 else "other"
    if types.is_binary(stored) or types.is_large_binary(stored):
        return "image"
    if types.is_list(stored) or types.is_large_list(stored) or types.is_fixed_size_list(stored):
        return "vector" if types.is_floating(stored.value_type) or types.is_integer(stored.value_type) else "other"
    return "other" if types.is_nested(stored) or hasattr(stored, "storage_type") else "text"
