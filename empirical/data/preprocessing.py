"""A task's preprocessing as the user's settings change it, and its first step: from a picture to an array."""

import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from PIL import Image

from empirical.code_files import code_digest
from empirical.data.depth import FULL, Depth, Picture
from empirical.data.resizing import resize_to_array
from empirical.data.sampling import generator
from empirical.fingerprint import fingerprint
from empirical.importing import load
from empirical.settings import Settings
from theory.support.errors import InputError

LARGEST_SIDE = 4096
ROUNDINGS: dict[str, Callable[[float], int]] = {"torchvision": round, "transformers": math.floor}  # of half a margin
GIVEN = {
    None: "a PIL image",
    1: "a PIL image of mode I;16",
    3: "a uint16 array of height x width x 3",
}  # to a transform


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """A random resized crop, and perhaps a horizontal flip."""

    area: tuple[float, float] = (0.7, 1.0)
    aspect: tuple[float, float] = (3 / 4, 4 / 3)  # width over height, in the original image's pixels
    flip: bool = True


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """From an image file to a network's input. Resizing happens once, on decoding; the rest on the device."""

    resize: tuple[int, int] | int  # (height, width), or the shorter side, after which the centre square is kept
    crop: int | None = None  # side of the centre crop that the network sees
    cropping: str | None = None  # the library whose crop is cut on decoding; without one, it may lie a pixel off
    interpolation: str = "bilinear"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    augmentation: Augmentation | None = None  # replaces the centre crop in training
    transform: str | None = None  # `module:function` from a PIL image to a tensor; replaces all of the above
    transform_digest: str | None = None  # of what the transform makes of some of the task's own images
    depth: Depth = field(default_factory=Depth)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """What `asdict` gave, after it has been through JSON."""

        def with_tuples(values: dict[str, Any]) -> dict[str, Any]:
            return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}

        augmentation = stored["augmentation"] and Augmentation(**with_tuples(stored["augmentation"]))
        depth = Depth(**stored.get("depth", {"white": FULL}))  # format 1 gave every deep file the full range
        return cls(**with_tuples(stored | {"augmentation": augmentation, "depth": depth}))

    def key(self) -> dict[str, Any]:
        """Its part of a run folder's key. What format 1 lacked joins only where it changes the pixels."""
        values = asdict(self)
        del values["transform_digest"]
        if self.cropping is None:
            del values["cropping"]
        if self.interpolation == Preprocessing.interpolation:
            del values["interpolation"]
        if self.depth in (Depth(), Depth(white=FULL)):
            del values["depth"]
        if self.augmentation and self.augmentation.flip:
            del values["augmentation"]["flip"]
        return values


def check_told(settings: Settings) -> None:
    """Refuse an audit that leaves anything about the network's input or output to a guess."""
    needed = {"classes": "--classes (in the order of the logits)"}
    if settings.transform is None:
        needed |= {"input_size": "--input-size", "mean": "--mean", "std": "--std"}
    if untold := [option for name, option in needed.items() if getattr(settings, name) is None]:
        instead = "" if untold == [needed["classes"]] else " --transform can replace --input-size, --mean and --std."
        raise InputError(f"An audit guesses nothing about the network. Give {', '.join(untold)}.{instead}")


def override(own: Preprocessing, settings: Settings, depth: Depth) -> Preprocessing:
    size, resize = settings.input_size, settings.resize
    if settings.cropping and resize is None:
        raise InputError("--cropping says how to crop after --resize. Give that too.")
    if settings.transform is not None:
        if any(value is not None for value in (size, resize, settings.interpolation, settings.mean, settings.std)):
            replaced = "--input-size, --resize, --interpolation, --mean and --std"
            raise InputError(f"--transform replaces {replaced}. Give it or them.")
        std = _measured_std(settings.transform, depth)
        return Preprocessing(resize=own.resize, std=std, transform=settings.transform, depth=depth)
    if max(size or 0, resize or 0) > LARGEST_SIDE:
        raise InputError(f"--input-size and --resize can be at most {LARGEST_SIDE}, not {max(size or 0, resize or 0)}.")
    if resize is not None:
        size = size or input_side(own)
        if resize < size:
            raise InputError(f"--resize must be at least the input size, {size}, not {resize}.")
        if settings.cropping == "stretched":
            own = replace(own, resize=(resize, resize), crop=size)
        else:
            own = replace(own, resize=resize, crop=size, cropping=settings.cropping)
    elif size is not None:
        own = replace(own, resize=(size, size), crop=None)
    mean, std = _channels("mean", settings.mean or own.mean), _channels("std", settings.std or own.std)
    if not all(0 <= value <= 1 for value in mean) or not all(0 < value < math.inf for value in std):
        raise InputError(f"Pixels run from 0 to 1, so mean must too and std must be positive; got {mean} and {std}.")
    return replace(own, interpolation=settings.interpolation or own.interpolation, mean=mean, std=std, depth=depth)


