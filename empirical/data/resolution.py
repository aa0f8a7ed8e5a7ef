"""Whether the network sees an OOD set at the resolution of the ID images."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from empirical.data.preprocessing import Preprocessing

Resolution = Literal["lower", "same", "higher"]
ALIKE = 0.9  # between closer sizes, resampling once more would blur the images more than the difference does


def resolution(ood_sizes: ArrayLike, id_sizes: ArrayLike, preprocessing: Preprocessing) -> Resolution:
    """Sizes are rows of height and width. Detail that the resizing removes does not count.

    >>> [resolution([[side, side]], [[300, 400]], Preprocessing(resize=256)) for side in (32, 256, 2000)]
    ['lower', 'same', 'same']
    """
    ratio = _side_seen(ood_sizes, preprocessing) / _side_seen(id_sizes, preprocessing)
    if ratio < ALIKE:
        return "lower"
    return "higher" if ratio > 1 / ALIKE else "same"


def _side_seen(sizes: ArrayLike, preprocessing: Preprocessing) -> float:
    """A geometric mean, so that a minority of thumbnails shows. How far a transform reduces is not known."""
    limit = np.inf if preprocessing.transform else preprocessing.resize
    sides = sizes if isinstance(limit, tuple) else np.min(sizes, axis=1)
    return float(np.exp(np.log(np.minimum(sides, limit)).mean()))
