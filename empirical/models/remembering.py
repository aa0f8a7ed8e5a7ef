"""What is slow to find out about a model is found out once, so that a finished run is repeated without torch."""

import json
from collections.abc import Callable
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from empirical.code_files import file_digest
from empirical.data.cache import entry
from empirical.fingerprint import fingerprint
from theory.support.files import atomic


def remembered(key: Any, find: Callable[[], Any]) -> Any:
    """The JSON value that `find` gives, for as long as `key` and the libraries are the same."""
    file = entry(fingerprint("model", key, *map(version, ["spood", "timm", "transformers"]))) / "model.json"
    if not file.exists():
        text = json.dumps(find())
        with atomic(file) as partial:
            partial.write_text(text)
    return json.loads(file.read_bytes())


def digest(file: Path) -> str:
    """Of its content, which is read again only if the file has been written to."""
    status = file.stat()
    return _digest(file.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=256)
def _digest(file: Path, *_version: int) -> str:
    return file_digest(file)
