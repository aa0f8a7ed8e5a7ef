"""Image folders and manifests of any size, for timings that need no outside data."""

import csv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image


def write_manifest(folder: Path, n: int, size: tuple[int, int], classes: int = 2, others: int = 200) -> Path:
    """`n` training JPEGs of smooth noise, and `others` in each of the other splits."""
    splits = ["train"] * n + ["val", "test", "spurious", "nonspurious"] * others
    folder.mkdir(parents=True, exist_ok=True)

    def draw(index: int) -> list[object]:
        rng = np.random.default_rng(index)
        Image.fromarray(rng.integers(256, size=(12, 16, 3), dtype=np.uint8)).resize(size).save(folder / f"{index}.jpg")
        label = "" if splits[index].endswith("spurious") else index % classes if index < n else rng.integers(classes)
        return [f"{index}.jpg", splits[index], label, "" if splits[index] == "nonspurious" else rng.integers(2)]

    with ThreadPoolExecutor() as pool, (folder / "made-up.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["path", "split", "label", "env"], *pool.map(draw, range(len(splits)))])
    return folder / "made-up.csv"
