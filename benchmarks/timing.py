"""What a benchmark reports, and how it is timed."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Row:
    """One line of the table. A benchmark is a function of the device name that yields these."""

    work: str
    seconds: float
    against: str = ""
    against_seconds: float | None = None
    peak: float | None = None  # gigabytes, if not the process's high-water mark


def timed(work: Callable[[], object], repeats: int = 3, warm_up: bool = True) -> float:
    """Median seconds of `work`, including what it queued on a GPU."""

    def once() -> float:
        started = time.perf_counter()
        work()
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - started

    if warm_up:
        once()
    return statistics.median(once() for _ in range(repeats))


def command(*arguments: object, repeats: int = 1) -> float:
    """Seconds for a whole `spood` command, imports included."""
    line = [sys.executable, "-m", "spood", *map(str, arguments)]
    return timed(lambda: subprocess.run(line, check=True, stdout=subprocess.DEVNULL), repeats, warm_up=False)


def time_and_memory(*arguments: object) -> tuple[float, float]:
    """Seconds, and the most gigabytes of the command's own memory: not the pages of the mapped cache. Linux only."""
    line, started, peak = [sys.executable, "-m", "spood", *map(str, arguments)], time.perf_counter(), 0.0
    with subprocess.Popen(line, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            _, _, rest = Path(f"/proc/{process.pid}/status").read_text().partition("RssAnon:")
            peak = max(peak, int(rest.split()[0]) * 1024 / 1e9 if rest else 0)
            time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, line)
    return time.perf_counter() - started, peak
