"""Frozen networks whose outputs are kept for each image, and the linear probes on them that are audited."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression
from torch import nn

from empirical.data.cache import folder
from empirical.data.image_sets import ImageSet
from empirical.data.preprocessing import Preprocessing, resizer
from empirical.detectors import Scorer
from empirical.discovery import backbone as dinov2
from empirical.discovery.survey import SIDE, for_backbone
from empirical.fingerprint import fingerprint
from empirical.store.schema import SetOutputs
from theory.support.files import atomic

PREPROCESSING = Preprocessing(resize=(160, 160))
embed = dinov2.tokens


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


@dataclass(frozen=True)
class Backbone:
    name: str
    side: int
    compute: Callable[[np.ndarray], np.ndarray]  # from uint8 images to features

    def features(self, images: ImageSet) -> np.ndarray:
        originals, rows = images.images.originals, images.images.rows
        resize = resizer(Preprocessing(resize=(self.side, self.side))).apply

        def whole_set(_: np.ndarray) -> np.ndarray:
            return remembered(self.name, self.compute, np.stack([resize(originals.open(row)) for row in rows]))[None]

        key = np.frombuffer(images.images.fingerprint.encode(), np.uint8)[None]
        return remembered(f"{self.name} sets", whole_set, key)[0]


@dataclass(frozen=True)
class Model:
    """A linear head on a backbone."""

    backbone: Backbone
    weight: np.ndarray
    bias: np.ndarray

    def outputs(self, images: ImageSet) -> SetOutputs:
        logits = self.backbone.features(images) @ self.weight.T + self.bias
        return SetOutputs(logits=logits, sampled=np.zeros(0), features=np.zeros((0, 0)), **images.labels)

    def scorer(self, detector: str, train: ImageSet) -> Callable[[ImageSet], np.ndarray]:
        head = nn.Linear(*self.weight.shape[::-1])
        head.load_state_dict({"weight": torch.from_numpy(self.weight), "bias": torch.from_numpy(self.bias)})

        def inputs(images: ImageSet) -> torch.Tensor:
            return torch.from_numpy(self.backbone.features(images))[..., None, None]

        network = nn.Sequential(nn.Identity(), nn.Flatten(), head)
        fitted = Scorer(detector, network, taps=["0"], head="2", std=[1]).fit([(inputs(train), torch.tensor(train.y))])
        return lambda images: fitted.score(inputs(images))


def _through(network: nn.Module, pixels: np.ndarray) -> np.ndarray:
    x = (torch.from_numpy(pixels) / 255 - torch.tensor(PREPROCESSING.mean)) / torch.tensor(PREPROCESSING.std)
    with torch.inference_mode():
        return network.eval()(x.permute(0, 3, 1, 2)).numpy()


@cache
def _pretrained(name: str) -> nn.Module:
    return timm.create_model(name, pretrained=True, num_classes=0).to(memory_format=torch.channels_last)


class _Dinov2(Backbone):
    def features(self, images: ImageSet) -> np.ndarray:
        """The mean token, of the very pixels that discovery embeds."""
        originals = images.images.originals
        pixels = np.stack([for_backbone(originals.open(row)) for row in images.images.rows])
        return self.compute(pixels).mean(axis=1, dtype=np.float32)


RESNET = Backbone("resnet18", 160, lambda pixels: _through(_pretrained("resnet18.tv_in1k"), pixels))
DINOV2 = _Dinov2("dinov2", SIDE, lambda pixels: tokens(pixels, "auto"))


def fine_tuned(file: Path) -> Model:
    """The ResNet-18 of a Waterbirds run, with its own head."""
    weights = load_file(file)
    network = timm.create_model("resnet18", num_classes=0)
    weight, bias = weights.pop("fc.weight").numpy(), weights.pop("fc.bias").numpy()
    network.load_state_dict(weights)
    name = f"resnet18-{fingerprint(weight)}"
    return Model(Backbone(name, 256, lambda pixels: _through(network, pixels[:, 16:-16, 16:-16])), weight, bias)


def probe(backbone: Backbone, x: np.ndarray, y: np.ndarray, c: float = 0.01) -> Model:
    """Logistic regression on standardised features; `c` is scikit-learn's inverse penalty."""
    mean, std = x.mean(axis=0), x.std(axis=0) + 1e-6
    fitted = LogisticRegression(C=c, max_iter=500).fit((x - mean) / std, y)
    weight = fitted.coef_ / std
    bias = fitted.intercept_ - weight @ mean
    if len(weight) == 1:
        weight, bias = np.vstack([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2
    return Model(backbone, weight, bias)
