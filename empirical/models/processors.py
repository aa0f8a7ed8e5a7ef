"""Finding the options that make spood prepare images as another library's function does, by trying both."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product

import numpy as np
from PIL import Image

from empirical.data.depth import Depth
from empirical.data.preprocessing import Preprocessing, override, resizer
from empirical.models.loader import OwnInput
from empirical.settings import CROPPINGS, METHODS, Settings

TOLERANCE = 0.5  # levels of 255, on average; another interpolation or size gives several times that on noise


def imitation(process: Callable[[Image.Image], np.ndarray], sides: Iterable[int]) -> OwnInput:
    """`process` gives channels x height x width, and may resize to one of the `sides` before it crops.

    Whatever spood's options cannot say is left unknown.
    """
    black, white, red = (process(Image.new("RGB", (64, 64), shade)) for shade in ("black", "white", "red"))
    if black.ndim != 3 or len(black) != 3:
        return OwnInput()
    low, high, red = (np.median(each, axis=(1, 2), keepdims=True).astype(np.float64) for each in (black, white, red))
    if not (high > low).all() or not np.allclose(((red - low) / (high - low)).ravel(), [1, 0, 0], atol=1e-3):
        return OwnInput()  # it reorders the channels, say
    mean, std = (tuple(each.ravel().round(6).tolist()) for each in (-low / (high - low), 1 / (high - low)))
    size = black.shape[1]
    ways: list[tuple[int | None, str | None]] = [(None, None)]
    ways += product({side for side in sides if side >= size}, CROPPINGS)
    for (resize, cropping), method in product(ways, METHODS):
        way = OwnInput(mean=mean, std=std, input_size=size, resize=resize, cropping=cropping, interpolation=method)
        if all(_agree(255 * (process(image) - low) / (high - low), _levels(image, way)) for image in _noise(way)):
            return way
    return OwnInput(mean=mean, std=std)


def _noise(way: OwnInput) -> Iterator[Image.Image]:
    """Pictures that leave margins of every length modulo 4, since libraries round half of an odd one differently."""
    side = way.resize or way.input_size
    assert side
    noise = Image.fromarray(np.random.default_rng(0).integers(64, 192, (side, side, 3), dtype=np.uint8))
    return (noise.resize((2 * (side + extra), 2 * side), Image.Resampling.NEAREST) for extra in range(4, 8))


def _levels(image: Image.Image, way: OwnInput) -> np.ndarray:
    size = way.input_size
    assert size
    settings = Settings(input_size=size, resize=way.resize, cropping=way.cropping, interpolation=way.interpolation)
    resized = resizer(override(Preprocessing(resize=size), settings, Depth())).apply(image)
    edge = round((len(resized) - size) / 2)
    return resized[edge : edge + size, edge : edge + size].transpose(2, 0, 1)


def _agree(theirs: np.ndarray, ours: np.ndarray) -> bool:
    return theirs.shape == ours.shape and np.abs(theirs - ours).mean() < TOLERANCE
