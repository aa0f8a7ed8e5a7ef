"""Deep nearest neighbours (Sun, Ming, Zhu and Li, 2022)."""

import torch
from torch import Tensor

from empirical.detectors.detector import Detector, number
from empirical.detectors.gaussians import squared_distances, unit
from empirical.detectors.subject import Outputs, Subject
from theory.support.errors import InputError

BANK_ROWS = 8192  # training features compared at a time


class KNN(Detector):
    """Minus the distance from the normalised feature to the k-th nearest one in the training set.

    By default k is 50, or the size of the smallest class if that is less: beyond it, the k-th neighbour of a typical
    image lies in another class, further off than that of an outlier between the classes.
    """

    needs = ("train", "head")
    keeps_features = True

    def __init__(self, k: int | None = None) -> None:
        self.k = None if k is None else number("k", k, whole=True)

    def ruled_out(self, subject: Subject, has_train: bool, has_val: bool, train_size: int | None = None) -> str | None:
        return super().ruled_out(subject, has_train, has_val) or too_few(self.k, train_size)

    def fit(self, train: Outputs) -> None:
        if reason := too_few(self.k, len(train.features)):
            raise InputError(f"knn cannot be fitted: {reason}.")
        self.bank = train.features
        self.rank = self.k or min(50, int(train.y.unique(return_counts=True)[1].min()))

    def score(self, out: Outputs) -> Tensor:
        z = unit(out.features)
        nearest = z[:, :0]
        for part in self.bank.split(BANK_ROWS):
            candidates = torch.cat([nearest, squared_distances(z, unit(part))], 1)
            nearest = candidates.topk(min(self.rank, candidates.shape[1]), largest=False, sorted=False).values
        return -nearest.amax(1).sqrt()


def too_few(k: int | None, train_size: int | None) -> str | None:
    if k and train_size is not None and train_size < k:
        return f"k is {k}, but there are only {train_size} training images; lower it with @k=..."
    return None
