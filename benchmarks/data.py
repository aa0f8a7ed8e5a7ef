"""Making tasks and decoding images, beside the usual ways of doing so. The images are generated."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from benchmarks.made_up import write_manifest
from benchmarks.timing import Row, command, timed
from empirical.settings import Settings
from empirical.tasks import load_task
from empirical.tasks.colormnist import ENVS
from empirical.tasks.mnist import SIDE, digits

JPEGS = [(1000, (128, 128)), (10_000, (128, 128)), (2000, (100, 75)), (2000, (75, 100)), (1000, (500, 375))]


def colormnist(device: str) -> Iterator[Row]:
    train = load_task(Settings()).train
    assert train is not None
    masks, colours = np.unpackbits(digits().bits[train.source], axis=1).reshape(-1, SIDE, SIDE), list(ENVS.values())

    def one_by_one() -> None:
        for mask, env in zip(masks, train.env, strict=True):
            Image.new("RGB", (SIDE, SIDE), colours[env]).paste("white", Image.fromarray(255 * mask))

    work = f"ColorMNIST: a run's task and its {len(train):,} training images"
    yield Row(work, timed(partial(_training_pixels, Settings())), "colouring each with Pillow", timed(one_by_one))


def decoding(device: str) -> Iterator[Row]:
    load_task(Settings())  # so that no import is timed
    for n, size in JPEGS:
        with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, SPOOD_CACHE=f"{scratch}/cache"):
            settings = Settings(dataset=str(write_manifest(Path(scratch) / "images" / "all", n, size, others=10)))
            what, against = f"{n:,} JPEGs of {size[0]} × {size[1]} px", "an epoch of ImageFolder, a worker a core"
            plain = timed(partial(_image_folder, Path(scratch) / "images"), 1, warm_up=False)
            first = timed(partial(_training_pixels, settings), 1, warm_up=False)
            yield Row(f"{what}: hash, decode and cache at 256 px", first, against, plain)
            yield Row(f"{what}: load again and read from the cache", timed(partial(_epoch, settings)), against, plain)


def showing(device: str) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as out:
        yield Row("spood data show colormnist", command("data", "show", "colormnist", "--out", out))


def _training_pixels(settings: Settings) -> None:
    train = load_task(settings).train
    assert train is not None
    train.images.pixels()


def _epoch(settings: Settings) -> None:
    task = load_task(settings)
    for pixels in (split.images.pixels() for split in (task.train, task.val, task.test) if split):
        for start in range(0, len(pixels), 64):
            pixels[start : start + 64]


def _image_folder(folder: Path) -> None:
    steps = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(256), transforms.PILToTensor()])
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for _ in DataLoader(datasets.ImageFolder(folder, steps), batch_size=64, num_workers=cores):
        pass


BENCHMARKS = [colormnist, decoding, showing]
