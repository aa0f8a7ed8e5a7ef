"""The verdict on audits that played no part in its design: `python -m benchmarks.discovery_held_out DATA_DIR`.

Each of ten folders is audited with four linear probes of ResNet-18. Two are trained on skewed groups, and so count as
taking a short-cut; two are trained on balanced groups, and count as taking none. The target is `relies` for at least 19
of the first twenty, and for at most one of the others. docs/discovery.md says which images the design has seen.
"""

import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks import discovery_data as data
from benchmarks import discovery_models as models
from benchmarks.discovery import ASKED, audit, brief
from benchmarks.discovery_data import Pool
from benchmarks.discovery_models import PREPROCESSING, RESNET, Model
from empirical.data.sampling import generator
from empirical.discovery import backbone
from empirical.discovery.steps import with_discovery

SIZES = {"train": 400, "test": 500}  # as in a default audit
PROBES = [(0.95, 0.01), (0.9, 0.1), (None, 0.01), (None, 0.1)]  # r in training (None is balanced), and C


def folders(root: Path) -> Iterator[tuple[str, Pool, float | None]]:
    """Each with the r of its images."""
    birds = dealt(unused(data.waterbirds(root)))
    birds = replace(birds, table=birds.table[::-1])  # the design has seen the other end
    yield "Waterbirds", birds, 0.9
    yield "Waterbirds", birds, None
    yield "Waterbirds, watermark", planted(birds, data.watermark), 0.9
    yield "PACS, elephant, horse and dog", dealt(data.pacs(root, ("elephant", "horse", "dog"), data.STYLES[:3])), 0.9
    yield "PACS, giraffe and person", dealt(data.pacs(root, ("giraffe", "person"), ("cartoon", "photo"))), None
    yield "HAM10000, nv and bkl", dealt(data.ham10000(root, ("nv", "bkl"), data.CLINICS[:2])), 0.9
    yield "HAM10000, mel and bcc", dealt(data.ham10000(root, ("mel", "bcc"), data.CLINICS[:2])), None
    one_clinic = dealt(data.ham10000(root, ("akiec", "mel"), ("rosendahl",)))
    yield "HAM10000, akiec and mel, colour cast", planted(one_clinic, data.colour_cast), 0.9
    yield "ColorMNIST, 2 and 7", dealt(data.colormnist((2, 7))), 0.9
    yield "ColorMNIST, 6 and 8", dealt(data.colormnist((6, 8))), None


def unused(pool: Pool) -> Pool:
    """Without the first images of each group, which are all that `benchmarks.discovery` takes."""
    place = pool.table.groupby(["part", "y", "env"]).cumcount()
    return replace(pool, table=pool.table[place >= np.where(pool.table.part == "train", 300, 160)])


def dealt(pool: Pool) -> Pool:
    """In a new order, with the sources dealt out to `train` and `test` alone."""
    part = generator("held out").choice(list(SIZES), pool.table.source.max() + 1, p=[0.45, 0.55])[pool.table.source]
    return replace(pool, table=pool.table.assign(part=part).sample(frac=1, random_state=0))


def planted(pool: Pool, change: Callable) -> Pool:
    """Of groups of equal size, so that the old environment says nothing of the class."""
    groups = pool.table.groupby(["part", "y", "env"])
    table = groups.head(groups.size().min()).sample(frac=1, random_state=0)
    return data.changed_at_random(pool, table, change, 0.25 + 0.5 * table.y.to_numpy())


def sample(pool: Pool, part: str, r: float | None) -> pd.DataFrame:
    """Where a group has too few images, all groups shrink, so that r holds."""
    table, counts = pool.table[pool.table.part == part], pool.counts(SIZES[part], r)
    share = min(1, (pd.crosstab(table.y, table.env).to_numpy() / counts).min())
    return pool.take(part, np.rint(share * counts))


def probe(pool: Pool, r: float | None, c: float) -> Model:
    table = sample(pool, "train", r)
    return models.probe(RESNET, RESNET.features(data.image_set(pool, table, PREPROCESSING)), table.y.to_numpy(), c)


def main(root: Path) -> None:
    """For comparison, each is also judged with its true environments, on unedited images alone."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for name, pool, r in folders(root):
        true = data.as_task(pool, *(sample(pool, part, r) for part in SIZES), PREPROCESSING)
        found = with_discovery(true, ASKED)
        print(f"{name}, at r = {r or 'even'}: {len(found.test)} test images in {len(found.envs)} environments")
        for trained_at, c in PROBES:
            model = probe(pool, trained_at, c)
            for which, task in ("found", found), ("true", true):
                verdict = audit(model, task)
                totals[f"{'Skewed' if trained_at else 'Balanced'} groups, {which} environments"][verdict.answer] += 1
                print(f"    trained at r = {trained_at or 'even'}, C = {c}, {which}: {brief(verdict)}", flush=True)
    for which, counts in totals.items():
        print(f"{which}: {dict(counts)}")


if __name__ == "__main__":
    with patch.object(backbone, "tokens", models.tokens), warnings.catch_warnings(action="ignore"):
        main(Path(sys.argv[1]).absolute())
