"""Whole commands, imports included, and the memory that training takes as the data grows."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.made_up import write_manifest
from benchmarks.timing import Row, command, time_and_memory


def table_4(device: str) -> Iterator[Row]:
    if device != "cpu":
        with tempfile.TemporaryDirectory() as out:
            line = ["empirical", "reproduce", 4, "--out", out]
            yield Row("spood empirical reproduce 4 (12 runs of 30 epochs)", command(*line))
            yield Row("The same again, finished", command(*line))


def one_run(device: str) -> Iterator[Row]:
    yield Row("spood --help", command("--help", repeats=3))
    with tempfile.TemporaryDirectory() as out:
        epochs = 3 if device == "cpu" else 30
        line = ["empirical", "run", "--epochs", epochs, "--device", device, "--out", out]
        yield Row(f"spood empirical run: ColorMNIST, {epochs} epochs, five detectors", command(*line))
        yield Row("The same again, finished", command(*line, repeats=3))
        yield Row("spood empirical score, contrast", command("empirical", "score", out, "--detectors", "contrast"))
        images = write_manifest(Path(out) / "new", 1000, (128, 128), others=0).parent
        yield Row("spood empirical detect, 1,000 JPEGs, six detectors", command("empirical", "detect", out, images))


def growing_data(device: str) -> Iterator[Row]:
    for n in 5_000, 50_000:
        with tempfile.TemporaryDirectory() as out:
            manifest = write_manifest(Path(out) / "data", n, (64, 64), classes=10)
            options = f"--weights none --input-size 64 --epochs 1 --detectors energy,mahalanobis --device {device}"
            seconds, peak = time_and_memory("empirical", "run", "--dataset", manifest, "--out", out, *options.split())
            work = f"spood empirical run: {n:,} JPEGs, 10 classes, 64 px, one epoch, outside the cache"
            yield Row(work, seconds, peak=peak)


def many_classes(device: str) -> Iterator[Row]:
    for classes in 100, 1000:
        with tempfile.TemporaryDirectory() as out:
            manifest = write_manifest(Path(out) / "data", 3 * classes, (32, 32), classes, others=100)
            options = f"--weights none --input-size 32 --epochs 1 --device {device}"
            seconds, peak = time_and_memory("empirical", "run", "--dataset", manifest, "--out", out, *options.split())
            stored = sum(file.stat().st_size for file in Path(out).rglob("gram-*/*")) / 1e6
            work = f"spood empirical run: {classes:,} classes, five detectors; gram stores {stored:.0f} MB"
            yield Row(work, seconds, peak=peak)


BENCHMARKS = [table_4, one_run, growing_data, many_classes]
