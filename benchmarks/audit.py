"""A whole audit of the default size, with imports and an empty cache, against the bare forward passes that it needs.

Those are one pass of plain PyTorch for each image, whose input is already there. `python -m benchmarks.audit` counts
processor time instead, which other work disturbs less.
"""

import os
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageDraw
from torch import nn
from transformers import ConvNextImageProcessor, ResNetConfig, ResNetForImageClassification

from benchmarks.timing import Row, command
from empirical.auditing.scope import SAMPLE
from empirical.discovery import backbone
from empirical.discovery.survey import SIDE
from empirical.store.run import open_runs

COLOURS = {"green": (60, 130, 60), "blue": (60, 90, 150)}
PHOTOS, TIMED_BATCHES = 2 * SAMPLE, 12

Clock = Callable[[], float]


def write_photos(folder: Path, n: int, seed: int) -> None:
    """JPEGs of 500 x 375 pixels: a disc or a square on a blotchy background, whose colour mostly gives it away."""
    rng = np.random.default_rng(seed)
    for index in range(n):
        label = index % 2
        colour = list(COLOURS.values())[label if rng.random() < 0.85 else 1 - label]
        blotches = rng.normal(colour, 20, (24, 32, 3)).clip(0, 255).astype(np.uint8)
        image = Image.fromarray(blotches).resize((500, 375), Image.Resampling.BICUBIC)
        around = (*rng.integers([200, 150], [300, 225]).tolist(), int(rng.integers(60, 90)))
        fill = tuple(rng.integers(150, 256, 3).tolist())
        ImageDraw.Draw(image).regular_polygon(around, 4 if label else 60, int(rng.integers(90)), fill, "black", 4)
        (place := folder / ("square" if label else "disc")).mkdir(parents=True, exist_ok=True)
        image.save(place / f"{index}.jpg")


def of_a_model(device: str, clock: Clock = time.perf_counter) -> Iterator[Row]:
    model = ResNetForImageClassification(ResNetConfig(id2label={0: "disc", 1: "square"}))
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        ConvNextImageProcessor(size={"shortest_edge": 224}).save_pretrained(folder)
        yield _audit("of a Hugging Face ResNet-50", ["--model", folder], model, device, clock, seed=0)


def of_the_data(device: str, clock: Clock = time.perf_counter) -> Iterator[Row]:
    timm.create_model("resnet18.tv_in1k", pretrained=True)  # downloaded outside the timing
    yield _audit("without a model", [], timm.create_model("resnet18"), device, clock, seed=1)


def _audit(which: str, options: list[str], network: nn.Module, device: str, clock: Clock, seed: int) -> Row:
    def seconds(work: Callable[[], object]) -> float:
        started = clock()
        work()
        if device == "cuda":
            torch.cuda.synchronize()
        return clock() - started

    @torch.inference_mode()
    def per_image(network: nn.Module, side: int) -> float:
        x = torch.randn(8 if device == "cpu" else 64, 3, side, side, device=device)
        network.eval().to(device)(x)
        return seconds(lambda: [network(x) for _ in range(TIMED_BATCHES)]) / (TIMED_BATCHES * len(x))

    of_network = per_image(network, 224)
    of_dinov2 = per_image(timm.create_model(backbone.NAME, pretrained=True, img_size=SIDE), SIDE)
    with tempfile.TemporaryDirectory() as temporary:
        write_photos(photos := Path(temporary) / "photos", PHOTOS, seed)
        out = Path(temporary) / "out"
        taken = seconds(lambda: command("audit", photos, *options, "--device", device, "--out", out))
        (run,) = open_runs(out)
        unedited = int(np.sum(run.data.train_counts)) + sum(len(each.outputs.y) for each in (run.val, run.test) if each)
        edited = [*run.swaps.values(), *(each for ood in run.ood.values() for each in (ood, ood.control))]
        passes = unedited + sum(len(each.outputs.y) for each in edited)
    against = f"{passes:,} bare passes of the ResNet, and {unedited:,} of DINOv2"
    return Row(f"spood audit {which}, {PHOTOS:,} JPEGs", taken, against, passes * of_network + unedited * of_dinov2)


def processor_time() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


BENCHMARKS = [of_a_model, of_the_data]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SPOOD_CACHE"] = cache
        for row in (row for benchmark in BENCHMARKS for row in benchmark("cpu", processor_time)):
            print(f"{row.work}: {row.seconds:.0f} s, against {row.against_seconds:.0f} s for {row.against}", flush=True)
