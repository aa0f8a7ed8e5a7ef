"""Run benchmarks, each in a process of its own, and print one Markdown table."""

import argparse
import importlib
import os
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context, set_start_method
from pathlib import Path

from benchmarks.timing import Row

FILES = sorted(Path(__file__).parent.glob("[!_]*.py"))
AREAS = [file.stem for file in FILES if b"\nBENCHMARKS" in file.read_bytes()]  # importing them would load torch
HEADER = "| Work | spood | Against | Its time | Speed-up | Peak GB so far |\n|---|--:|---|--:|--:|--:|"


def measure(area: str, name: str, device: str) -> None:
    if sys.platform == "linux":  # or the baselines' DataLoaders would inherit the slow way this process was started
        set_start_method("fork", force=True)
    row: Row
    for row in getattr(importlib.import_module(f"benchmarks.{area}"), name)(device):
        peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        gigabytes = row.peak or peak * (1 if sys.platform == "darwin" else 1024) / 1e9
        against = ["", "", ""]
        if row.against_seconds:
            against = [row.against, duration(row.against_seconds), f"{row.against_seconds / row.seconds:.2f}x"]
        print("|", " | ".join([row.work, duration(row.seconds), *against, f"{gigabytes:.2f}"]), "|", flush=True)


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def names(area: str) -> list[str]:
    return [benchmark.__name__ for benchmark in importlib.import_module(f"benchmarks.{area}").BENCHMARKS]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="*", default=AREAS, help=f"AREA or AREA.FUNCTION; areas: {', '.join(AREAS)}")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--list", action="store_true", help="name the benchmarks, and run none")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as cache,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        os.environ["SPOOD_CACHE"] = cache
        chosen = []
        for text in arguments.only:
            area, _, name = text.partition(".")
            if area not in AREAS:
                parser.error(f"There is no area {area!r}. Choose from: {', '.join(AREAS)}.")
            known = pool.submit(names, area).result()
            if name and name not in known:
                parser.error(f"There is no benchmark {text!r}. Choose from: {', '.join(known)}.")
            chosen += [(area, each) for each in ([name] if name else known)]
        if arguments.list:
            print(*map(".".join, chosen), sep="\n")
            return
        print(HEADER, flush=True)
        for area, name in chosen:
            pool.submit(measure, area, name, arguments.device).result()


if __name__ == "__main__":
    from benchmarks import __main__ as importable  # a spawned process cannot find functions in `__main__`

    importable.main()
