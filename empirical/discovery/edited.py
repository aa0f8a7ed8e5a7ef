"""Image sets made by editing test images. Like any other, each is fingerprinted at once and drawn on demand."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache

import numpy as np
from PIL import Image

from empirical.data.depth import Picture, as_picture, resized
from empirical.data.groups import group_numbers
from empirical.data.image_sets import UNKNOWN, Images, ImageSet
from empirical.data.originals import Originals
from empirical.data.preprocessing import Preprocessing
from empirical.data.sampling import generator, sample
from empirical.discovery import editing, objects
from empirical.discovery.survey import REVISION, evenly
from empirical.fingerprint import fingerprint

MOST_EMPTIED, MOST_BACKGROUNDS = 1000, 240
OBJECTS_PER_BACKGROUND, PANELS = 2, 6
SMALL_HOLE = 0.5  # share of an image


@dataclass(frozen=True, eq=False)
class Editor:
    test: ImageSet
    scores: np.ndarray  # where the object is in each test image
    preprocessing: Preprocessing

    @cached_property
    def rows(self) -> np.ndarray:
        """The test images whose object can be removed; a sample of them, if there are many."""
        return self._removable(sample(len(self.test), MOST_EMPTIED, "emptied"))

    @cached_property
    def _least_edited(self) -> np.ndarray:
        """Detectors notice a large fill. Each environment still keeps at least half of its images."""
        holes, env = np.array([objects.hole(self.scores[row]).mean() for row in self.rows]), self.test.env[self.rows]
        usual = {each: np.median(holes[env == each]) for each in np.unique(env)}
        return self.rows[holes <= np.maximum(SMALL_HOLE, [usual[each] for each in env])]

    def emptied(self) -> ImageSet:
        """Test images without their object. The attribute `removed` is the class that it had."""
        rows = self._least_edited
        emptied = self._set("emptied", rows[:, None], self._emptied)
        return replace(emptied, y=np.full(len(rows), UNKNOWN), attributes={"removed": self.test.y[rows]})

    def patched(self) -> ImageSet:
        """The same images with their object, and a hole beside it filled: the traces of removal alone."""

        def patch(row: int) -> np.ndarray:
            hole = objects.hole(self.scores[row])
            return editing.filled(_levels(self._picture(row)), editing.beside(hole), spared=hole)

        rows = self._least_edited
        return replace(self._set("patched", rows[:, None], patch), weight=self.test.weight[rows])

    def pasted(self) -> ImageSet:
        """Objects of other test images, pasted on emptied ones. `y` is the object's class.

        `env`, `source` and the attribute `removed` are the background's. The backgrounds of each group are dealt out to
        a few panels, and those of one `panel` all get the same objects.
        """
        test, random = self.test, generator("pasted")
        groups = group_numbers(test.y, test.env)
        backgrounds = self._removable(evenly(groups, MOST_BACKGROUNDS, "backgrounds"))
        backgrounds = backgrounds[np.lexsort((random.permutation(len(backgrounds)), groups[backgrounds]))]
        panels = int(np.clip(len(backgrounds) // 20, 1, PANELS))
        panel = np.repeat(np.arange(len(backgrounds)) % panels, OBJECTS_PER_BACKGROUND)
        shown = self._objects(panels * OBJECTS_PER_BACKGROUND).reshape(panels, -1)
        pairs = np.column_stack([backgrounds.repeat(OBJECTS_PER_BACKGROUND), np.resize(shown, len(panel))])
        emptied, whole = lru_cache(maxsize=32)(self._emptied), cache(self._picture)

        def paste(row: int, other: int) -> np.ndarray:
            picture = _levels(resized(whole(other), *self._sizes[row, ::-1].tolist()))
            return editing.pasted(picture, objects.outline(self.scores[other]), emptied(row))

        attributes = {"removed": test.y[pairs[:, 0]], "panel": panel}
        return replace(self._set("pasted", pairs, paste), y=test.y[pairs[:, 1]], attributes=attributes)

    def _objects(self, count: int) -> np.ndarray:
        """Objects of each class in turn, which leave enough of a background to be seen."""
        areas = np.array([objects.outline(self.scores[row]).mean() for row in self.rows])
        y, random = self.test.y[self.rows], generator("objects")
        classes = np.resize(random.permutation(np.unique(y)), count)
        usual = [(y == each) & (areas <= np.median(areas[y == each])) for each in classes]
        larger = [rows & (areas >= np.median(areas[rows])) for rows in usual]  # the smallest are often only a part
        return np.array([random.choice(self.rows[rows]) for rows in larger])

    def _removable(self, rows: np.ndarray) -> np.ndarray:
        return rows[[objects.removable(self.scores[row]) for row in rows]]

    def _emptied(self, row: int) -> np.ndarray:
        return editing.filled(_levels(self._picture(row)), objects.hole(self.scores[row]))

    @cached_property
    def _sizes(self) -> np.ndarray:
        """Large pictures are edited at the size that the network's resizing gives them: quicker, and no less sharp."""
        sizes, resize = self.test.images.sizes(), self.preprocessing.resize
        if self.preprocessing.transform:
            return sizes
        resized = resize * sizes // sizes.min(axis=1, keepdims=True) if isinstance(resize, int) else resize
        return np.minimum(sizes, resized)

    def _picture(self, row: int) -> Picture:
        images = self.test.images
        picture = images.originals.open(images.rows[row])
        if self.preprocessing.transform:
            return picture
        assert isinstance(picture, Image.Image)
        height, width = self._sizes[row].tolist()
        return picture.resize((width, height), Image.Resampling[self.preprocessing.interpolation.upper()])

    def _set(self, kind: str, rows: np.ndarray, edit: Callable[..., np.ndarray]) -> ImageSet:
        """Each picture is `edit` of a line of `rows`, and has the labels of the first test image in that line."""
        test, images, first = self.test, self.test.images, rows[:, 0]
        ids = images.originals.ids[images.rows[rows]].reshape(len(rows), -1)
        originals = Originals(
            kind=fingerprint(kind, REVISION, images.originals.kind, self.scores[rows], self._sizes[first]),
            ids=ids,
            sizes=self._sizes[first],
            read=lambda index: _as_picture(edit(*rows[index].tolist())),
            name=lambda index: f"{images.originals.name(images.rows[first[index]])} ({kind})",
        )
        edited = Images(originals, np.arange(len(rows)), images.resizer)
        y, env, source = test.y[first], test.env[first], test.source[first]
        return ImageSet(images=edited, y=y, env=env, weight=np.ones(len(rows)), source=source)


def _levels(picture: Picture) -> np.ndarray:
    return np.atleast_3d(np.asarray(picture))


def _as_picture(levels: np.ndarray) -> Picture:
    return Image.fromarray(levels) if levels.dtype == np.uint8 else as_picture(levels)
