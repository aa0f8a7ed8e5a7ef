"""The files that `save_pretrained` writes, in a folder or on the Hugging Face hub."""

import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from theory.support.errors import InputError

CONFIG, PROCESSORS = "config.json", ("preprocessor_config.json", "processor_config.json")
WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")


def read_object(file: Path) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(contents := json.loads(file.read_bytes()), dict):
            return contents
    raise InputError(f"{file} is damaged: it holds no JSON object.")


def setting_files(folder: Path) -> list[Path]:
    return [folder / name for name in (CONFIG, *PROCESSORS) if (folder / name).is_file()]


def weight_files(folder: Path) -> list[Path]:
    """One file, or the shards that an index lists."""
    for file in (folder / name for name in WEIGHTS if (folder / name).is_file()):
        files = [folder / name for name in _shards(file)]
        if missing := [each for each in files if not each.is_file()]:
            raise InputError(f"{missing[0]} is missing, though {file.name} lists it. Copy the whole folder.")
        return files
    return []


@cache
def download(repo: str, revision: str | None) -> Path:
    """The folder in the hub's cache that holds one commit's settings and weights. No code is fetched."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    def first_of(names: tuple[str, ...], commit: str) -> Path | None:
        for name in names:
            with suppress(EntryNotFoundError):
                return Path(hf_hub_download(repo, name, revision=commit))
        return None

    try:
        folder = Path(hf_hub_download(repo, CONFIG, revision=revision)).parent
        first_of(PROCESSORS, folder.name)
        if weights := first_of(WEIGHTS, folder.name):
            for name in _shards(weights):
                hf_hub_download(repo, name, revision=folder.name)
    except Exception as error:
        raise InputError(
            f"Could not get {repo} from the Hugging Face hub ({type(error).__name__}). Check its name and the "
            "connection, or give a folder that holds it."
        ) from error
    return folder


def _shards(file: Path) -> list[str]:
    if file.suffix != ".json":
        return [file.name]
    return sorted({Path(name).name for name in read_object(file).get("weight_map", {}).values()})
