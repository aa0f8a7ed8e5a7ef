"""Probes against a plain forward pass over their images, and their memory as the data grows."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
import torchvision
from safetensors.torch import save_file

from benchmarks.made_up import write_manifest
from benchmarks.timing import Row, command, time_and_memory, timed

DETECTORS = "energy,knn,mahalanobis++,sprod"


def seeds(device: str) -> Iterator[Row]:
    """The plain pass is given its inputs for free, while spood's time includes imports and decoding."""
    n, others = (3000, 300) if device == "cpu" else (30_000, 3000)
    model = torchvision.models.resnet18().eval().to(device)
    batch = torch.randn(60, 3, 224, 224, device=device)
    with torch.no_grad():
        plain = timed(lambda: [model(batch) for _ in range((n + 4 * others) // len(batch))], 1, warm_up=False)
    with tempfile.TemporaryDirectory() as out:
        save_file(model.state_dict(), weights := Path(out) / "backbone.safetensors")
        manifest = write_manifest(Path(out) / "data", n, (256, 256), others=others)
        line = ["empirical", "sweep", "--probe", "--dataset", manifest, "--weights", weights, "--out", out]
        line += ["--detectors", DETECTORS, "--device", device]
        work = f"Ten seeds of a probe with four detectors, {n + 4 * others:,} JPEGs, ResNet-18 at 224 px"
        yield Row(work, command(*line, "--seed", "0,1,2,3,4,5,6,7,8,9"), "a plain forward pass", plain)
        yield Row("Three more objectives on them", command(*line, "--objective", "irm,gdro,rex"), "the same", plain)


def growing_data(device: str) -> Iterator[Row]:
    for n in 2_000, 20_000:
        with tempfile.TemporaryDirectory() as out:
            manifest = write_manifest(Path(out) / "data", n, (64, 64), classes=10)
            options = (
                f"--probe --weights none --input-size 64 --epochs 3 --detectors energy,mahalanobis++ --device {device}"
            )
            seconds, peak = time_and_memory("empirical", "run", "--dataset", manifest, "--out", out, *options.split())
            yield Row(f"A probe on {n:,} JPEGs at 64 px, outside the cache", seconds, peak=peak)


BENCHMARKS = [seeds, growing_data]
