"""From stored pixels to a network's input, a batch at a time on the device."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from empirical.data.image_sets import ImageSet
from empirical.data.preprocessing import Augmentation, Preprocessing
from empirical.objectives.base import Batch

RESIDENT_SHARE = 0.25  # of a GPU's free memory that one image set may take
PIXELS_PER_BATCH = {"cpu": 2**18, "cuda": 2**23}  # for inference


class Prepare:
    """Crop and normalise a batch of stored images."""

    def __init__(self, preprocessing: Preprocessing, device: torch.device) -> None:
        self.crop, self.transformed = preprocessing.crop, preprocessing.transform is not None
        mean, std = torch.tensor([preprocessing.mean, preprocessing.std], device=device).view(2, 3, 1, 1)
        self.scale, self.shift = 1 / (255 * std), -mean / std

    def __call__(self, pixels: Tensor, boxes: Tensor | None = None) -> Tensor:
        """`boxes`, from `draw_boxes`, replace the centre crop."""
        x = pixels.permute(0, 3, 1, 2)
        if self.transformed:
            return x
        height, width = (self.crop, self.crop) if self.crop else x.shape[2:]
        if boxes is None:
            top, left = round((x.shape[2] - height) / 2), round((x.shape[3] - width) / 2)
            x = x[..., top : top + height, left : left + width]
        else:
            x = _resample(x.float(), boxes, height, width)
        return torch.addcmul(self.shift, x, self.scale).contiguous(memory_format=torch.channels_last)


def draw_boxes(augmentation: Augmentation, aspects: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random resized crop and flip for images of the given widths over heights.

    Each row is (width, height, centre x, centre y) in coordinates that span the image from -1 to 1, with sides
    as shares of the image's; a negative width flips. As in torchvision, the first of ten draws that fits is taken,
    and failing that the largest central box of an allowed shape.
    """
    shape = (10, *aspects.shape)
    area = rng.uniform(*augmentation.area, shape)
    narrowest, widest = np.log(augmentation.aspect)
    stretch = np.exp(rng.uniform(narrowest, widest, shape)) / aspects
    sides = np.sqrt(np.stack([area * stretch, area / stretch], axis=-1))
    fits = (sides <= 1).all(axis=-1, keepdims=True)
    nearest = np.clip(aspects, *augmentation.aspect) / aspects
    largest = np.minimum(np.stack([nearest, 1 / nearest], axis=-1), 1)
    found = fits.any(axis=0)
    size = np.where(found, np.take_along_axis(sides, fits.argmax(axis=0)[None], axis=0)[0], largest)
    centre = found * rng.uniform(size - 1, 1 - size)
    if augmentation.flip:
        size[..., 0] *= rng.choice([-1, 1], aspects.shape)
    return np.concatenate([size, centre], axis=-1).astype(np.float32)


def _resample(x: Tensor, boxes: Tensor, height: int, width: int) -> Tensor:
    across, down = (torch.linspace(1 / n - 1, 1 - 1 / n, n, device=x.device) for n in (width, height))
    unit = torch.stack(torch.meshgrid(across, down, indexing="xy"), dim=-1)
    grid = torch.addcmul(boxes[:, None, None, 2:], boxes[:, None, None, :2], unit)
    return F.grid_sample(x, grid, padding_mode="border", align_corners=False)


class Feed:
    """An image set that lives on the GPU if it fits, and is otherwise read from its cache batch by batch."""

    def __init__(self, images: ImageSet, device: torch.device, resident: bool = True) -> None:
        self.stored, self.device = images.images.pixels(), device
        self.resident: Tensor | None = None
        if resident and device.type == "cuda" and self.stored.nbytes < RESIDENT_SHARE * torch.cuda.mem_get_info()[0]:
            rows = max(1, 2**27 * len(images) // self.stored.nbytes)
            self.resident = torch.cat([self._read(slice(i, i + rows)) for i in range(0, len(images), rows)])

    def order(self, rows: np.ndarray) -> Tensor:
        """Row numbers, placed where `__getitem__` needs them."""
        return torch.as_tensor(rows, device="cpu" if self.resident is None else self.device)

    def __getitem__(self, rows: Tensor | slice) -> Tensor:
        if self.resident is not None:
            return self.resident[rows]
        return self._read(rows if isinstance(rows, slice) else rows.numpy())

    def _read(self, rows: np.ndarray | slice) -> Tensor:
        return torch.from_numpy(np.require(self.stored[rows], requirements=["C", "W"])).to(self.device)


class Batches:
    """An image set in order and without augmentation, as often as it is iterated."""

    def __init__(self, images: ImageSet, preprocessing: Preprocessing, device: torch.device) -> None:
        self.feed, self.prepare = Feed(images, device, resident=False), Prepare(preprocessing, device)
        self.y, self.env = (torch.tensor(labels, device=device) for labels in (images.y, images.env))
        _, height, width, _ = self.feed.stored.shape
        self.size = min(max(PIXELS_PER_BATCH[device.type] // (height * width), 8), 4096)

    def __len__(self) -> int:
        return -(-len(self.y) // self.size)

    def __iter__(self) -> Iterator[Batch]:
        for start in range(0, len(self.y), self.size):
            rows = slice(start, start + self.size)
            yield Batch(self.prepare(self.feed[rows]), self.y[rows], self.env[rows])


def batch_of(images: ImageSet, rows: np.ndarray, preprocessing: Preprocessing, device: torch.device) -> Batch:
    """These rows of a set, without augmentation."""
    pixels = Feed(images, device, resident=False)[torch.as_tensor(rows)]
    y, env = (torch.tensor(labels[rows], device=device) for labels in (images.y, images.env))
    return Batch(Prepare(preprocessing, device)(pixels), y, env)
