"""The report and the link, on made-up runs of Waterbirds' size: one run, and sweeps of 50 and 500."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Row, command
from empirical.names import PAPER_DETECTORS
from tests.made_up_runs import write_sweep

RS = (0.5, 0.6, 0.7, 0.8, 0.9)
OBJECTIVES = ("erm", "irm", "rex", "gdro", "dann")
SWEEPS = {1: (RS[-1:], 1, OBJECTIVES[:1]), 50: (RS, 2, OBJECTIVES), 500: (RS, 20, OBJECTIVES)}  # r, seeds, objectives
PLAN = {
    "counts": [[2255, 2255], [642, 642]],
    "n_ood": 1400,
    "detectors": [(name, index / 2) for index, name in enumerate(PAPER_DETECTORS)],
}


def reports(device: str) -> Iterator[Row]:
    for n, sweep in SWEEPS.items():
        with tempfile.TemporaryDirectory() as folder:
            write_sweep(Path(folder), *sweep, **PLAN)
            for name in ("report", "link"):
                yield Row(f"spood {name}, {n} run{'s' * (n > 1)}", command(name, folder))


BENCHMARKS = (reports,)
