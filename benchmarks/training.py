"""Training beside a baseline written as the authors' code is.

The baseline is stock torchvision in float32, eager, fed by a DataLoader that applies PIL transforms image by image:
with 8 workers for a GPU, and none on a CPU, where workers would take cores from the network.
"""

import csv
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import torch
import torchvision
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from benchmarks.made_up import write_manifest
from benchmarks.timing import Row, timed
from empirical.names import OBJECTIVES
from empirical.runs.plan import plan
from empirical.settings import Settings
from empirical.training.devices import Execution, find_devices, repeatable
from empirical.training.together import TrainerGroup
from empirical.training.trainer import Trainer

BASELINE = "plain PyTorch"


@dataclass
class PerImage(Dataset):
    images: Sequence[Image.Image | Path]
    labels: Sequence[int]
    transform: Callable

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image = self.images[index]
        return self.transform(Image.open(image).convert("RGB") if isinstance(image, Path) else image), self.labels[
            index
        ]


def baseline_epoch(data: PerImage, settings: Settings, device: str, steps: int | None = None) -> float:
    """Seconds for an epoch, from that many of its steps."""
    model = torchvision.models.get_model(settings.arch, num_classes=max(data.labels) + 1).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, weight_decay=1e-3)
    gpu = device != "cpu"
    loader = DataLoader(data, settings.batch_size, shuffle=True, drop_last=True, num_workers=8 * gpu, pin_memory=gpu)

    def take(count: int) -> None:
        for x, y in islice(loader, count):
            loss = torch.nn.functional.cross_entropy(model(x.to(device)), y.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loss.item()

    steps = steps or len(loader)
    take(steps if gpu else 1)
    return timed(lambda: take(steps), repeats=1, warm_up=False) * len(loader) / steps


def step_time(requests: Sequence[Settings], device: str, steps: int | None = None) -> tuple[float, int]:
    """Seconds per step and run, once set up, over `steps` or else an epoch; and the steps in an epoch."""
    where = find_devices(device)[0]
    with repeatable(where):
        group = TrainerGroup()
        for job in (plan(replace(settings, epochs=1000), "unused") for settings in requests):
            group.add(trainer := Trainer(job.settings, job.task, Execution(where, compiled=bool(job.settings.compile))))
        steps = steps or trainer.steps_per_epoch

        def take(count: int) -> None:
            for _ in range(count):
                for member in group.turns:
                    group.turn(member)

        timed(lambda: take(2), repeats=1, warm_up=False)
        return timed(lambda: take(steps), 1 if device == "cpu" else 3, False) / steps / len(
            requests
        ), trainer.steps_per_epoch


def colormnist(device: str) -> Iterator[Row]:
    job = plan(Settings(), "unused")
    assert job.task.train
    images = [Image.fromarray(pixels) for pixels in job.task.train.images.pixels()[:]]
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.5] * 3)])
    timed_steps = 30 if device == "cpu" else None
    against = baseline_epoch(PerImage(images, job.task.train.y.tolist(), transform), job.settings, device, timed_steps)
    step, steps = step_time([Settings()], device, timed_steps)
    yield Row("ColorMNIST epoch", step * steps, BASELINE, against)
    for compiled in (False, True) * (device != "cpu"):
        for runs in 1, 12:
            step, _ = step_time([Settings(seed=seed, compile=compiled) for seed in range(runs)], device)
            work = f"ColorMNIST step{', per run of 12 at once' * (runs > 1)}{', compiled' * compiled}"
            yield Row(work, step, BASELINE, against / steps)


def objectives(device: str) -> Iterator[Row]:
    steps = 15 if device == "cpu" else None
    times = {name: step_time([Settings(objective=name, batch_size=256)], device, steps)[0] for name in OBJECTIVES}
    erm = times.pop("erm")
    yield from (Row(f"ColorMNIST step, {name}", seconds, "erm", erm) for name, seconds in times.items())


def photos(device: str) -> Iterator[Row]:
    """JPEGs of the size of Waterbirds', and inputs that nothing was tuned to."""
    gpu = device != "cpu"
    cases = [
        ("ResNet-18, 224 px", 4864 if gpu else 256, (500, 375), 2, Settings(compile=False)),
        (
            "ResNet-50, 64 px, 10 classes",
            19968 if gpu else 1024,
            (64, 64),
            10,
            Settings(arch="resnet50", input_size=64),
        ),
    ]
    for title, n, size, classes, settings in cases:
        with tempfile.TemporaryDirectory() as folder:
            manifest = write_manifest(Path(folder), n, size, classes)
            settings = replace(settings, dataset=str(manifest), weights="none", batch_size=128)
            with manifest.open() as file:
                rows = [row for row in csv.DictReader(file) if row["split"] == "train"]
            crop = transforms.RandomResizedCrop(settings.input_size or 224, scale=(0.7, 1))
            steps = [
                crop,
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize([0.5] * 3, [0.2] * 3),
            ]
            data = PerImage(
                [manifest.parent / row["path"] for row in rows],
                [int(row["label"]) for row in rows],
                transforms.Compose(steps),
            )
            against = baseline_epoch(data, settings, device)
            for compiled in (False, True)[: 1 + (gpu and settings.compile is False)]:
                started = time.perf_counter()
                step, _ = step_time([replace(settings, compile=compiled)], device)
                how = f", compiled in {time.perf_counter() - started:.0f} s" * compiled
                yield Row(
                    f"{title}, epoch of {n:,} ({128 / step:,.0f} images/s{how})", step * n / 128, BASELINE, against
                )


BENCHMARKS = [colormnist, objectives, photos]
