"""A detector's scores in one cell, from the cache of maps wherever that will do."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import empirical.detectors
from empirical.data.cache import cached
from empirical.data.feature_cache import Embedded
from empirical.data.image_sets import ImageSet
from empirical.detectors import Detector, Outputs, Subject, build, fit, score
from empirical.detectors.engine import BatchSource
from empirical.fingerprint import fingerprint
from empirical.models.exported import linear_layer
from empirical.models.taps import Unsuitable
from empirical.ranking.cells import BoardCell
from empirical.ranking.maps import Kept, MapCache
from empirical.runs.backbone import AS_THEY_ARE
from empirical.runs.recipe import recipe
from empirical.specs import Spec
from empirical.training.inputs import Batches
from empirical.training.linear_head import train_head

MANY_LAYERS = ("gram", "mahalanobis")  # on one map they would be other methods
NOT_CACHED = "it reads more than the cached feature and map: add 'network' to its `needs`"
BATCH_BYTES = 2**24  # of the cache


class CellScorer:
    """Its classifier is a linear head on the frozen backbone, as under `--probe`."""

    def __init__(self, cell: BoardCell, maps: MapCache) -> None:
        self.cell, self.maps, self.backbone = cell, maps, maps.backbone
        self.kept = {name: maps.of(images.images) for name, images in cell.sets.items()}
        training = recipe(cell.settings, maps.key), cell.task.training_fingerprint, cell.settings.seed
        self.head_key = fingerprint(*training)
        self.scored = {name: images for name, images in cell.sets.items() if name not in ("train", "val")}

    def scores(self, spec: str) -> dict[str, np.ndarray]:
        """By set. Those of a built-in detector are kept until the code of any of them changes."""
        sets = [images.images.fingerprint for images in self.scored.values()]
        if Spec.parse(spec).built_in:
            key = fingerprint(self.head_key, sets, spec, build(spec).frozen_backbone, _code_of_detectors())
            scores = cached(f"scores-{key}", lambda path: np.save(path, self._fit_and_score(spec)))
        else:
            scores = self._fit_and_score(spec)
        ends = np.cumsum([len(images) for images in self.scored.values()])
        return dict(zip(self.scored, np.split(np.asarray(scores), ends[:-1]), strict=True))

    def _fit_and_score(self, spec: str) -> np.ndarray:
        detector = build(spec)
        subject, batches = self._on_network() if needs_network(spec, detector) else self._on_cache()
        fit({spec: detector}, subject, batches["train"], batches["val"])
        return np.concatenate([score({spec: detector}, subject, batches[name]).scores[spec] for name in self.scored])

    def _on_cache(self) -> tuple[Subject, Mapping[str, BatchSource]]:
        size = max(1, BATCH_BYTES // self.maps.record.itemsize)

        def batches(number: int, images: ImageSet) -> BatchSource:
            places = np.column_stack([np.full(len(images), number), np.arange(len(images))])
            return list(zip(*(torch.tensor(each).split(size) for each in (places, images.y, images.env)), strict=True))

        subject = _OnCache(self._head, self.maps.tap, list(self.kept.values()))
        return subject, {name: batches(number, self.cell.sets[name]) for number, name in enumerate(self.kept)}

    def _on_network(self) -> tuple[Subject, Mapping[str, BatchSource]]:
        classifier, preprocessing = self.backbone.classifier, self.cell.task.preprocessing
        model, head = copy.deepcopy(classifier.model), classifier.last_linear
        model.set_submodule(head, self._head)
        subject = Subject(model, std=preprocessing.std, mean=preprocessing.mean, head=head)
        subject.has_frozen, subject.frozen = True, subject
        return subject, {name: Batches(each, preprocessing, subject.device) for name, each in self.cell.sets.items()}

    @cached_property
    def _head(self) -> nn.Linear:
        stored = torch.tensor(cached(f"head-{self.head_key}", lambda path: np.save(path, self._train_head())))
        return linear_layer(stored[:, :-1], stored[:, -1]).to(self.backbone.subject.device)

    def _train_head(self) -> np.ndarray:
        """Its weights, with the bias as one more column."""
        train, features = self.cell.sets["train"], self.kept["train"].features()[:, None, None]
        images = Embedded(train.images.originals, np.arange(len(train)), train.images.resizer, features)
        task = replace(self.cell.task, train=replace(train, images=images), val=None, preprocessing=AS_THEY_ARE)
        head, _ = train_head(self.cell.settings, task)
        return torch.column_stack([head.weight, head.bias]).detach().numpy()


def needs_network(spec: str, detector: Detector) -> bool:
    parsed = Spec.parse(spec)
    other_layers = "tap" in parsed.options or (parsed.name in MANY_LAYERS and "taps" in detector.needs)
    return bool(other_layers or detector.frozen_backbone or {"gradient", "network"} & set(detector.needs))


class _OnCache(Subject):
    """Takes an image's place in the cache, the number of its set and its row there, for the image."""

    def __init__(self, head: nn.Linear, tap: str | None, sets: list[Kept]) -> None:
        super().__init__(nn.Sequential(head), head="0")
        self.taps = self.gram_taps = (tap,) if tap else ()
        self.has_frozen, self.frozen, self.sets = True, self, sets

    def forward(self, x: Tensor, taps: Iterable[str] = (), gradient: bool = False) -> Outputs:
        if x.is_meta or not set(taps := list(taps)) <= set(self.taps):
            raise Unsuitable(NOT_CACHED)
        kept, rows = self.sets[int(x[0, 0])], x[:, 1].numpy()
        features = torch.from_numpy(kept.features(rows)).to(self.device)
        maps = {tap: torch.from_numpy(kept.maps(rows)).to(self.device).float() for tap in set(taps)}
        no_pixels = torch.empty(len(x), 3, 1, 1, device="meta")  # a detector that reads them fails
        return Outputs(self, no_pixels, self.model(features), features, maps)


@cache
def _code_of_detectors() -> str:
    return fingerprint([file.read_text("utf-8") for file in sorted(Path(empirical.detectors.__path__[0]).glob("*.py"))])