def as_asked(own: Preprocessing, settings: Settings, by_default: bool) -> Preprocessing:
    """With the augmentation that was asked for. Unless `by_default` there is none, since it can change a label."""
    if not (settings.flip or settings.random_crop or (by_default and own.augmentation)):
        return replace(own, augmentation=None)
    if own.transform:
        raise InputError("--flip and --random-crop cannot follow --transform. Give --input-size, --mean and --std.")
    augmentation = own.augmentation or Augmentation()
    usual = by_default and own.augmentation is not None and augmentation.flip
    return replace(own, augmentation=replace(augmentation, flip=usual if settings.flip is None else settings.flip))


def _measured_std(transform: str, depth: Depth) -> tuple[float, float, float]:
    """What a transform divides each channel by, from what it makes of black and white. ODIN's step needs it."""
    apply = _from_transform(transform, depth, 0, 0).apply
    plain = (depth.render(Image.new("RGB", (512, 512), shade)) for shade in ("black", "white"))
    black, white = (np.median(apply(picture), axis=(0, 1)) for picture in plain)
    red, green, blue = (round(1 / span, 5) if span > 0 else 1.0 for span in np.resize(abs(white - black), 3).tolist())
    return red, green, blue


def input_side(preprocessing: Preprocessing) -> int:
    return preprocessing.crop or _shape(preprocessing.resize)[0]


def _channels(name: str, values: tuple[float, ...]) -> tuple[float, float, float]:
    if len(values) not in (1, 3):
        raise InputError(f"--{name} takes one number, or one each for red, green and blue, not {len(values)}.")
    red, green, blue = map(float, values * (3 // len(values)))
    return red, green, blue


@dataclass(frozen=True)
class Resizer:
    """Turns a picture of any size into an array of one shape, channels last."""

    key: str
    shape: tuple[int, ...]
    dtype: np.dtype
    stretches: bool  # to its shape, whatever the picture's aspect
    apply: Callable[[Any], np.ndarray]

    @property
    def is_transform(self) -> bool:
        return self.dtype != np.uint8


def resizer(preprocessing: Preprocessing, size: Iterable[int] = (512, 512)) -> Resizer:
    """`size` is the height and width of one of the pictures, for a transform that does not resize."""
    if preprocessing.transform is not None:
        return _from_transform(preprocessing.transform, preprocessing.depth, *size)
    shape, stretches = _shape(preprocessing.resize), not isinstance(preprocessing.resize, int)
    method = Image.Resampling[preprocessing.interpolation.upper()]
    apply = partial(_stretch, shape, method) if stretches else partial(_centre_square, shape[0], method)
    key = [preprocessing.resize] if method == Image.Resampling.BILINEAR else [preprocessing.resize, method.name]
    if preprocessing.cropping and preprocessing.crop and not stretches:
        crop, rounding = preprocessing.crop, ROUNDINGS[preprocessing.cropping]
        apply = partial(_centre_square, shape[0], method, crop=crop, rounding=rounding)
        shape, key = (crop, crop), [*key, f"{crop} as {preprocessing.cropping}"]
    return Resizer(fingerprint(*key), (*shape, 3), np.dtype(np.uint8), stretches, apply)


def _shape(resize: tuple[int, int] | int) -> tuple[int, int]:
    return (resize, resize) if isinstance(resize, int) else (resize[0], resize[1])


def _stretch(shape: tuple[int, int], method: Image.Resampling, image: Image.Image) -> np.ndarray:
    return resize_to_array(image, shape[::-1], method)


def _centre_square(
    side: int, method: Image.Resampling, image: Image.Image, crop: int = 0, rounding: Callable[[float], int] = round
) -> np.ndarray:
    """torchvision's `Resize(side)` and `CenterCrop(crop or side)`, without computing the part that is cut off."""
    crop = crop or side

    def span(length: int) -> tuple[float, float]:
        resized = side * length // min(image.size)
        start = rounding((resized - crop) / 2)
        return start * length / resized, (start + crop) * length / resized

    (left, right), (top, bottom) = map(span, image.size)
    return resize_to_array(image, (crop, crop), method, (left, top, right, bottom))


def _from_transform(entry: str, depth: Depth, height: int, width: int) -> Resizer:
    transform = load(entry)

    def run(image: Picture) -> np.ndarray:
        try:
            result = np.asarray(transform(image), np.float32)
        except Exception as error:
            raise InputError(f"{entry} must turn {GIVEN[depth.deep_channels]} into a tensor, but: {error!r}") from error
        if result.ndim != 3 or result.shape[0] > 4:
            raise InputError(f"{entry} must give channels x height x width, not the shape {result.shape}.")
        return result.transpose(1, 2, 0)

    probe = depth.render(Image.fromarray(generator("probe").randint(256, size=(512, 512, 3), dtype=np.uint8)))
    result = run(probe.copy())
    if not all(np.array_equal(result, run(probe.copy())) for _ in range(12)):
        raise InputError(f"{entry} gives different results for one image. Give the transform used for evaluation.")
    shape = run(depth.render(Image.new("RGB", (int(width), int(height))))).shape if height and width else result.shape
    return Resizer(fingerprint(code_digest(entry), result, shape), shape, result.dtype, False, run)
