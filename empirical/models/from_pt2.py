"""A `.pt2` file of `torch.export.save`.

`torch.export.load` unpickles parts of such a file, evaluates its sizes as Python and runs guard code from it. So it is
never called. The graph is JSON and the weights are raw bytes, and `programs.py` runs them.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile
from zipfile import Path as ZipPath

from empirical.models.loader import FileLoader
from empirical.models.remembering import digest
from theory.support.errors import InputError

SCHEMA = 8  # the major version of torch's JSON


class FromPt2(FileLoader):
    suffix = ".pt2"

    def identity(self) -> Any:
        return digest(self.file)

    def input_shape(self) -> list[int | None]:
        with _opened(self.file) as root:
            return [size.get("as_int") for size in self._input(_program(root))["sizes"]]

    def keep_in(self, run: Path) -> None:
        shutil.copyfile(self.file, run / "model.pt2")

    def network(self, n_classes: int, device: Any) -> Any:
        from empirical.models.programs import as_network

        program, tensors = read_program(self.file, device)
        with _opened(self.file):  # which names the file if its graph is malformed
            return as_network(program, tensors, self.input_shape(), device)

    def _input(self, program: dict[str, Any]) -> dict[str, Any]:
        given = [spec for spec in program["signature"]["input_specs"] if {"user_input", "constant_input"} & set(spec)]
        names = [spec["user_input"]["arg"]["as_tensor"]["name"] for spec in given if "user_input" in spec]
        if len(names) != 1 or len(program["graph"]["tensor_values"][names[0]]["sizes"]) != 4:
            raise self.wrong_input()
        return program["graph"]["tensor_values"][names[0]]


def read_program(file: Path | IO[bytes], device: Any = "cpu") -> tuple[dict[str, Any], dict[str, Any]]:
    """Its graph, and its tensors by name."""
    from empirical.models.programs import tensor_from

    with _opened(file) as root:
        tensors = {}
        for kind in "weights", "constants":
            folder = root / "data" / kind
            for name, entry in json.loads((folder / f"model_{kind}_config.json").read_bytes())["config"].items():
                if entry["use_pickle"]:
                    raise InputError(f"{_named(file)} holds {name} as a pickle, and objects are never unpickled.")
                data = (folder / entry["path_name"]).read_bytes()
                tensors[name] = tensor_from(data, entry["tensor_meta"]).to(device)
        return _program(root), tensors


@contextmanager
def _opened(file: Path | IO[bytes]) -> Iterator[ZipPath]:
    try:
        with ZipFile(file) as archive:
            yield ZipPath(archive) / archive.namelist()[0].partition("/")[0]
    except InputError:
        raise
    except (BadZipFile, OSError, LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise InputError(
            f"{_named(file)} is no plain exported program ({type(error).__name__}). Write it with torch.export.save, "
            "in torch 2.9 or later."
        ) from error


def _named(file: Path | IO[bytes]) -> object:
    return file if isinstance(file, Path) else "The .pt2 file"


def _program(root: ZipPath) -> dict[str, Any]:
    exported = json.loads((root / "models" / "model.json").read_bytes())
    if exported["schema_version"]["major"] != SCHEMA:
        raise ValueError("another schema")
    return exported["graph_module"]
