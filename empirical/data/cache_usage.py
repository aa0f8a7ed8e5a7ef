"""What the cache holds, and removing what has not been used for a while."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from empirical.data import cache

DAY = 86_400


@dataclass(frozen=True)
class CacheEntry:
    path: Path
    kind: str  # "pixels", "features", "files"...
    bytes: int
    idle_days: float


def cache_entries() -> list[CacheEntry]:
    """Largest first. Nothing else that lies in the cache's folder counts."""
    entries = []
    for path in cache.folder().glob("v[0-9]*/*-*"):
        if any(path.glob("*.npy")) or (path / "lock").exists():
            size = sum(file.stat().st_size for file in path.iterdir())
            entries.append(
                CacheEntry(path, path.name.partition("-")[0], size, (time.time() - path.stat().st_mtime) / DAY)
            )
    return sorted(entries, key=lambda entry: -entry.bytes)


def prune(idle_days: float) -> list[CacheEntry]:
    """Remove the entries that have been idle for so long, and return them. One that is being written stays."""
    removed = []
    for entry in cache_entries():
        if entry.idle_days >= idle_days:
            try:
                with FileLock(entry.path / "lock", timeout=0):
                    shutil.rmtree(entry.path, ignore_errors=True)
            except Timeout:
                continue
            removed.append(entry)
    return removed
