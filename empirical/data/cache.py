"""Arrays that are costly to make, kept on disk under a key of their content, and shared by threads and processes."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from empirical.progress import advancing, progress
from theory.support.files import atomic

T = TypeVar("T")

FORMAT = 2  # raise it when the same key would give other content
CHUNK = 32  # items that a thread takes at a time


def folder() -> Path:
    chosen = os.environ.get("SPOOD_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("spood", appauthor=False)


def entry(key: str) -> Path:
    """The folder for `key`, whose time then says that it was last used now."""
    path = folder() / f"v{FORMAT}" / key
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.mkdir(exist_ok=True)
    with suppress(OSError):  # a cache that can only be read still serves
        os.utime(path)
    return path


def cached(key: str, write: Callable[[Path], None]) -> np.ndarray:
    """The memory-mapped array for `key`. If it is not there yet, `write` saves it to the `.npy` path that it gets."""
    path = entry(key) / "array.npy"
    if (array := _open(path)) is not None:
        return array
    with FileLock(path.with_name("lock")):
        if (array := _open(path)) is not None:
            return array
        for leftover in path.parent.glob(".partial-*"):  # of a process that was killed
            leftover.unlink()
        with atomic(path) as partial:
            write(partial)
        return np.load(path, mmap_mode="r")


def cached_table(key: str, title: str, make: Callable[[int], np.ndarray], n: int, zero_if_broken: int) -> np.ndarray:
    """A row for each of `n` images. Those of broken ones are made again, as the machine may have been at fault."""

    def write(path: Path) -> None:
        with progress(title, n) as advance:
            np.save(path, np.array(in_parallel(make, n, advance)))

    table = np.array(cached(key, write))
    for row in np.flatnonzero(table[:, zero_if_broken] == 0).tolist():
        table[row] = make(row)
    return table


def _open(path: Path) -> np.ndarray | None:
    try:
        status = path.stat()
        return _map(path, status.st_mtime_ns, status.st_size)
    except (FileNotFoundError, ValueError, EOFError):  # a damaged entry is made again
        return None


@lru_cache(maxsize=64)
def _map(path: Path, *_version: int) -> np.ndarray:
    return np.load(path, mmap_mode="r")


def in_parallel(work: Callable[[int], T], n: int, advance: Callable[[float], None] = lambda _: None) -> list[T]:
    """`work` of each number below `n`. Threads will do: Pillow and hashlib release the GIL."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    chunks = (range(start, min(start + CHUNK, n)) for start in range(0, n, CHUNK))
    with ThreadPoolExecutor(min(cores, 16)) as threads:
        done = advancing(threads.map(lambda chunk: list(map(work, chunk)), chunks), advance)
        return [result for chunk in done for result in chunk]
