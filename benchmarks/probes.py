"""Linear probes on frozen ResNet-18 features of Waterbirds-128 and PACS, for the forecast's evaluation."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.linear_model import LogisticRegression

from empirical.data.groups import balanced_weights
from empirical.store.schema import SetOutputs

SIDE = 160  # pixels
STYLES = ("art_painting", "cartoon", "photo", "sketch")
PACS_CLASSES = ("dog", "elephant", "giraffe", "guitar", "horse", "house", "person")
NO_CLASS = -1


@dataclass(frozen=True)
class Embedded:
    """Images as features. Each belongs to one part: train, dev or test."""

    features: np.ndarray
    y: np.ndarray
    env: np.ndarray
    part: np.ndarray


def waterbirds(data: Path, out: Path) -> Embedded:
    """Birds, and backgrounds with no bird."""
    folder = data / "waterbirds" / "waterbird_complete95_forest2water2"
    table, rows = pd.read_csv(folder / "metadata.csv"), []
    for (y, env, is_test), group in table.groupby(["y", "place", table.split == 2]):
        sizes = {"dev": 250, "test": 250} if is_test else {"train": [[600, 300], [189, 378]][y][env]}
        rows += _deal([folder / name for name in group.img_filename], y, env, sizes)
    for env, name in enumerate(("land", "water")):
        rows += _deal(sorted((data / "ood/backgrounds" / name).iterdir()), NO_CLASS, env, {"dev": 250, "test": 250})
    return _embed(rows, out / "waterbirds.npy")


def pacs(data: Path, out: Path) -> Embedded:
    rows = []
    for env, style in enumerate(STYLES):
        for y, name in enumerate(PACS_CLASSES):
            paths = sorted((data / "pacs" / style / name).iterdir())
            rows += _deal(paths, y, env, {"dev": 40, "test": 40, "train": 80})
    return _embed(rows, out / "pacs.npy")


def probe(images: Embedded, classes: list[int], counts: np.ndarray, half: str, seed: int) -> tuple[SetOutputs, ...]:
    """Train on `counts[i, g]` images of `classes[i]` in environment g. Returns the outputs on ID and on the rest."""
    rng = np.random.default_rng(seed)
    y = np.array([classes.index(each) if each in classes else NO_CLASS for each in images.y])
    pool = images.part == "train"
    train = np.concatenate(
        [
            rng.choice(np.flatnonzero(pool & (y == label) & (images.env == env)), count, replace=False)
            for (label, env), count in np.ndenumerate(counts)
        ]
    )
    head = LogisticRegression(C=0.1, max_iter=1000).fit(images.features[train], y[train])

    def outputs(rows: np.ndarray, weight: np.ndarray) -> SetOutputs:
        logits, nothing = head.predict_log_proba(images.features[rows].astype(np.float64)), np.empty((0, 0))
        return SetOutputs(logits, y[rows], images.env[rows], weight, rows, np.empty(0, int), nothing)

    inside, outside = (np.flatnonzero((images.part == half) & rows) for rows in (y != NO_CLASS, y == NO_CLASS))
    return outputs(inside, balanced_weights(y[inside], images.env[inside])), outputs(outside, np.ones(len(outside)))


def _deal(paths: list[Path], y: int, env: int, sizes: dict[str, int]) -> list[tuple[Path, int, int, str]]:
    """Shuffle one group, and fill its parts in turn while images last."""
    parts = [part for part, size in sizes.items() for _ in range(size)]
    order = np.random.default_rng(0).permutation(len(paths))
    return [(paths[index], y, env, part) for index, part in zip(order, parts, strict=False)]


def _embed(rows: list[tuple[Path, int, int, str]], saved: Path) -> Embedded:
    paths, y, env, part = zip(*rows, strict=True)
    if not saved.exists():
        features = _features(paths)
        saved.parent.mkdir(parents=True, exist_ok=True)
        np.save(saved, features)
    return Embedded(np.load(saved), np.array(y), np.array(env), np.array(part))


def _features(paths: tuple[Path, ...]) -> np.ndarray:
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from torchvision.models import resnet18

    network = resnet18()
    network.load_state_dict(load_file(hf_hub_download("timm/resnet18.tv_in1k", "model.safetensors")))
    network.fc = torch.nn.Identity()
    network.eval().to(memory_format=torch.channels_last)
    mean, std, batches = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225]), []
    with torch.inference_mode():
        for start in range(0, len(paths), 16):
            images = [Image.open(path).convert("RGB").resize((SIDE, SIDE)) for path in paths[start : start + 16]]
            pixels = (torch.from_numpy(np.stack(images)) / 255 - mean) / std
            batches.append(network(pixels.permute(0, 3, 1, 2)).numpy())
    return np.concatenate(batches)
