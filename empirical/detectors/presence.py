"""Presence: is a known object there, wherever it lies and whatever surrounds it? See docs/presence.md."""

import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import fcluster, ward
from torch import Tensor

from empirical.detectors.detector import Pass, Passes, flag, number
from empirical.detectors.gaussians import WeightedMoments, group_means, log_nearest, membership, squared_distances, unit
from empirical.detectors.object_cells import object_and_surroundings, object_direction
from empirical.detectors.one_map import OneMap, as_grid, deepest
from empirical.detectors.subject import Outputs, Subject

RIDGE, SURROUNDINGS_RIDGE = 0.4, 2.0  # as shares of the mean variance
FEATURE_WEIGHT = 0.15  # of the final feature; 1 if that is wider than the map, and so comes from deeper layers
MOST_IMAGES, MOST_VALUES = 1024, 2**26  # of the maps that are kept to learn where objects are
MOST_CLUSTERED, ROWS_AT_ONCE = 2000, 2048

Gaussians = tuple[Tensor, Tensor, Tensor]


class Presence(OneMap):
    """-log d_object + weight * min(log d_surroundings, its median in training) - c * log d_feature.

    The first two are squared Mahalanobis distances of the average of the most object-like cells: to the nearest class
    in any of `envs` environments, which are found in the surroundings, and to the surroundings themselves. The last
    is like the first, for the network's final feature, if its head is known.

    `pooled` takes the map's plain average for the object.
    """

    keeps_features = True  # a class may have a single image in an environment

    def __init__(self, weight: float = 0.8, envs: int = 8, tap: str | None = None, pooled: bool = False) -> None:
        super().__init__(tap)
        self.weight, self.envs = number("weight", weight, zero=True), number("envs", envs, whole=True)
        self.pooled = flag("pooled", pooled)

    def passes(self, subject: Subject) -> Passes:
        self.tap, sample = self.asked_tap, _EvenSample()

        def look(out: Outputs) -> tuple[Tensor, Tensor]:
            self.tap = self.tap or deepest(out.taps, self.taps(out.subject))
            sample.add(self._maps(out))
            return out.y, out.penultimate

        y, features = map(torch.cat, zip(*(yield Pass("train", look)), strict=True))
        maps = torch.stack(sample.kept)
        self.direction = object_direction(maps)
        if len(maps) == len(y):
            objects, surroundings = self._describe(maps)
        else:
            described = yield Pass("train", lambda out: (*self._describe(self._maps(out)), out.y, out.penultimate))
            objects, surroundings, y, features = map(torch.cat, zip(*described, strict=True))

        group = (y * self.envs + _clusters(surroundings, self.envs)).unique(return_inverse=True)[1]
        self.objects = _gaussians(objects, group, RIDGE)
        self.surroundings = _gaussians(surroundings, torch.zeros_like(y), SURROUNDINGS_RIDGE)
        self.features = _gaussians(features, group, RIDGE) if features.shape[1] else None
        self.feature_weight = 1.0 if features.shape[1] > maps.shape[1] else FEATURE_WEIGHT
        self.usual = _log_distance(objects, *self.surroundings).median()
        return None

    def score(self, out: Outputs) -> Tensor:
        objects, _ = self._describe(self._maps(out))
        unlike_surroundings = _log_distance(objects, *self.surroundings).minimum(self.usual)
        score = self.weight * unlike_surroundings - _log_distance(objects, *self.objects)
        return score - self.feature_weight * _log_distance(out.penultimate, *self.features) if self.features else score

    def _maps(self, out: Outputs) -> Tensor:
        """Every cell has length 1, so that a few strong ones do not decide."""
        return F.normalize(as_grid(out.taps[str(self.tap)], out.x).float(), dim=1)

    def _describe(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        objects, surroundings = object_and_surroundings(maps, self.direction)
        return maps.mean((2, 3)) if self.pooled else objects, surroundings


class _EvenSample:
    """Every image while there is room; then every second, every fourth, and so on."""

    def __init__(self) -> None:
        self.kept: list[Tensor] = []
        self.seen, self.step = 0, 1

    def add(self, batch: Tensor) -> None:
        for maps in batch:
            if self.seen % self.step == 0:
                self.kept.append(maps.clone())
            self.seen += 1
            if len(self.kept) > min(MOST_IMAGES, max(2, MOST_VALUES // maps.numel())):
                self.kept, self.step = self.kept[::2], 2 * self.step


def _clusters(vectors: Tensor, count: int) -> Tensor:
    """Ward's clusters of a sample, which need no random start. Every vector joins the one with the nearest mean."""
    few = unit(vectors[:: -(-len(vectors) // MOST_CLUSTERED)])
    labels = fcluster(ward(few.cpu().numpy()), count, "maxclust") if len(few) > 1 else [0]
    means = group_means(few, torch.as_tensor(labels, device=few.device))
    return torch.cat([squared_distances(unit(part), means).argmin(1) for part in vectors.split(ROWS_AT_ONCE)])


def _gaussians(vectors: Tensor, group: Tensor, ridge: float) -> Gaussians:
    """Every group weighs the same in the covariance. They are kept in the precision that `log_nearest` uses."""
    sizes, moments = group.bincount(), WeightedMoments()
    for part, its_groups in zip(vectors.split(ROWS_AT_ONCE), group.split(ROWS_AT_ONCE), strict=True):
        moments.add_members(unit(part), membership(its_groups, len(sizes)) / sizes)
    origin, whitening, means = moments.gaussians(ridge)
    return origin.float(), whitening.float(), means


def _log_distance(vectors: Tensor, origin: Tensor, whitening: Tensor, means: Tensor) -> Tensor:
    """The log of the squared Mahalanobis distance from each vector, at length 1, to the nearest mean."""
    return log_nearest(F.normalize(vectors.float()), origin, whitening, means)[0]
