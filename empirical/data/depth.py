"""Images of more than 8 bits. A 16-bit file seldom says how many it uses, so a data set has one level for white."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from theory.support.errors import InputError

FULL = 2**16 - 1
USUAL_BITS = (8, 10, 12, 14, 16)
SHALLOW, PLAIN_GREY, OTHER_GREY, COLOUR = range(4)  # how a file stores its pixels; the last three are deep

Picture = Image.Image | np.ndarray  # an array only for 16-bit colour, which Pillow cannot hold


@dataclass(frozen=True, eq=False)
class DeepImage:
    levels: np.ndarray  # height x width x (1 or 3)
    white: int | None = None  # if the file declares it
    inverted: bool = False  # the file declares that 0 is white
    opacity: np.ndarray | None = None  # from 0 to 1

    @property
    def peak(self) -> int:
        """The highest level in use. Saturated pixels and burnt-in marks at 65,535 say nothing about the rest."""
        return self.white or int(self.levels.max(initial=0, where=self.levels < FULL))

    @property
    def storage(self) -> int:
        if self.levels.shape[2] == 3:
            return COLOUR
        return OTHER_GREY if self.white or self.inverted or self.opacity is not None else PLAIN_GREY


@dataclass(frozen=True)
class Depth:
    """How a task's images are given to its resizing or its transform."""

    white: int | None = None  # the level of white in its deep files; None if it has none
    deep_channels: int | None = None  # 1 or 3 for a transform, which gets the full depth; otherwise 8-bit RGB

    def white_of(self, peak: int, name: str) -> int:
        """The level of white for images from elsewhere: the task's, unless they need all 16 bits."""
        if self.white and peak <= self.white:
            return self.white
        if white_for(peak) == FULL:
            return FULL
        own = self.white.bit_length() if self.white else 8
        raise InputError(
            f"{name} has 16-bit levels up to {peak:,}, but the task's images have {own} bits. Save it with 8 bits, "
            "or give the run the --bit-depth of the device."
        )

    def render_new(self, image: Image.Image | DeepImage) -> Picture:
        """An image from outside the task."""
        if isinstance(image, DeepImage) and not image.white:
            return self.render(image, self.white_of(image.peak, "it"))
        return self.render(image)

    def render(self, image: Image.Image | DeepImage, white: int = FULL) -> Picture:
        """`white` is the level of white in `image`, if it is deep and declares none."""
        if not isinstance(image, DeepImage):
            if not self.deep_channels:
                return image
            image = DeepImage(np.asarray(image), white=255)
        shares = np.minimum(image.levels / np.float32(image.white or white), 1)
        if image.inverted:
            shares = 1 - shares
        if image.opacity is not None:
            shares = 1 - image.opacity * (1 - shares)
        if not self.deep_channels:
            return Image.fromarray(np.rint(255 * shares).astype(np.uint8).repeat(3 // shares.shape[2], axis=2))
        if shares.shape[2] > self.deep_channels:
            shares = shares @ [[0.299], [0.587], [0.114]]  # as Pillow makes grey
        levels = np.rint((self.white or FULL) * shares).astype(np.uint16)
        return as_picture(levels.repeat(self.deep_channels // levels.shape[2], axis=2))


def white_for(peak: int) -> int:
    """The top of the least usual range that holds a level.

    >>> white_for(2900), white_for(4096)
    (4095, 16383)
    """
    return next(2**bits - 1 for bits in USUAL_BITS if peak < 2**bits)


def as_picture(levels: np.ndarray) -> Picture:
    return Image.fromarray(levels[..., 0]) if levels.shape[2] == 1 else levels


def resized(picture: Picture, width: int, height: int) -> Picture:
    if isinstance(picture, Image.Image) and picture.mode == "RGB":
        return picture.resize((width, height), Image.Resampling.BILINEAR)
    bands = np.moveaxis(np.atleast_3d(np.asarray(picture, np.float32)), 2, 0)
    levels = [np.asarray(Image.fromarray(band).resize((width, height), Image.Resampling.BILINEAR)) for band in bands]
    return as_picture(np.rint(np.dstack(levels)).astype(np.uint16))
