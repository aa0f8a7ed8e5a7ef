"""Stored runs know their images by fingerprint, so however a picture is resized, the bytes must be Pillow's."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image

from empirical.data.resizing import EXACT_SIDES, resize_to_array

BILINEAR = Image.Resampling.BILINEAR


def noise(width, height):
    return Image.fromarray(np.random.default_rng([width, height]).integers(256, size=(height, width, 3), dtype="u1"))


@pytest.mark.parametrize("side", EXACT_SIDES)
def test_torch_enlarges_to_the_same_bytes(side):
    drawn = np.random.default_rng(side).integers(1, side, size=(2048 // side, 2)).tolist()
    sizes = [(1, 1), (side - 1, side), (side, 3), (side // 2, side // 2), *drawn]
    with patch("torch.nn.functional.interpolate", wraps=torch.nn.functional.interpolate) as interpolate:
        for image in (noise(*size) for size in sizes):
            assert np.array_equal(resize_to_array(image, (side, side), BILINEAR), image.resize((side, side), BILINEAR))
    assert interpolate.call_count == len(sizes)


@pytest.mark.parametrize(
    "arguments",
    [
        ((128, 64), BILINEAR),
        ((224, 224), BILINEAR),
        ((32, 64), BILINEAR),
        ((64, 64), Image.Resampling.BICUBIC),
        ((64, 64), BILINEAR, (3.5, 0, 46.5, 43)),
    ],
)
def test_other_sizes_methods_and_boxes(arguments):
    assert np.array_equal(resize_to_array(noise(50, 43), *arguments), noise(50, 43).resize(*arguments))


def test_wide_pictures_that_are_cut_to_a_square_or_squeezed():
    for width, height in np.random.default_rng(0).integers([65, 1], [400, 65], size=(100, 2)).tolist():
        image, margin = noise(width, height), (width - height) / 2.01
        for box in None, (margin, 0, width - margin, height):
            assert np.array_equal(
                resize_to_array(image, (64, 64), BILINEAR, box), image.resize((64, 64), BILINEAR, box)
            )
