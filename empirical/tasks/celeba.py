"""CelebA: is the hair grey? Most grey-haired people in it are men, and bald men are the spurious OOD set.

r is the share of grey-haired training faces that are male, and of the others that are female.
"""

from pathlib import Path

import numpy as np

from empirical.data.cache import cached
from empirical.data.downloads import CELEBA, PAPER_NONSPURIOUS, Download
from empirical.data.originals import from_files, stamp
from empirical.data.preprocessing import Augmentation, Preprocessing
from empirical.data.sampling import pick, sample
from empirical.fingerprint import fingerprint
from empirical.tasks.base import Task
from empirical.tasks.splits import Selection, Splits
from theory.support.errors import InputError

PAPER_R = 0.8  # under `controlled` it stands for the whole set, as in the paper's text; the share there is 0.829
FACES, FACE_SIZE = 202_599, [218, 178]
ATTRIBUTES = ["Gray_Hair", "Male", "Bald"]
TEST_SHARE = 0.2
RELEASED_OOD_SIZE = (256, 256)  # of the non-spurious sets, before the crop


class CelebA(Task):
    options = ("r",)
    default_r, r_range = PAPER_R, (0.5, 1)
    standard_ood = PAPER_NONSPURIOUS
    # At this size, the centre crop is the 178 x 178 square in the middle of an aligned face.
    preprocessing = Preprocessing(resize=(274, 224), crop=224, augmentation=Augmentation(aspect=(1, 4 / 3)))
    augmented = True

    def own_ood(self) -> dict[str, str]:
        return {"bald-men": "spurious"}

    def downloads(self, ood: list[str]) -> list[Download]:
        return [CELEBA]

    def load(self, as_listed: bool) -> Splits:
        settings, r = self.settings, self.r
        seed, folder = settings.seed, CELEBA.locate(settings.data_dir)
        faces = _attributes(folder)
        grey, male, bald = (np.array(faces[name]) for name in ATTRIBUTES)
        images = folder / "img_align_celeba"
        if (images / images.name).is_dir():
            images /= images.name

        def select(rows: np.ndarray, **labels: np.ndarray | int) -> Selection:
            if not len(rows):
                raise InputError(f"The list in {folder} marks no grey-haired face or no bald man. Use all of it.")
            return Selection.of(from_files([f"{images}/{name}" for name in faces["name"][rows]]), **labels)

        rows = _mirror(grey, male, bald)
        everyone = select(rows, y=grey[rows], env=male[rows])
        tested = everyone.by_source(lambda group: pick(group, TEST_SHARE, "celeba"))
        rest, released = everyone[~tested], settings.protocol == "released"
        train, val = (rest if released or r == PAPER_R else _thin(rest, r, seed)).hold_out(seed)
        if released:  # the authors' code thins the training set alone, and at every r
            train = _thin(train, r, seed)
        own_size = settings.input_size is None and settings.resize is None and settings.transform is None
        height, width = np.median(everyone.originals.sizes, axis=0).astype(int)
        return Splits(
            variant=f"CelebA ({len(everyone):,} faces of {width} × {height} px)",
            as_in_paper=len(faces) == FACES and [height, width] == FACE_SIZE,
            origin=fingerprint(everyone.originals.fingerprint, everyone.y, everyone.env),
            classes=("non-grey", "grey"),
            envs=("female", "male"),
            favours=(0, 1),
            train=train,
            val=val,
            test=everyone[tested],
            own_ood={"bald-men": lambda: select(np.flatnonzero(bald & male & ~grey), env=1)},
            ood_resize={"nonspurious": RELEASED_OOD_SIZE} if released and own_size else {},
        )


def _mirror(grey: np.ndarray, male: np.ndarray, bald: np.ndarray) -> np.ndarray:
    """Every grey-haired face, and for each a face of the other sex that is not grey. None is bald."""
    chosen = []
    for sex in False, True:
        greys, others = np.flatnonzero(~bald & grey & (male == sex)), np.flatnonzero(~bald & ~grey & (male != sex))
        chosen += [greys, others[sample(len(others), len(greys), "mirror", sex)]]
    return np.sort(np.concatenate(chosen))


def _thin(faces: Selection, r: float, seed: int) -> Selection:
    """Drop faces from the two majority groups until each is a share r of its class."""
    if r > (whole := np.mean(faces.y == faces.env)) + 0.005:
        raise InputError(f"r can be at most {whole:.2f} for CelebA, its share in the whole set, not {r:g}.")
    kept = faces.y != faces.env
    for y in range(2):
        majority = np.flatnonzero((faces.y == y) & (faces.env == y))
        wanted = round(np.sum((faces.y == y) & (faces.env != y)) * r / (1 - r)) if r < 1 else len(majority)
        kept[majority[sample(len(majority), wanted, "thin", seed, y)]] = True
    return faces[kept]


def _attributes(folder: Path) -> np.ndarray:
    """A record for each face, with its file name and the attributes that matter here."""
    file = max(folder.glob(CELEBA.marks[0]))

    def write(path: Path) -> None:
        import pandas as pd

        layout = {"index_col": "image_id"} if file.suffix == ".csv" else {"sep": r"\s+", "skiprows": 1}
        try:
            table = pd.read_csv(file, **layout)[ATTRIBUTES].sort_index()
            if not table.isin([1, -1]).all(axis=None) or not table.index.is_unique:
                raise ValueError("each face must appear once, with values of 1 or -1")
        except (KeyError, ValueError) as error:
            reason = " ".join(str(error).split())
            raise InputError(f"{file} is not CelebA's list of attributes ({reason}). Fetch it again.") from error
        longest = table.index.astype(str).str.len().max() if len(table) else 1
        np.save(path, (table == 1).rename_axis("name").to_records(index_dtypes=f"U{longest}"))

    return cached(f"celeba-{stamp([str(file)])}", write)
