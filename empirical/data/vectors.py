"""Stored features and logits, which stand in for images."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

DISTINCTIVE = 16  # with this many features, equal rows come from equal images


@dataclass(frozen=True, eq=False)
class Vectors:
    values: np.ndarray  # for each image, its features and then its logits
    n_features: int
    head: np.ndarray | None = None  # the last layer's weights, `classes x features`, with its bias as one more column

    @property
    def n_logits(self) -> int:
        return self.values.shape[1] - self.n_features


class VectorRow(NamedTuple):
    vectors: Vectors
    row: int


def solved_head(features: np.ndarray, logits: np.ndarray) -> np.ndarray | None:
    """The linear layer that best turns the features into the logits, unless they leave some of its weights open.

    >>> solved_head(np.array([[0.0], [1], [2]]), np.array([[5.0], [7], [9]])).round(6).tolist()
    [[2.0, 5.0]]
    """
    centre, spread = features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64)
    live = spread > 0
    if len(features) <= live.sum() + 1 or not live.any() or centre[~live].any():
        return None
    standardised = (features[:, live] - centre[live]) / spread[live]
    mean = logits.mean(axis=0, dtype=np.float64)
    slopes, _, rank, _ = np.linalg.lstsq(standardised, logits - mean, rcond=2e-3)  # above half precision's rounding
    weight = np.zeros((logits.shape[1], len(live)))
    weight[:, live] = slopes.T / spread[live]
    return np.column_stack([weight, mean - weight @ centre]) if rank == live.sum() else None


def gives_logits(head: np.ndarray, vectors: Vectors) -> bool:
    features, logits = np.split(vectors.values, [vectors.n_features], axis=1)
    head = head.astype(features.dtype)
    return bool(np.abs(features @ head[:, :-1].T + head[:, -1] - logits).max() <= 0.02 * np.abs(logits).max())
