"""Where a user says that the objects are: in a table's masks and boxes, or in a folder of masks."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path, PurePath

from empirical.data.reading import images_in
from theory.support.errors import InputError, listing

Box = tuple[float, float, float, float]
MASK_ENDING = re.compile(r"[-_](mask|seg|segmentation)$", re.IGNORECASE)


def read_box(text: str, where: str) -> Box:
    """
    >>> read_box("[10, 20, 110.5, 90]", "line 2")
    (10.0, 20.0, 110.5, 90.0)
    """
    try:
        left, top, right, bottom = map(float, re.split(r"[\s,;]+", text.strip("[]() ")))
        if left < right and top < bottom and max(right, bottom) > 1:  # or they are shares of the image
            return left, top, right, bottom
    except ValueError:
        pass
    advice = "Give left, top, right and bottom in pixels, or ignore the column with --columns box=none"
    raise InputError(f"{where}: the box is {text!r}. {advice}.")


def masks_in(folder: Path, images: Sequence[str]) -> dict[str, str]:
    """The mask of each image: that whose path in the folder is the longest ending of the image's, suffixes aside."""
    if not folder.is_dir():
        raise InputError(f"--masks must be a folder, and {folder} is none.")
    if any(Path(image).resolve().is_relative_to(folder) for image in images):
        raise InputError(f"The masks in {folder} are among the data's images. Move them out of its folder.")
    masks: dict[tuple[str, ...], str] = {}
    for file in images_in(folder):
        *around, name = _parts(PurePath(file).relative_to(folder))
        masks[*around, name] = file
        masks.setdefault((*around, MASK_ENDING.sub("", name)), file)

    image_of: dict[str, str] = {}
    for image in images:
        parts = _parts(PurePath(image))
        mask = next((masks[parts[start:]] for start in range(len(parts)) if parts[start:] in masks), None)
        if mask and image_of.setdefault(mask, image) != image:
            advice = "Put the masks in folders like those of the images"
            raise InputError(f"{mask} could be the mask of {image_of[mask]} or of {image}. {advice}.")
    if not image_of:
        raise InputError(f"No file in {folder} is named after an image, such as {images[0]}. Name each mask so.")
    if lacking := sorted(set(images) - set(image_of.values())):
        warnings.warn(f"{len(lacking):,} image(s) have no mask in {folder}: {listing(lacking, 3)}.", stacklevel=2)
    return {image: mask for mask, image in image_of.items()}


def _parts(path: PurePath) -> tuple[str, ...]:
    return *path.parent.parts, path.stem
