"""The work that needs a GPU, in pieces of under eight minutes, the most valuable first. Repeat it to continue."""

import argparse
import json
import math
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from theory.support.files import atomic

ROOT = Path(__file__).resolve().parent.parent
LIMIT, GRACE = 450, 15  # seconds for a piece, and for it to end once it is told to

TESTS = "pytest -q --continue-on-collection-errors -k 'cuda or test_devices'"
TIME = "benchmarks --device {device}"
SWEEP = "spood empirical sweep --device {device} --data-dir {data} --out {runs} --seed 0,1,2,3"
BIRDS = f"{SWEEP} --dataset waterbirds"
STAND_INS = (
    "--spurious-ood {data}/ood/backgrounds --nonspurious-ood {data}/ood/scenes --nonspurious-ood {data}/ood/textures"
)
NO_OOD = "--detectors none --spurious-ood none --nonspurious-ood none"
SIX = "erm,irm,gdro,rex,dann,cdann"
PIECES = {  # each is run as `python -m ...`
    "tests": f"{TESTS} tests --ignore tests/detectors",
    "tests-of-detectors": f"{TESTS} tests/detectors",
    "time-table-4": f"{TIME} commands.table_4",
    "table-7": f"{BIRDS} --r 0.7 --objective {SIX} --detectors energy {STAND_INS}",
    "time-colormnist": f"{TIME} training.colormnist",
    "time-photos": f"{TIME} training.photos",
    "ascood": f"{BIRDS} --objective ascood --half test --detectors odin,energy {STAND_INS}",
    "five-detectors": f"{BIRDS} --r 0.5,0.7,0.9 {STAND_INS}",
    "table-8": f"{SWEEP} --r 0.25,0.35,0.45 --objective {SIX},reweight --detectors energy",
    "table-9-r0.9": f"{BIRDS} --r 0.9 --objective {SIX} {NO_OOD}",  # table-7 gives the column for r = 0.7
    "table-9-r0.5": f"{BIRDS} --r 0.5 --objective {SIX} {NO_OOD}",
    "time-detectors": f"{TIME} detectors.paper_detectors",
    "time-logits": f"{TIME} detectors.logits_alone",
    "time-one-map": f"{TIME} detectors.on_one_map",
    "time-objectives": f"{TIME} training.objectives",
    "time-decoding": f"{TIME} data.decoding",
    "time-commands": f"{TIME} commands.one_run",
    "time-leaderboard": f"{TIME} leaderboard.shared_detectors",
}
TINY = {  # what --tiny adds to a piece
    "pytest": "",
    "benchmarks": "--list",
    "spood": "--arch benchmarks/small_cnn.py:small_cnn --taps 2,5 --weights none --input-size 28 --epochs 1 --seed 0",
}


def main(words: list[str] | None = None) -> int:
    started, options = time.monotonic(), parse(words)
    machine = "the CPU, at a tiny size" if options.tiny else describe_gpu()
    results_file = options.work / "pieces.json"
    results = json.loads(results_file.read_text()) if results_file.exists() else {}
    status = {name: result["status"] for name, result in results.items()}
    waiting = options.only or [name for name in PIECES if status.get(name) not in ("done", "failed")]
    save(results, options.work, options.out)
    ran = 0
    with checkout_as_spood() as environment:
        for name in waiting:
            seconds_left = 60 * options.minutes - GRACE - (time.monotonic() - started)
            if ran >= options.pieces or seconds_left <= 0:
                break
            print(f"{name}: ", end="", flush=True)
            result = run(command(name, options), min(LIMIT, seconds_left), environment)
            if result["status"] == status.get(name) == "stopped" and not PIECES[name].startswith(SWEEP):
                result["status"] = "failed"  # it has no checkpoints, so it would hold up the rest for ever
            results[name] = result | {"machine": machine}
            save(results, options.work, options.out)
            reason = result["output"].rpartition("\n")[2] if result["status"] in ("skipped", "failed") else ""
            print(f"{result['status']} after {result['seconds']} s. {reason}".strip(), flush=True)
            ran += result["status"] != "skipped"
    statuses = [results[name]["status"] for name in PIECES if name in results]
    print(f"{statuses.count('done')} of {len(PIECES)} pieces are done. See {options.out / 'results.md'}")
    return int("failed" in statuses)


