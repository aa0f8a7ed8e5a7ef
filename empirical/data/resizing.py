"""Pillow's resizing, and a quicker way to the same bytes for small pictures."""

import sys

import numpy as np
from PIL import Image

Box = tuple[float, float, float, float]  # left, top, right, bottom

# Enlarging to these sides weighs pixels by multiples of 1/2048, which neither Pillow nor torch has to round.
EXACT_SIDES = (32, 64, 128, 256, 512, 1024)


def resize_to_array(
    image: Image.Image, size: tuple[int, int], method: Image.Resampling, box: Box | None = None
) -> np.ndarray:
    """`image.resize` as an array. Torch is five times as fast, but too slow to import for this alone."""
    left, top, right, bottom = box or (0, 0, *image.size)
    is_usual = image.mode == "RGB" and method == Image.Resampling.BILINEAR and image.size != size
    if not (is_usual and _is_exact(top, bottom, image.height, size[1]) and (torch := sys.modules.get("torch"))):
        return np.asarray(image.resize(size, method, box))
    if not _is_exact(left, right, image.width, size[0]):  # both libraries resize the rows first, and round in between
        image = image.resize((size[0], image.height), method, box)
    pixels = torch.from_numpy(np.array(image))[None].permute(0, 3, 1, 2)
    enlarged = torch.nn.functional.interpolate(pixels, size[::-1], mode="bilinear", antialias=True)
    return enlarged[0].permute(1, 2, 0).numpy()


def _is_exact(start: float, end: float, old: int, new: int) -> bool:
    """Whether the whole of an axis is enlarged to one of those sides."""
    return (start, end) == (0, old) and old <= new and new in EXACT_SIDES
