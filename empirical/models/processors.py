"""Finding the options that make spood prepare images as another library's function does, by trying both."""

from collections.abc import Callable, Iterable
from itertools import product

import numpy as np
from PIL import Image

from empirical.data.preprocessing import Preprocessing, resizer
from empirical.models.loader import OwnInput
from empirical.settings import METHODS

TOLERANCE = 0.5  # levels of 255, on average; another interpolation or size gives ten times that on noise


def imitation(process: Callable[[Image.Image], np.ndarray], shorter_sides: Iterable[int]) -> OwnInput:
    """`process` gives channels x height x width. Whatever spood's options cannot say is left unknown."""
    black, white, red = (process(Image.new("RGB", (64, 64), shade)) for shade in ("black", "white", "red"))
    if black.ndim != 3 or len(black) != 3:
        return OwnInput()
    low, high, red = (np.median(each, axis=(1, 2), keepdims=True).astype(np.float64) for each in (black, white, red))
    if not (high > low).all() or not np.allclose(((red - low) / (high - low)).ravel(), [1, 0, 0], atol=1e-3):
        return OwnInput()  # it reorders the channels, say
    mean, std = (tuple(each.ravel().round(6).tolist()) for each in (-low / (high - low), 1 / (high - low)))
    size = black.shape[1]
    for resize, method in product([None, *(side for side in shorter_sides if side >= size)], METHODS):
        side = resize or size
        noise = np.random.default_rng(0).integers(64, 192, (side * 3 // 4, side * 3 // 4, 3), dtype=np.uint8)
        image = Image.fromarray(noise).resize((2 * (side + 4), 2 * side), Image.Resampling.NEAREST)
        theirs, start = process(image), round((side - size) / 2)
        ours = resizer(Preprocessing(resize=resize or (size, size), interpolation=method)).apply(image)
        if theirs.shape != (3, size, size):
            break
        for edge in {start, (side - size) // 2}:  # libraries round an odd margin differently
            cropped = ours[edge : edge + size, edge : edge + size].transpose(2, 0, 1)
            if np.abs(255 * (theirs - low) / (high - low) - cropped).mean() < TOLERANCE:
                return OwnInput(mean=mean, std=std, input_size=size, resize=resize, interpolation=method)
    return OwnInput(mean=mean, std=std)
