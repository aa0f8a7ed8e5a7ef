"""HAM10000: is a skin lesion a melanoma or a naevus? The clinic is the environment; other diagnoses are spurious OOD.

It has no r: the correlation is that of the data as it was collected.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from empirical.data.downloads import HAM10000_IMAGES, Download
from empirical.data.duplicates import find_duplicates, first_equal, join
from empirical.data.groups import favoured_classes
from empirical.data.image_sets import UNKNOWN
from empirical.data.originals import from_files
from empirical.data.sampling import pick
from empirical.fingerprint import fingerprint
from empirical.tasks.base import Task
from empirical.tasks.splits import Selection, Splits, sized_name
from theory.support.delimited import read_table
from theory.support.errors import InputError

CLASSES = ("nv", "mel")
TEST_SHARE = 0.2  # of the lesions
SIDE = 600


class HAM10000(Task):
    options = ()

    def own_ood(self) -> dict[str, str]:
        return {"other-diagnoses": "spurious"}

    def downloads(self, ood: list[str]) -> list[Download]:
        return [HAM10000_IMAGES]

    def load(self, as_listed: bool) -> Splits:
        folder = HAM10000_IMAGES.locate(self.settings.data_dir)
        everything, clinics = _read(folder)
        if len(set(everything.y)) <= len(CLASSES):
            raise InputError(f"The metadata in {folder} lacks nv, mel or other diagnoses. Use all of it.")
        inside, others = everything[everything.y != UNKNOWN].alone(), everything[everything.y == UNKNOWN]
        tested = inside.by_source(lambda group: pick(group, TEST_SHARE, "ham10000"))
        rest = inside[~tested]
        train, val = rest.hold_out(self.settings.seed)
        return Splits(
            variant=f"{sized_name('HAM10000', inside, SIDE)} ({len(everything.originals):,} images)",
            origin=fingerprint(inside.originals.fingerprint, inside.y, inside.env, inside.source),
            classes=CLASSES,
            envs=clinics,
            favours=favoured_classes(rest.y, rest.env, len(CLASSES), len(clinics)),
            train=train,
            val=val,
            test=inside[tested],
            own_ood={"other-diagnoses": others.alone},
        )


def _read(folder: Path) -> tuple[Selection, tuple[str, ...]]:
    """The images and the clinics. Lesions that duplicates join are one source, and left out if their labels differ."""
    table = read_table(min(folder.glob(HAM10000_IMAGES.marks[0])), ("lesion_id", "image_id", "dx"))
    if "dataset" not in table.header:
        advice = "Kaggle's copy lacks it; fetch the metadata from the Harvard Dataverse (doi:10.7910/DVN/DBW86T)"
        raise InputError(f"{table.path} has no column 'dataset', which names the clinic. {advice}.")
    order = np.argsort(table.column("image_id"))
    names, lesions, diagnoses, places = (
        np.array(table.column(name))[order] for name in ("image_id", "lesion_id", "dx", "dataset")
    )
    found = {file.stem: str(file) for pattern in ("*.jpg", "*/*.jpg") for file in sorted(folder.glob(pattern))}
    originals = from_files([found.get(name, f"{folder}/{name}.jpg") for name in names], compared=True)
    clinics, env = np.unique(places, return_inverse=True)
    y = np.select([diagnoses == name for name in CLASSES], range(len(CLASSES)), UNKNOWN)
    source = join(find_duplicates([originals])[1], first_equal(lesions))
    everything = replace(Selection.of(originals, y, env), source=source)
    return everything[~np.isin(source, source[y != y[source]])], tuple(clinics.tolist())
