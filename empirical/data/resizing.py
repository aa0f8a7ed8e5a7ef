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
    is_whole = box in (None, (0, 0, *image.size))
    is_exact = all(old <= new and new in EXACT_SIDES for old, new in zip(image.size, size, strict=True))
    is_usual = image.mode == "RGB" and method == Image.Resampling.BILINEAR
    if is_whole and is_exact and is_usual and image.size != size and (torch := sys.modules.get("torch")):
        pixels = torch.from_numpy(np.array(image))[None].permute(0, 3, 1, 2)
        enlarged = torch.nn.functional.interpolate(pixels, size[::-1], mode="bilinear", antialias=True)
        return enlarged[0].permute(1, 2, 0).numpy()
    return np.asarray(image.resize(size, method, box))
