"""Files, PIL images, arrays and tensors, each read as `detect` reads a file."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from empirical.data.depth import FULL, DeepImage
from empirical.data.reading import IRREGULAR, as_stored, read_stored
from theory.support.errors import InputError

MOST_CHANNELS = 4


def is_several(images: Any) -> bool:
    """An array of three dimensions is one image, and one of four is a batch."""
    if isinstance(images, np.ndarray | Tensor):
        return images.ndim == 4
    return isinstance(images, Iterable) and not isinstance(images, str | bytes | bytearray) and not _is_open(images)


def read_any(image: Any) -> Image.Image | DeepImage:
    if isinstance(image, str | os.PathLike):
        if not Path(image).is_file():
            raise InputError(IRREGULAR if Path(image).exists() else "there is no such file")
        return read_stored(Path(image))
    if isinstance(image, bytes | bytearray):
        return read_stored(io.BytesIO(image))
    if _is_open(image):
        return read_stored(io.BytesIO(image.read()))
    if isinstance(image, Image.Image):
        if not min(image.size):
            raise InputError("it has no pixels")
        return as_stored(image)
    if isinstance(image, Tensor):
        return _from_array((image.float() if image.is_floating_point() else image).numpy(force=True))
    if isinstance(image, np.ndarray):
        return _from_array(image)
    raise InputError(f"it is a {type(image).__name__}; give a path, a file's bytes, a PIL image, an array or a tensor")


def _is_open(file: Any) -> bool:
    return hasattr(file, "read")


def _from_array(array: np.ndarray) -> Image.Image | DeepImage:
    """Grey or RGB, perhaps with alpha; the channels last or else first."""
    levels = array[..., None] if array.ndim == 2 else array
    if levels.ndim != 3 or not levels.size or min(levels.shape[0], levels.shape[2]) > MOST_CHANNELS:
        raise InputError(f"its shape is {array.shape}; give height x width, with up to four channels last or first")
    if levels.shape[2] > MOST_CHANNELS:
        levels = np.moveaxis(levels, 0, 2)
    if levels.dtype.kind in "fb":
        if not 0 <= levels.min() <= levels.max() <= 1:
            raise InputError("its floats do not lie between 0 and 1; give the pixels, which a guard normalises itself")
        levels = np.rint(255.0 * levels).astype(np.uint8)
    if levels.dtype == np.uint8:
        return as_stored(Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels))
    if levels.dtype.name != "uint16":
        raise InputError(f"its type is {levels.dtype}; give uint8, uint16, or floats between 0 and 1")
    has_alpha = levels.shape[2] % 2 == 0
    return DeepImage(levels[..., :-1], opacity=levels[..., -1:] / FULL) if has_alpha else DeepImage(levels)
