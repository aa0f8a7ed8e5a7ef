"""The folders that discovery is measured on: samples of four data sets, whose true environments are known."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont

from empirical.data.image_sets import Images, ImageSet
from empirical.data.originals import Originals, from_files
from empirical.data.preprocessing import Preprocessing, resizer
from empirical.data.reading import images_in
from empirical.data.sampling import generator
from empirical.fingerprint import fingerprint
from empirical.settings import Settings
from empirical.tasks import load_task
from empirical.tasks.task import TaskData

PARTS = ("train", "dev", "test")
STYLES, CLINICS = ("sketch", "cartoon", "art_painting", "photo"), ("vidir_modern", "rosendahl", "vidir_molemax")


@dataclass(frozen=True)
class Pool:
    """Images in a random order. Environment `e` is tied to class `e % classes`."""

    originals: Originals
    table: pd.DataFrame  # y, env, source and part; the index is the row of `originals`
    classes: tuple[str, ...]
    envs: tuple[str, ...]

    def take(self, part: str, counts: np.ndarray) -> pd.DataFrame:
        """The first images of each group, so that different counts share most images. `counts` is classes x envs."""
        table = self.table[self.table.part == part]
        return table[table.groupby(["y", "env"]).cumcount() < counts[table.y, table.env]]

    def counts(self, total: int, r: float | None) -> np.ndarray:
        """A share r of each class lies in its own environments. With None, all groups are of one size."""
        own = np.arange(len(self.envs)) % len(self.classes) == np.arange(len(self.classes))[:, None]
        shares = 1 / len(self.envs) if r is None else np.where(own, r / own[0].sum(), (1 - r) / (~own[0]).sum())
        return np.rint(np.broadcast_to(shares, own.shape) * total / len(self.classes)).astype(int)


def _pool(originals: Originals, y: pd.Series, env: pd.Series, source: pd.Series, classes: tuple, envs: tuple) -> Pool:
    """Half of the sources are for training, and a quarter each for `dev` and `test`."""
    table = pd.DataFrame({"y": y.map(classes.index), "env": env.map(envs.index), "source": source.factorize()[0]})
    table = table.reset_index(drop=True)
    part = generator("parts").choice(PARTS, len(table), p=[0.5, 0.25, 0.25])[table.source]
    return Pool(originals, table.assign(part=part).iloc[generator("order").permutation(len(table))], classes, envs)


def waterbirds(data: Path) -> Pool:
    """Trains on the official training and validation splits, and halves the official test split."""
    folder = data / "waterbirds/waterbird_complete95_forest2water2"
    rows = pd.read_csv(folder / "metadata.csv")
    originals = from_files([str(folder / name) for name in rows.img_filename])
    pool = _pool(originals, rows.y, rows.place, rows.img_id, (0, 1), (0, 1))
    part = np.where(rows.split < 2, "train", generator("half").choice(PARTS[1:], len(rows)))
    table = pool.table.assign(part=part[pool.table.index])
    return Pool(originals, table, ("landbird", "waterbird"), ("land", "water"))


def pacs(data: Path, classes: tuple = ("dog", "elephant", "giraffe", "person"), envs: tuple = STYLES) -> Pool:
    found = [(path, y, env) for y in classes for env in envs for path in images_in(data / "pacs" / env / y)]
    rows = pd.DataFrame(found, columns=["path", "y", "env"])
    return _pool(from_files(list(rows.path)), rows.y, rows.env, rows.path, classes, envs)


def ham10000(data: Path, classes: tuple = ("mel", "nv"), envs: tuple = CLINICS) -> Pool:
    """By default the three large clinics. The last has almost no melanoma."""
    rows = pd.read_csv(data / "ham10000/HAM10000_metadata.csv")
    rows = rows[rows.dx.isin(classes) & rows.dataset.isin(envs)]
    originals = from_files([str(data / f"ham10000/images/{name}.jpg") for name in rows.image_id])
    return _pool(originals, rows.dx, rows.dataset, rows.lesion_id, classes, envs)


def two_clinics(pool: Pool) -> Pool:
    """Those that have enough of both classes for any r."""
    return replace(pool, table=pool.table[pool.table.env < 2], envs=pool.envs[:2])


def colormnist(digits: tuple[int, int] = (0, 1)) -> Pool:
    """Each digit in one colour."""
    task = load_task(Settings(r=0.25, id_digits=digits))
    assert task.train
    y, env, source = (pd.Series(labels) for labels in (task.train.y, task.train.env, task.train.source))
    pool = _pool(task.train.images.originals, y, env, source, (0, 1), (0, 1, 2, 3))
    table = pool.table.drop_duplicates("source")
    return Pool(pool.originals, table.set_index(task.train.images.rows[table.index]), task.classes, task.envs)


def planted(pool: Pool, change: Callable[[Image.Image], Image.Image]) -> Pool:
    """The images of a balanced sample, with `change` made to some. That is now the environment."""
    table = pd.concat(pool.take(part, pool.counts(600 if part == "train" else 320, None)) for part in PARTS)
    return changed_at_random(pool, table, change, np.where(table.part == "train", 0.1 + 0.8 * table.y, 0.5))


def changed_at_random(pool: Pool, table: pd.DataFrame, change: Callable, chance: np.ndarray) -> Pool:
    table = table.assign(env=(generator("planted").rand(len(table)) < chance).astype(int))
    changed, old = np.isin(np.arange(len(pool.originals)), table.index[table.env == 1]), pool.originals
    originals = replace(
        old,
        kind=fingerprint(old.kind, change.__name__, changed),
        thumbnails=None,
        read=lambda row: change(old.open(row)) if changed[row] else old.open(row),
    )
    return Pool(originals, table, pool.classes, ("plain", change.__name__))


def watermark(image: Image.Image) -> Image.Image:
    """Half-transparent white letters in the bottom right corner, a tenth of the image high."""
    mask = Image.new("L", image.size)
    font = ImageFont.load_default(image.height // 10)
    ImageDraw.Draw(mask).text((image.width - 4, image.height - 4), "(c) photo", 160, font, anchor="rd")
    return Image.composite(Image.new("RGB", image.size, "white"), image, mask)


def colour_cast(image: Image.Image) -> Image.Image:
    """A tenth more red and blue, and a tenth less green."""
    return Image.fromarray((np.asarray(image) * [1.1, 0.9, 1.1]).clip(0, 255).astype(np.uint8))


def image_set(pool: Pool, table: pd.DataFrame, preprocessing: Preprocessing) -> ImageSet:
    images = Images(pool.originals, table.index.to_numpy(), resizer(preprocessing))
    y, env, source = (table[column].to_numpy(np.int64) for column in ("y", "env", "source"))
    return ImageSet(images=images, y=y, env=env, weight=np.ones(len(y)), source=source)


def as_task(pool: Pool, train: pd.DataFrame, test: pd.DataFrame, preprocessing: Preprocessing) -> TaskData:
    return TaskData(
        name="sample",
        variant="sample",
        dataset="sample",
        origin=pool.originals.fingerprint,
        classes=pool.classes,
        envs=pool.envs,
        favours=tuple(env % len(pool.classes) for env in range(len(pool.envs))),
        r=None,
        realised_r=None,
        preprocessing=preprocessing,
        pretrained=True,
        train=image_set(pool, train, preprocessing),
        val=None,
        test=image_set(pool, test, preprocessing),
        ood={},
    )
