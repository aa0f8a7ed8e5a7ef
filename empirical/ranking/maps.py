"""What the leaderboard keeps of each image: the feature that the head reads, and one map."""

from dataclasses import dataclass

import numpy as np

from empirical.data.feature_cache import of_all_originals
from empirical.data.image_sets import Images
from empirical.detectors.one_map import as_grid, deepest
from empirical.fingerprint import fingerprint
from empirical.runs.backbone import Backbone
from empirical.tasks.task import TaskData


@dataclass(frozen=True)
class Kept:
    """A set's part of the cache."""

    records: np.ndarray  # of all its originals
    rows: np.ndarray

    def features(self, which: np.ndarray | slice = slice(None)) -> np.ndarray:
        """float32, (images, features)."""
        return np.asarray(self.records["features"][self.rows[which]])

    def maps(self, which: np.ndarray | slice = slice(None)) -> np.ndarray:
        """float16, (images, channels, height, width)."""
        return np.asarray(self.records["map"][self.rows[which]])


class MapCache:
    """Of one backbone, at a task's image size. `tap` is the deepest whose map tells an object from its surroundings."""

    def __init__(self, backbone: Backbone, task: TaskData) -> None:
        self.backbone, self.preprocessing = backbone, task.preprocessing
        key, subject = backbone.key(task), backbone.subject
        x = next(backbone.inputs(task.test.images, task.preprocessing))[:1]
        out = subject.forward(x, subject.taps)
        self.tap = deepest(out.taps, subject.taps) if subject.taps else None
        shape = as_grid(out.taps[self.tap], x).shape[1:] if self.tap else (0,)
        self.record = np.dtype([("features", np.float32, out.features.shape[1:]), ("map", np.float16, shape)])
        self.key = fingerprint(key, "with the map of", self.tap)

    def of(self, images: Images) -> Kept:
        return Kept(of_all_originals(images, self.key, np.zeros((), self.record), self._embed), images.rows)

    def _embed(self, images: Images) -> np.ndarray:
        records, start, subject = np.zeros(len(images), self.record), 0, self.backbone.subject
        with subject.running():
            for x in self.backbone.inputs(images, self.preprocessing):
                out, part = subject.forward(x, [self.tap] if self.tap else []), records[start : start + len(x)]
                part["features"] = out.features.cpu().numpy()
                if self.tap:
                    part["map"] = as_grid(out.taps[self.tap], x).half().cpu().numpy()
                start += len(x)
        return records
