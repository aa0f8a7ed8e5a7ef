"""Where the object is: found from patch tokens, or given by the user as a mask or a box."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image
from scipy import ndimage

from empirical.data.reading import BrokenImage, read_image
from empirical.discovery.editing import widened
from theory.support.errors import InputError

GRID = 12  # patches along each side of an image
MASK_SIDE = 48
RIDGE, REFITS = 3.0, 8  # a weaker ridge learns the position, which tokens also encode, and finds a disc in every image
LARGEST_HOLE = 0.8  # share of an image; beyond it too little is left to fill the hole from

Region = str | Path | np.ndarray | tuple[float, float, float, float]
Regions = Mapping[str, Region]  # by image name: a mask or its file, or a box (left, top, right, bottom) in pixels


@dataclass(frozen=True)
class ObjectFinder:
    """A linear score for a token: about 1 on the object and 0 off it."""

    weights: np.ndarray
    offset: np.ndarray

    @classmethod
    def fit(cls, tokens: np.ndarray) -> Self:
        """A discriminant between central and outermost tokens, refitted on what it predicts."""
        steps = np.abs(np.arange(GRID) - (GRID - 1) / 2)
        from_centre = np.tile(np.maximum.outer(steps, steps).ravel(), len(tokens))
        inside, outside = from_centre < 2, from_centre > GRID / 2 - 1
        x = tokens.reshape(-1, tokens.shape[2]).astype(np.float32)
        mean = x.mean(axis=0)
        x -= mean
        covariance = (x.T @ x).astype(np.float64) / len(x)
        inverse = np.linalg.inv(covariance + RIDGE * covariance.diagonal().mean() * np.eye(len(covariance)))
        for _ in range(REFITS):
            on, off = ((side / side.sum()).astype(np.float32) @ x for side in (inside, outside))
            weights = (inverse @ (on - off)).astype(np.float32)
            weights /= weights @ (on - off)
            inside = x @ weights - off @ weights > 0.4
            outside = ~inside
        return cls(weights, np.array([-(mean + off) @ weights]))

    def scores(self, tokens: np.ndarray) -> np.ndarray:
        """`n x GRID x GRID`."""
        return np.array([own.astype(np.float32) @ self.weights + self.offset for own in tokens]).reshape(-1, GRID, GRID)


def outline(scores: np.ndarray, level: float = 0.5) -> np.ndarray:
    """The object of one image, as a mask."""
    fine = Image.fromarray(scores.astype(np.float32)).resize((MASK_SIDE, MASK_SIDE), Image.Resampling.BILINEAR)
    return ndimage.binary_fill_holes(np.asarray(fine) > level)


def hole(scores: np.ndarray) -> np.ndarray:
    """What to remove so that nothing of the object is left: more than its outline."""
    return widened(outline(scores, 0.3), 2)


def removable(scores: np.ndarray) -> bool:
    return bool(outline(scores).any() and hole(scores).mean() <= LARGEST_HOLE)


def surroundings(scores: np.ndarray) -> np.ndarray:
    """The patches of one image that are clear of the object; at least its least object-like sixth."""
    return scores <= max(0.2, np.quantile(scores, 1 / 6))


def given_scores(region: Region, name: str, size: np.ndarray) -> np.ndarray:
    """A user's mask or box as the finder's scores: 1 on every patch that it touches. `size` is height and width."""
    if isinstance(region, str | Path):
        try:
            region = np.asarray(read_image(region)).max(axis=2)
        except (BrokenImage, OSError) as error:
            raise InputError(f"Cannot read the mask {region} of {name} ({error}). Replace it.") from error
    given = np.asarray(region)
    if given.ndim == 2 and given.size:
        mask = Image.fromarray((given != 0).astype(np.float32))
        return (np.asarray(mask.resize((GRID, GRID), Image.Resampling.BOX)) > 0.02).astype(np.float32)
    if given.shape == (4,):
        left, top, right, bottom = given * GRID / np.tile(size[::-1], 2)
        cells = np.arange(GRID)
        touched = np.outer((cells + 1 > top) & (cells < bottom), (cells + 1 > left) & (cells < right))
        if left < right and top < bottom and touched.any():
            return touched.astype(np.float32)
    raise InputError(f"The object of {name} must be a mask, or a box (left, top, right, bottom) within its pixels.")
