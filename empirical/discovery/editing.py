"""Filling a hole in a picture, and pasting one picture's object on another.

A picture is `height x width x channels`. A mask is a square of booleans that is stretched over it.
"""

import numpy as np
from PIL import Image
from scipy import fft, ndimage

MOST_COPIES = 12  # that one hole is filled with
PLAIN = 0.02  # of a picture's range of levels, within which a pixel has the colour of a plain backdrop
SEAM = 4.0  # how much a mismatch along the edge of the hole counts against a copy that covers it


def widened(mask: np.ndarray, cells: float) -> np.ndarray:
    return ndimage.distance_transform_edt(~mask) <= cells if mask.any() else mask


def filled(picture: np.ndarray, hole: np.ndarray, spared: np.ndarray | None = None) -> np.ndarray:
    """Cover the hole with mirrored or shifted copies of the rest of the picture. Nothing is copied from `spared`."""
    side, (height, width) = len(hole), picture.shape[:2]
    result = picture.astype(np.float32)
    inside = _stretched(hole, height, width, Image.Resampling.NEAREST) > 0
    if not inside.all():  # blanked first, so that no copy can carry a sliver of what was there
        result[inside] = np.median(result[~inside], axis=0)
    for _ in range(MOST_COPIES):
        if not hole.any():
            break
        usable = ~hole if spared is None else ~hole & ~spared
        mirror, down, right = _best_copy(_small(result, side), hole, usable)
        copied = _moved(usable, mirror, down, right, "constant")
        covered = hole & copied
        copy = _moved(result, mirror, round(down * height / side), round(right * width / side), "symmetric")
        result += _opacity(covered, widened(covered, 2) & copied, height, width) * (copy - result)
        hole = hole & ~covered
    return np.rint(result).astype(picture.dtype)


def pasted(picture: np.ndarray, mask: np.ndarray, background: np.ndarray) -> np.ndarray:
    """The masked part of a picture, at the same place on a background of the same size."""
    opacity = _stretched(ndimage.gaussian_filter(mask.astype(np.float32), 0.7), *picture.shape[:2])[..., None]
    opacity = opacity * ~_backdrop(picture, around=opacity[..., 0] < 0.5)
    return np.rint(opacity * picture + (1 - opacity) * background).astype(picture.dtype)


def beside(mask: np.ndarray) -> np.ndarray:
    """A hole of the mask's shape, moved to where most of it misses the mask, and without the part that does not."""
    free = ~widened(mask, 2)
    fixed, moving = _spectra([free, mask])
    down, right = _shift_of(fft.irfft2(fixed * moving.conj()).round().argmax(), len(mask))
    return _moved(mask, False, down, right, "constant") & free


def _backdrop(picture: np.ndarray, around: np.ndarray) -> np.ndarray:
    """If most of `around` has one colour, all pixels of that colour. A coarse mask takes them along as a halo."""
    alike = (np.abs(picture - np.median(picture[around], axis=0)) <= PLAIN * np.ptp(picture)).all(axis=2, keepdims=True)
    return alike & (alike[around].mean() > 0.5)


def _best_copy(small: np.ndarray, hole: np.ndarray, usable: np.ndarray) -> tuple[bool, int, int]:
    """The mirroring and shift that cover much of the hole, and continue the colours around it."""
    edge = widened(hole, 3) & usable
    small = small / (small[usable].std(axis=0).mean() + 1e-3 * small.max() + 1e-6)
    bands, squares = np.moveaxis(small, 2, 0), (small**2).mean(axis=2)
    fixed = _spectra([hole, edge, edge * squares, *(edge * bands)])
    merits = []
    for step in 1, -1:
        moving = _spectra([each[:, ::step] for each in (usable, usable * squares, *(usable * bands))]).conj()
        cover, compared = fft.irfft2(fixed[:2] * moving[0]).round()
        # The sum of (a - b)² along the edge is that of a² + b² - 2ab.
        mismatch = fft.irfft2(fixed[2] * moving[0] + fixed[1] * moving[1] - 2 * (fixed[3:] * moving[2:]).mean(axis=0))
        unknown = 0.1 * edge.sum() + 1  # so many cells of a typical mismatch, so that comparing few is no merit
        merits.append(cover / (1 + SEAM * (mismatch + unknown) / (compared + unknown)))
    mirror, place = divmod(int(np.round(merits, 2).argmax()), merits[0].size)
    return bool(mirror), *_shift_of(place, len(hole))


def _spectra(squares: list[np.ndarray]) -> np.ndarray:
    """One times another's conjugate, transformed back, is the sum of their product for every shift of the second."""
    return fft.rfft2(np.array(squares, np.float64), (2 * len(squares[0]),) * 2)


def _shift_of(place: int | np.integer, side: int) -> tuple[int, int]:
    down, right = ((index + side) % (2 * side) - side for index in divmod(int(place), 2 * side))
    return down, right


def _moved(values: np.ndarray, mirror: bool, down: int, right: int, beyond: str) -> np.ndarray:
    height, width = values.shape[:2]
    margins = [(max(down, 0), max(-down, 0)), (max(right, 0), max(-right, 0))] + [(0, 0)] * (values.ndim - 2)
    padded = np.pad(values[:, ::-1] if mirror else values, margins, beyond)  # type: ignore[call-overload]
    return padded[max(-down, 0) :, max(-right, 0) :][:height, :width]


def _opacity(covered: np.ndarray, fading: np.ndarray, height: int, width: int) -> np.ndarray:
    """One where covered, falling to zero across the rest of `fading`."""
    ramp = fading * np.clip(1 - ndimage.distance_transform_edt(~covered) / 3, 0, 1)
    whole, allowed = (_stretched(mask, height, width, Image.Resampling.NEAREST) for mask in (covered, fading))
    return np.maximum(whole, allowed * _stretched(ramp, height, width))[..., None]


def _small(picture: np.ndarray, side: int) -> np.ndarray:
    return np.dstack([_stretched(band, side, side) for band in np.moveaxis(picture, 2, 0)]).astype(np.float64)


def _stretched(
    values: np.ndarray, height: int, width: int, how: Image.Resampling = Image.Resampling.BILINEAR
) -> np.ndarray:
    return np.asarray(Image.fromarray(values.astype(np.float32)).resize((width, height), how))