def parse(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("only", nargs="*", help=f"pieces to run, even if done or failed: {', '.join(PIECES)}")
    parser.add_argument("--minutes", type=float, default=math.inf, help="end within this time")
    parser.add_argument("--pieces", type=int, default=len(PIECES), help="run at most this many")
    parser.add_argument("--data-dir", type=Path, default="data", help="holds waterbirds/ and ood/ (default: data)")
    parser.add_argument("--work", type=Path, default="runs/gpu", help="keeps runs and progress (default: runs/gpu)")
    parser.add_argument("--out", type=Path, help="gets results.md and pieces.json (default: the work folder)")
    parser.add_argument("--tiny", action="store_true", help="rehearse on the CPU; benchmarks are only looked up")
    options = parser.parse_args(words)
    if unknown := [name for name in options.only if name not in PIECES]:
        parser.error(f"There is no piece {unknown[0]!r}. Choose from: {', '.join(PIECES)}.")
    if options.tiny:
        options.work /= "tiny"  # or the real pieces would count as done
    options.out = options.out or options.work
    return options


def describe_gpu() -> str:
    import torch

    if not torch.cuda.is_available():
        sys.exit(f"PyTorch {torch.__version__} finds no CUDA GPU here. To rehearse on the CPU, add --tiny.")
    return f"{torch.cuda.get_device_name()}, {os.cpu_count()} cores, torch {torch.__version__}"


@contextmanager
def checkout_as_spood() -> Iterator[dict[str, str]]:
    """An environment in which this checkout is spood, with no need to install it."""
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spood").symlink_to(ROOT / "cli")
        write(Path(folder, f"spood-{version}.dist-info", "METADATA"), f"Name: spood\nVersion: {version}\n")
        paths = [str(ROOT), folder, os.environ.get("PYTHONPATH", "")]
        yield os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"}


def command(name: str, options: argparse.Namespace) -> list[str]:
    words = shlex.split(PIECES[name])
    if options.tiny:
        words += TINY[words[0]].split()
    folders = {"data": options.data_dir.absolute(), "runs": options.work.absolute() / "runs"}
    return [word.format(device="cpu" if options.tiny else "cuda", **folders) for word in words]


def run(words: list[str], seconds: float, environment: dict[str, str]) -> dict:
    """A piece ends as done, stopped (by the limit), skipped (for want of data or a package) or failed."""
    started, stopped = time.monotonic(), False
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        line = [sys.executable, "-m", *words]
        process = subprocess.Popen(line, cwd=ROOT, env=environment, stdout=log, stderr=log, process_group=0)
        try:
            process.wait(seconds)
        except subprocess.TimeoutExpired:
            stopped = True
        finally:
            end(process)
        log.seek(0)
        output = log.read().strip()
    last_line = output.rpartition("\n")[2]
    if stopped:
        status = "stopped"
    elif process.returncode == 0:
        status = "done"
    elif (words[0], process.returncode) == ("spood", 2) or last_line.startswith("ModuleNotFoundError"):
        status = "skipped"
    else:
        status = "failed"
    elapsed = round(time.monotonic() - started)
    return {"status": status, "seconds": elapsed, "command": shlex.join(words), "output": output}


def end(process: subprocess.Popen) -> None:
    """Ctrl-C for a piece and whatever it started, then a kill for those that are left."""
    for number in signal.SIGINT, signal.SIGKILL:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(GRACE)


def save(results: dict[str, dict], work: Path, out: Path) -> None:
    """`out` gets the results of earlier calls too, so that it is all that has to be kept."""
    section = "## {}: {status}\n\n{seconds} s on {machine}: `python -m {command}`\n\n```text\n{output}\n```\n"
    sections = [section.format(name, **results[name]) if name in results else f"## {name}: to do\n" for name in PIECES]
    write(out / "results.md", "\n".join(sections))
    for folder in {work, out}:
        write(folder / "pieces.json", json.dumps(results, indent=1))


def write(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    sys.exit(main())
