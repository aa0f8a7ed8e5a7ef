"""Frozen networks whose outputs are kept for each image, and the linear probes on them that are audited."""

import hashlib
from collections.abc import Callable
from functools import cache

import numpy as np
import timm
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from empirical.data.cache import folder
from empirical.data.image_sets import ImageSet
from empirical.data.preprocessing import Preprocessing
from empirical.discovery import backbone
from empirical.store.schema import SetOutputs
from theory.support.files import atomic

PREPROCESSING = Preprocessing(resize=(160, 160))
embed = backbone.tokens


def remembered(name: str, compute: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray) -> np.ndarray:
    """Folders share most of their images, and each goes through a network once."""
    files = [folder() / "benchmark" / name / f"{hashlib.sha1(image.tobytes()).hexdigest()}.npy" for image in pixels]
    new = [row for row, file in enumerate(files) if not file.exists()]
    for start in range(0, len(new), 8):
        rows = new[start : start + 8]
        for row, result in zip(rows, compute(pixels[rows]), strict=True):
            files[row].parent.mkdir(parents=True, exist_ok=True)
            with atomic(files[row]) as partial:
                np.save(partial, result)
    return np.stack([np.load(file) for file in files])


def tokens(pixels: np.ndarray, device: str) -> np.ndarray:
    return remembered("tokens", lambda batch: embed(batch, device), pixels)


@cache
def _resnet() -> torch.nn.Module:
    return timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0).eval()


def _resnet_features(pixels: np.ndarray) -> np.ndarray:
    x = (torch.from_numpy(pixels) / 255 - torch.tensor(PREPROCESSING.mean)) / torch.tensor(PREPROCESSING.std)
    with torch.inference_mode():
        return _resnet()(x.permute(0, 3, 1, 2)).numpy()


@cache
def features(images: ImageSet) -> np.ndarray:
    resize, originals = images.images.resizer.apply, images.images.originals
    key = np.frombuffer(images.images.fingerprint.encode(), np.uint8)[None]

    def compute(_: np.ndarray) -> np.ndarray:
        pixels = np.stack([resize(originals.open(row)) for row in images.images.rows])
        return remembered("resnet18", _resnet_features, pixels)[None]

    return remembered("sets", compute, key)[0]


def probe(x: np.ndarray, y: np.ndarray, strength: float = 0.01) -> Callable[[np.ndarray], np.ndarray]:
    """From features to logits."""
    model = make_pipeline(StandardScaler(), LogisticRegression(C=strength, max_iter=500)).fit(x, y)

    def logits(features: np.ndarray) -> np.ndarray:
        values = model.decision_function(features)
        return values if values.ndim == 2 else np.column_stack([-values, values]) / 2

    return logits


def outputs(model: Callable[[np.ndarray], np.ndarray], images: ImageSet) -> SetOutputs:
    return SetOutputs(logits=model(features(images)), sampled=np.zeros(0), features=np.zeros((0, 0)), **images.labels)
