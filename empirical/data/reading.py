"""Finding image files by their content, and reading each as a person sees it."""

import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageSequence, PngImagePlugin

from empirical.data.depth import FULL, SHALLOW, DeepImage, Depth
from theory.support.errors import InputError, listing

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
UNKNOWN_FORMAT = "not a JPEG, PNG, BMP, GIF, TIFF, WebP or PPM image"
IRREGULAR = "not a regular file"
BACKGROUND = "white"  # behind transparent pixels
THUMBNAIL_SIDE, REDUCED_SIDE = 16, 64  # the latter is the least at which a JPEG is decoded for a thumbnail
LARGEST_METADATA = 2**26  # bytes of a PNG's colour profile or text; a slide scanner's exceeds Pillow's own limit

Tag, Turn = ExifTags.Base, Image.Transpose
TURNS = {  # by EXIF orientation
    2: Turn.FLIP_LEFT_RIGHT,
    3: Turn.ROTATE_180,
    4: Turn.FLIP_TOP_BOTTOM,
    5: Turn.TRANSPOSE,
    6: Turn.ROTATE_270,
    7: Turn.TRANSVERSE,
    8: Turn.ROTATE_90,
}

File = str | Path | IO[bytes]


class BrokenImage(InputError):
    """A file whose content cannot be decoded as one picture."""


def list_files(paths: Iterable[str | Path]) -> list[Path]:
    """The files named, and those in or below the folders named."""
    found = []
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"{path} does not exist. Give an image file or a folder of images.")
        if not (files := list(map(Path, walk(path))) if path.is_dir() else [path]):
            raise _no_images(path)
        found += files
    return found


def images_in(folder: Path) -> list[str]:
    """A set's files, in a fixed order."""
    return images_among(walk(folder), folder)


def images_among(files: Iterable[str], folder: Path) -> list[str]:
    """A file with an image's ending belongs to the set even if it is broken, and so is refused."""
    reasons = {file: None if file.lower().endswith(SUFFIXES) else _why_unreadable(file) for file in files}
    if left_out := [f"{printable(file)} ({reason})" for file, reason in reasons.items() if reason]:
        warnings.warn(f"Left out {len(left_out)} of {len(reasons)} files: {listing(left_out)}.", stacklevel=2)
    if images := [file for file, reason in reasons.items() if not reason]:
        return images
    raise _no_images(folder)


def _no_images(folder: Path) -> InputError:
    return InputError(f"{folder} holds no images. Give single pictures in one of the formats {', '.join(FORMATS)}.")


def walk(folder: Path, seen: set[Path] | None = None) -> Iterator[str]:
    """The files in or below a folder, in a fixed order and apart from hidden ones."""
    seen = set() if seen is None else seen
    if (real := folder.resolve()) in seen:  # links may lead to one folder twice, or in a circle
        return
    seen.add(real)
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if not entry.name.startswith("."):
            yield from walk(Path(entry.path), seen) if entry.is_dir() else [entry.path]


def _why_unreadable(file: str) -> str | None:
    if not Path(file).is_file():
        return IRREGULAR
    try:
        with _opened(file):
            return None
    except (BrokenImage, OSError) as error:
        return str(error)


def printable(name: str | Path) -> str:
    """A file name with any bytes that are not UTF-8 spelt out, so that it can be stored, drawn and printed."""
    return os.fsencode(name).decode(errors="backslashreplace")


def read_image(file: File) -> Image.Image:
    """One file in 8-bit RGB, with 65,535 as the white of a deep file that declares none."""
    image = Depth().render(read_stored(file))
    assert isinstance(image, Image.Image)
    return image


def read_stored(file: File, upright: bool = True) -> Image.Image | DeepImage:
    """8-bit RGB, or a deep file's levels."""
    with _opened(file) as image:
        if _is_deep(image):
            return _read_deep(file, image, upright)
        return _as_rgb(image, upright)


def as_stored(image: Image.Image) -> Image.Image | DeepImage:
    """The same for a PIL image. Pillow loads only 8 bits of a deep file's colours, so an unloaded file is read anew."""
    opened: Any = image
    if getattr(image, "tile", None) and image.format in FORMATS and _is_deep(image) and opened.fp:
        return read_stored(opened.fp)
    try:
        return _read_deep("", image, upright=True) if image.mode[0] in "IF" else _as_rgb(image, upright=True)
    except ValueError as error:
        raise BrokenImage(str(error)) from error


def _as_rgb(image: Image.Image, upright: bool) -> Image.Image:
    image = _opaque(_loaded(image, upright))
    return image if image.mode == "RGB" else image.convert("RGB")


def read_header(file: IO[bytes], with_thumbnail: bool = False) -> tuple[tuple[int, int, int, int], bytes]:
    """Upright height and width, `storage` and `peak`, or zeros if they cannot be read; and perhaps a thumbnail.

    Without one, only a deep file is decoded. For one, a JPEG is decoded in grey and reduced, which is quicker.
    """
    header = 0, 0, SHALLOW, 0
    with suppress(BrokenImage), _opened(file) as image:
        if _is_deep(image):
            image = _read_deep(file, image, upright=True)
            header = image.levels.shape[0], image.levels.shape[1], image.storage, image.peak
        else:
            # The base method, as PNG's own decodes the pixels. Pillow turns a TIFF's size itself.
            sideways = image.format != "TIFF" and Image.Image.getexif(image).get(Tag.Orientation) in (5, 6, 7, 8)
            height, width = image.size if sideways else image.size[::-1]
            header = height, width, SHALLOW, 0
            if with_thumbnail:
                image.draft("L", (REDUCED_SIDE, REDUCED_SIDE))
                image = _opaque(_loaded(image, upright=True))
        if with_thumbnail:
            return header, thumbnail(image)
    return header, b""


