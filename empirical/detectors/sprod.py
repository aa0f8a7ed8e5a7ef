"""SPROD: spurious-aware prototypes (Zohrabi et al., 2025)."""

import torch
from torch import Tensor

from empirical.detectors.detector import Detector
from empirical.detectors.gaussians import group_means, squared_distances, unit
from empirical.detectors.subject import Outputs


class SPROD(Detector):
    """Minus the distance from the normalised feature to the nearest prototype.

    A class is split by which class mean its images lie nearest, which tends to set its minority groups apart. One
    step of k-means within the class then refines the means of the parts.
    """

    needs = ("train", "head")
    keeps_features = True  # a part may have a single member

    def fit(self, train: Outputs) -> None:
        classes = [train.features[train.y == label] for label in train.y.unique()]
        means = torch.stack([unit(features).mean(0) for features in classes])
        self.prototypes = torch.cat([_regrouped(z, _regrouped(z, means)) for z in map(unit, classes)])

    def score(self, out: Outputs) -> Tensor:
        return -squared_distances(unit(out.features), self.prototypes).amin(1).sqrt()


def _regrouped(z: Tensor, centres: Tensor) -> Tensor:
    return group_means(z, squared_distances(z, centres).argmin(1))
