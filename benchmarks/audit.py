"""A whole audit, imports included, against the bare forward passes that it needs.

`python -m benchmarks.audit IMAGES` runs it at another size, and counts processor time, which other work disturbs less.
"""

import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
import torchvision
from PIL import Image, ImageDraw
from safetensors.torch import save_file

from benchmarks.timing import Row, command
from empirical.auditing.scope import SAMPLE
from empirical.discovery import backbone
from empirical.discovery.survey import SIDE
from empirical.store.run import open_runs

COLOURS = {"green": (60, 130, 60), "blue": (60, 90, 150)}
PREPROCESSING = "--input-size 224 --resize 256 --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
BATCH, TIMED_BATCHES = 8, 12


def write_photos(folder: Path, n: int) -> None:
    """JPEGs of 500 x 375 pixels: a disc or a square on a blotchy background, whose colour mostly gives it away."""
    rng = np.random.default_rng(0)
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


def audits(device: str, n: int = 3 * SAMPLE, clock: Callable[[], float] = time.perf_counter) -> Iterator[Row]:
    """The bare passes get their inputs for free. `contrast` makes the model read the training images twice."""

    def seconds(work: Callable[[], object]) -> float:
        started = clock()
        work()
        return clock() - started

    def per_image(forward: Callable[[], object]) -> float:
        forward()
        return seconds(lambda: [forward() for _ in range(TIMED_BATCHES)]) / (TIMED_BATCHES * batch)

    batch = BATCH if device == "cpu" else 8 * BATCH
    model, x = torchvision.models.resnet50(num_classes=2).eval().to(device), torch.randn(batch, 3, 224, 224).to(device)
    with torch.inference_mode():
        of_model = per_image(lambda: model(x).cpu())
    of_discovery = per_image(lambda: backbone.tokens(np.zeros((batch, SIDE, SIDE, 3), np.uint8), device))

    with tempfile.TemporaryDirectory() as temporary:
        write_photos(photos := Path(temporary) / "photos", n)
        for which in "first", "second":
            out, weights = Path(temporary) / which, Path(temporary) / f"{which}.safetensors"
            model.fc.reset_parameters()
            save_file(model.state_dict(), weights)
            line = ["audit", photos, "--model", "resnet50", "--weights", weights, "--classes", "disc,square"]
            line += [*PREPROCESSING.split(), "--device", device, "--out", out]
            taken = seconds(lambda line=line: command(*line))

            (run,) = open_runs(out)
            trained_on = int(np.sum(run.data.train_counts))
            unedited = [len(each.outputs.y) for each in (run.val, run.test) if each]
            edited = [*run.swaps.values(), *(each for ood in run.ood.values() for each in (ood, ood.control))]
            passes = 2 * trained_on + sum(unedited) + sum(len(each.outputs.y) for each in edited)
            surveyed = trained_on + sum(unedited) if which == "first" else 0
            against = f"{passes:,} bare passes of it, and {surveyed:,} of DINOv2"
            work = f"spood audit of a {which} ResNet-50 on a folder of {n:,} JPEGs"
            yield Row(work, taken, against, passes * of_model + surveyed * of_discovery)


def processor_time() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


BENCHMARKS = [audits]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SPOOD_CACHE"] = cache
        for row in audits("cpu", int(sys.argv[1]), processor_time):
            print(f"{row.work}: {row.seconds:.0f} s, against {row.against_seconds:.0f} s for {row.against}", flush=True)