def thumbnail(image: Image.Image | DeepImage) -> bytes:
    """A square of grey levels."""
    if isinstance(image, DeepImage):
        grey = image.levels.mean(axis=2)
        image = Image.fromarray(np.rint(grey * 255 / max(grey.max(), 1)).astype(np.uint8))
    return image.convert("L").resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BOX).tobytes()


def _opaque(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND), image.convert("RGBA"))
    return image


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    """A file that holds one picture. Whatever is wrong with its content, also in the block, raises `BrokenImage`."""
    PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, LARGEST_METADATA)
    try:
        with Image.open(file, formats=FORMATS) as image:
            _check_single(image)
            yield image
    except Exception as error:  # Pillow's decoders raise many kinds
        if isinstance(error, MemoryError) or getattr(error, "filename", None):  # the machine's fault, not the content's
            raise
        if "MAX_TEXT" in str(error):
            raise BrokenImage(f"it has over {LARGEST_METADATA >> 20} MB of metadata; save it without") from error
        raise BrokenImage(UNKNOWN_FORMAT if isinstance(error, Image.UnidentifiedImageError) else str(error)) from error


def _check_single(image: Any) -> None:
    """Previews do not count, and they are all that a phone's JPEG adds to its picture."""

    def is_preview(page: Any) -> bool:
        return page.format == "TIFF" and bool(page.tag_v2.get(Tag.NewSubfileType, 0) & 1)

    if is_preview(image) or (image.format == "TIFF" and Tag.DNGVersion in image.tag_v2):
        raise ValueError("it is a camera's raw file, or begins with a preview; export it as PNG or JPEG")
    if image.format != "MPO" and getattr(image, "is_animated", False):
        if (pages := sum(not is_preview(page) for page in ImageSequence.Iterator(image))) > 1:
            raise ValueError(f"it has {pages} pages or frames; save each as a file of its own")
        image.seek(0)


def _loaded(image: Any, upright: bool) -> Image.Image:
    image.load()  # which turns a TIFF upright, and drops its tag
    turn = TURNS.get(image.getexif().get(Tag.Orientation)) if upright else None
    return image if turn is None else image.transpose(turn)


def _is_deep(image: Any) -> bool:
    if image.format == "TIFF":
        return bool(np.max(image.tag_v2.get(Tag.BitsPerSample, 1)) > 8)
    if image.format == "PPM":
        return image.mode in ("I", "F") or image.tile[0][3] == ("RGB", FULL)
    return image.format == "PNG" and ";16" in image.tile[0][3]


def _read_deep(file: File, image: Any, upright: bool) -> DeepImage:
    tags = dict(getattr(image, "tag_v2", {}))
    if len(image.getbands()) > 1:
        if image.mode == "CMYK" or tags.get(Tag.PlanarConfiguration) == 2 or tags.get(Tag.ExtraSamples) == (1,):
            raise ValueError("its 16-bit colours are CMYK, in planes or premultiplied; save it as a 16-bit PNG")
        return _read_deep_bands(file, image, upright)
    levels = np.asarray(_loaded(image, upright))[..., None]
    if image.mode == "F" or levels.min() < 0 or levels.max() > FULL:
        raise ValueError("its pixels have no fixed range; save it with 8 or 16 unsigned bits")
    return DeepImage(
        levels.astype(np.uint16),
        white=2**12 - 1 if tags.get(Tag.BitsPerSample) == (12,) else None,
        inverted=tags.get(Tag.PhotometricInterpretation) == 0,
        opacity=levels != image.info["transparency"] if "transparency" in image.info else None,
    )


def _read_deep_bands(file: File, image: Any, upright: bool) -> DeepImage:
    """Pillow keeps only the high byte of each 16-bit colour. Told the opposite byte order, it keeps the low one."""
    codec, _, _, arguments = image.tile[0]
    if codec == "ppm_plain":
        raise ValueError("its 16-bit colours are written as text; save it as a 16-bit PNG")
    layout = "RGB;16B" if codec == "ppm" else arguments if isinstance(arguments, str) else arguments[0]

    def bytes_as(layout: str) -> np.ndarray:
        with Image.open(file, formats=FORMATS) as again:
            opened: Any = again
            opened.tile = [_with_layout(tile, layout) for tile in opened.tile]
            return np.asarray(_loaded(opened, upright), np.uint16)

    if layout == "LA;16B":  # its four bytes fit the four bands of RGBA
        both = bytes_as("RGBA")
        high, low = both[..., ::2], both[..., 1::2]
    else:
        is_big_endian = layout.endswith("B") or (layout.endswith("N") and sys.byteorder == "big")
        high, low = bytes_as(layout), bytes_as(layout[:-1] + ("L" if is_big_endian else "B"))
    levels = 256 * high + low
    return DeepImage(levels[..., :-1], opacity=levels[..., -1:] / FULL) if image.mode == "RGBA" else DeepImage(levels)


def _with_layout(tile: Any, layout: str) -> Any:
    codec, _, _, arguments = tile
    if codec == "ppm":
        return tile._replace(codec_name="raw", args=layout)
    return tile._replace(args=layout if isinstance(arguments, str) else (layout, *arguments[1:]))
