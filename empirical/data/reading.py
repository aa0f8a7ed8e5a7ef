"""Finding image files, and reading each as a person sees it: upright, in 8-bit RGB."""

import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageOps

from theory.support.errors import InputError, listing

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
UNSUPPORTED = {".heic", ".heif", ".avif", ".jxl", ".jp2", ".dcm", ".svg"}
BACKGROUND = "white"  # behind transparent pixels


class BrokenImage(InputError):
    """A file whose content cannot be decoded."""


def list_images(paths: Iterable[str | Path]) -> list[Path]:
    """The files named, and the images in or below the folders named, in a fixed order. Hidden entries are ignored."""
    found = []
    for path in map(Path, paths):
        if path.is_file():
            found.append(path)
        elif path.is_dir():
            found += map(Path, images_in(path))
        else:
            raise InputError(f"{path} does not exist. Give an image file or a folder of images.")
    return found


def images_in(folder: Path) -> list[str]:
    files = list(_walk(str(folder), set()))
    if unread := [entry.path for entry, suffix in files if suffix in UNSUPPORTED]:
        warnings.warn(f"Left out {listing(unread)}: convert such files to PNG or JPEG.", stacklevel=2)
    if images := [entry.path for entry, suffix in files if suffix in SUFFIXES]:
        return images
    raise InputError(f"{folder} holds no images. These endings count: {' '.join(sorted(SUFFIXES))}.")


def _walk(folder: str, seen: set[Path]) -> Iterator[tuple[os.DirEntry[str], str]]:
    if (real := Path(folder).resolve()) in seen:  # links may lead to one folder twice, or in a circle
        return
    seen.add(real)
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from _walk(entry.path, seen)
        else:
            yield entry, entry.name[entry.name.rfind(".") :].lower()


def read_image(file: str | Path | IO[bytes], upright: bool = True) -> Image.Image:
    try:
        with Image.open(file, formats=FORMATS) as image:
            image.load()
            if upright:
                ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)
    except Exception as error:  # Pillow's decoders raise many kinds
        if isinstance(error, MemoryError) or getattr(error, "filename", None):  # the machine's fault, not the content's
            raise
        reason = "not an image in a known format" if isinstance(error, Image.UnidentifiedImageError) else str(error)
        raise BrokenImage(reason) from error


def read_size(file: IO[bytes]) -> tuple[int, int]:
    """Upright height and width from the header alone; zeros if it is broken."""
    try:
        with Image.open(file, formats=FORMATS) as image:
            # The base method, as PNG's own decodes the pixels. Pillow turns a TIFF's size itself.
            sideways = image.format != "TIFF" and Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1) > 4
            return image.size if sideways else (image.height, image.width)
    except Exception:
        return 0, 0


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        levels = np.asarray(image)
        if image.mode == "F" or levels.min() < 0 or levels.max() > 65535:
            raise ValueError("its pixels have no fixed range; save it with 8 or 16 bits")
        image = Image.fromarray(np.rint(levels / 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
