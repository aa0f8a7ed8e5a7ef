"""From a list of labelled images, such as a manifest's rows, to a task's splits."""

import os
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from empirical.data.duplicates import find_duplicates, join, tell_of_near_duplicates
from empirical.data.groups import favoured_classes
from empirical.data.image_sets import UNKNOWN
from empirical.data.originals import Originals, Packed, from_arrays, from_bytes, from_files, from_packed, from_vectors
from empirical.data.sampling import generator
from empirical.data.vectors import VectorRow
from empirical.fingerprint import fingerprint
from empirical.settings import Settings
from empirical.tasks.dealing import OOD_SPLITS, SPLITS, asked_shares, deal, spelt
from empirical.tasks.regions import read_box
from empirical.tasks.splits import Selection, Splits
from theory.support.errors import InputError, listing

ID_SPLITS = (*SPLITS, None)
ONE_ENV = "all"  # if no image has an environment
MOST_GROUPS, MOST_OOD_SETS = 100_000, 200
SMALL_SOURCE = 10  # images; a sample takes such a source whole


class Example(NamedTuple):
    image: Any  # a file's path or its bytes, or an array of height x width (x 3)
    split: str | None  # train, val, test, spurious or nonspurious; None leaves an ID image's split to spood
    label: Any = ""  # in an OOD split, the name of the set
    env: Any = ""  # empty if it is not known
    source: Any = ""  # equal for the images of one patient, lesion or video
    attributes: Mapping[str, Any] = {}  # further labels, by name
    where: str = ""  # for messages, such as "line 3"
    mask: Any = ""  # where the object is: a file's path, or an array of height x width that is 0 off the object
    box: Any = ""  # or else left, top, right and bottom, in pixels


class Examples:
    """Examples, checked and with their labels as text. Those of a held-out class become a spurious OOD set."""

    def __init__(self, examples: Iterable[Example], file: Path, folder: Path, settings: Settings) -> None:
        self.file, self.folder, self.settings, self.shares = file, str(folder), settings, asked_shares(settings)
        rows = _hold_out([self._tidy(row, number) for number, row in enumerate(examples, 1)], held_out(settings))
        self.size = sum(row.split in ID_SPLITS for row in rows)  # before any sample
        if settings.sample:
            rows = _sampled(rows, settings.sample, self.shares)
        if not any(row.env for row in rows if row.split in ID_SPLITS):
            rows = [row._replace(env=ONE_ENV) for row in rows]
        spurious = {row.label for row in rows if row.split == "spurious"}
        self.rows = [
            row._replace(label=f"{row.label}-nonspurious")
            if row.split == "nonspurious" and row.label in spurious
            else row
            for row in rows
        ]
        self.ood_types = dict(sorted({(row.label, row.split) for row in self.rows if row.split in OOD_SPLITS}))
        if (count := len(self.ood_types)) > MOST_OOD_SETS:
            raise InputError(f"{file} names {count} OOD sets, over {MOST_OOD_SETS}. Give the rows of a set one label.")

    def splits(self, variant: str, as_listed: bool) -> Splits:
        file, rows = self.file, self.rows
        inside = [row for row in rows if row.split in ID_SPLITS]
        self._require({row.split for row in inside}, as_listed)
        classes = self._classes(inside, as_listed)
        envs = self._distinct((row.env for row in inside if row.env), "environments")
        if unknown := [row.where for row in inside if not row.env]:
            counted = f"{len(unknown):,} of {len(inside):,} ID images have no environment, such as {unknown[0]}"
            warnings.warn(f"{file}: {counted}. They count in every figure but those of groups.", stacklevel=2)
        if len(classes) * len(envs) > MOST_GROUPS:
            raise InputError(f"{file} has {len(classes)} labels × {len(envs)} environments, over {MOST_GROUPS:,}.")
        names = dict.fromkeys(name for row in inside for name in row.attributes)
        columns = {name: [_text(row.attributes.get(name)) for row in rows] for name in names}
        attributes = {name: self._distinct(filter(None, cells), f"values of {name}") for name, cells in columns.items()}

        originals = _originals([row.image for row in rows])
        same, near = find_duplicates([originals])
        self._refuse_repeats(originals, same)
        tell_of_near_duplicates(originals, same, near)
        y = _indices([row.label if row.split in ID_SPLITS else None for row in rows], classes)
        env = _indices([row.env.casefold() for row in rows], map(str.casefold, envs))
        labels = {name: _indices(columns[name], values) for name, values in attributes.items()}
        source = join(near, self._given_sources())
        everything = Selection(originals, np.arange(len(rows)), y, env, source, attributes=labels)
        split_of, label_of = self._place(everything, as_listed), np.array([row.label for row in rows], object)

        def select(split: str, label: str | None = None) -> Selection:
            chosen = everything[(split_of == split) & (label is None or label_of == label)]
            return replace(chosen, source=np.unique(chosen.source, return_inverse=True)[1])  # whatever other rows exist

        train, val, test = map(select, SPLITS)
        origin = fingerprint(classes, envs, *((each.ids, each.y, each.env) for each in (train, val, test)))
        favours = favoured_classes(train.y, train.env, len(classes), len(envs))
        if not (train or as_listed):
            raise InputError(f"No image of {file} is left to train on. Give train a share in --splits.")
        if not val and (not as_listed or (not self.shares and any(row.split is None for row in rows))):
            train, val = train.hold_out(self.settings.seed)
            if not val:
                raise InputError(f"{file} has too few train rows to spare any for validation. Add train or val rows.")
        return Splits(
            variant=variant,
            origin=origin,
            classes=classes,
            envs=envs,
            favours=favours,
            attributes=attributes,
            regions=partial(self._regions, originals),
            train=train or None,
            val=val or None,
            test=test,
            own_ood={name: partial(select, kind, name) for name, kind in self.ood_types.items()},
        )

    def _regions(self, originals: Originals) -> dict[str, Any]:
        regions: dict[str, Any] = {}
        for index, row in enumerate(self.rows):
            if isinstance(row.mask, np.ndarray):
                regions[originals.name(index)] = row.mask
            elif row.mask:
                regions[originals.name(index)] = Path(self.folder, str(row.mask).replace("\\", "/"))
            elif box := _text(row.box):
                regions[originals.name(index)] = read_box(box, f"{self.file}, {row.where}")
        return regions

    def _require(self, present: set[str | None], as_listed: bool) -> None:
        if None in present:
            return
        if not as_listed and "train" not in present:
            advice = "Add some. To audit a trained network, use `spood empirical evaluate`"
            raise InputError(f"{self.file} has no train rows. {advice}.")
        if "test" not in present and (as_listed or not self.shares):
            other = ", or test on the validation rows with --splits val=test" if "val" in present else ""
            raise InputError(f"{self.file} has no test rows. Add some{other}.")

    def _given_sources(self) -> np.ndarray:
        """For each row, the first of its source. No source may lie in two of train, val and test."""
        first_of: dict[tuple[str, bool], int] = {}
        firsts, leaks = [], {}
        for index, row in enumerate(self.rows):
            firsts.append(first_of.setdefault((row.source, row.split in ID_SPLITS), index) if row.source else index)
            if row.split in ID_SPLITS and (first := self.rows[firsts[-1]]).split != row.split:
                leaks[row.source] = f"{row.source!r} ({first.split}, {first.where}; {row.split}, {row.where})"
        if leaks:
            raise InputError(
                f"{self.file}: {len(leaks):,} source(s) lie in two splits: {listing(leaks.values(), 3)}. Keep each in "
                "one, or let spood split by source with --columns split=none. If they are not patients, lesions or "
                "the like, give --columns source=none."
            )
        return np.array(firsts)

    def _place(self, everything: Selection, as_listed: bool) -> np.ndarray:
        """The split of each row. Where near-duplicates join two splits, the source stays only in the earlier one."""
        split_of = np.array([row.split or "" for row in self.rows], object)
        deal(everything, split_of, self.shares, as_listed)
        for earlier, later in combinations(SPLITS, 2):
            seen = np.isin(everything.source, everything.source[split_of == earlier])
            if leaked := everything[seen & (split_of == later)]:
                names = listing(map(leaked.originals.name, leaked.rows))
                reason = f"whose source has near-duplicates in {earlier}"
                warnings.warn(f"Left out {len(leaked):,} {later} image(s) {reason}: {names}.", stacklevel=2)
                split_of[leaked.rows] = ""
        return split_of

    def _tidy(self, row: Example, number: int) -> Example:
        image, label, env, where = row.image, _text(row.label), _text(row.env), row.where or f"example {number}"
        split = None if row.split is None else spelt(row.split)
        if split == "":
            raise InputError(f"{self.file}, {where}: the split is empty. Every row needs one, if any has.")
        if split not in ID_SPLITS + OOD_SPLITS:
            advice = f"Use {', '.join(SPLITS + OOD_SPLITS)}, or translate it, as in --splits {row.split}=test or =skip"
            raise InputError(f"{self.file}, {where}: split is {row.split!r}. {advice}.")
        needed = {"label": label} if split in ID_SPLITS else {}
        if isinstance(image, str | Path):
            needed = {"path": str(image)} | needed
            image = os.path.join(self.folder, str(image).replace("\\", "/"))  # noqa: PTH118 (a Path is slow)
        if empty := [name for name, cell in needed.items() if not cell]:
            raise InputError(f"{self.file}, {where}: the {empty[0]} is empty. Every {split or 'ID'} row needs one.")
        return Example(image, split, label or split, env, _text(row.source), row.attributes, where, row.mask, row.box)

    def _classes(self, inside: list[Example], as_listed: bool) -> tuple[str, ...]:
        labels = {row.label for row in inside}
        classes = given_classes(self.settings) or self._distinct(labels, "labels", ", or list both in --classes")
        named = [name for name in classes if name in labels]  # ImageNet has two cranes, which other data may lack
        if len(set(classes)) < 2 or len(set(named)) < len(named):
            raise InputError(f"A task needs two or more classes, each named once, not: {listing(classes, 10)}.")
        if unlisted := sorted(labels.difference(classes)):
            raise InputError(
                f"{self.file} has labels that --classes lacks: {listing(map(repr, unlisted))}. "
                "List them, with double quotes around one that holds a comma, or make them OOD with --holdout-class."
            )
        untrained = set(classes) - {row.label for row in inside if row.split in ("train", None)}
        if untrained and not as_listed:
            raise InputError(
                f"{self.file} has no train rows for {listing(map(repr, sorted(untrained)))}. "
                "Add some, or make the class OOD with --holdout-class."
            )
        return classes

    def _distinct(self, names: Iterable[str], what: str, other_way: str = "") -> tuple[str, ...]:
        """The names in order. Two that differ only in how their letters are set are more likely a slip."""
        seen: dict[str, str] = {}
        for name in sorted(set(names)):
            if (other := seen.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)) != name:
                problem = f"the {what} {other!r} and {name!r} differ only in letter case or width"
                raise InputError(f"{self.file}: {problem}. Use one{other_way}.")
        return tuple(seen.values())

    def _refuse_repeats(self, originals: Originals, same: np.ndarray) -> None:
        """One picture, however it is named or saved, may not lie in two splits, nor have two labels or environments."""
        leaks, conflicts = [], []
        for index in np.flatnonzero(same != np.arange(len(same))).tolist():
            first, row = self.rows[same[index]], self.rows[index]
            names = originals.name(same[index]), originals.name(index)
            if first.split != row.split:
                leaks.append(f"{names[0]} ({first.split}, {first.where}) = {names[1]} ({row.split}, {row.where})")
            elif row.split in ID_SPLITS and (first.label, first.env) != (row.label, row.env):
                conflicts.append(f"{first.where} and {row.where} disagree about {' = '.join(dict.fromkeys(names))}")
        if leaks:
            raise InputError(f"{len(leaks)} image(s) lie in two splits: {listing(leaks, 3)}. Keep one row of each.")
        if conflicts:
            problem = f"{len(conflicts)} image(s) have two labels or environments"
            raise InputError(f"{self.file}: {problem}: {listing(conflicts, 3)}. Keep one row of each.")


def held_out(settings: Settings) -> list[str]:
    return [_text(label) for label in settings.holdout_class]


def given_classes(settings: Settings) -> tuple[str, ...]:
    """Those of `--classes` that are not held out."""
    return tuple(name for name in map(_text, settings.classes or ()) if name not in held_out(settings))


def _originals(images: list[Any]) -> Originals:
    if isinstance(images[0], VectorRow):
        return from_vectors(images)
    if all(isinstance(image, str) for image in images):
        return from_files(images, compared=True)
    if all(isinstance(image, str | Packed) for image in images):
        return from_packed(images)
    return from_bytes(images) if all(isinstance(image, bytes) for image in images) else from_arrays(images)


def _sampled(rows: list[Example], most: int, shares: dict[str, float]) -> list[Example]:
    """About `most` ID rows, and half as many of each OOD set. Labels keep their shares; small sources stay whole."""
    sets = [row.label if row.split in OOD_SPLITS else None for row in rows]
    sizes, splits = Counter(sets), Counter(row.split for row in rows if row.split in ID_SPLITS)
    taken = _split_sizes(splits, most, shares)
    strata = [(row.split, row.label, each) for row, each in zip(rows, sets, strict=True)]
    wanted = {
        (split, label, each): count * (most / 2 / sizes[each] if each else taken[split] / splits[split])
        for (split, label, each), count in Counter(strata).items()
    }
    sources: dict[object, list[int]] = {}
    for index, row in enumerate(rows):
        sources.setdefault((row.source, sets[index]) if row.source else index, []).append(index)
    members, random, kept = list(sources.values()), generator("sample"), []
    sources_in = Counter(sets[indices[0]] for indices in members)
    for source in random.permutation(len(members)).tolist():
        indices, its_set = members[source], sets[members[source][0]]
        if wanted[strata[indices[0]]] > 0:
            if sizes[its_set] > most and len(indices) > (limit := max(SMALL_SOURCE, most // sources_in[its_set])):
                indices = random.choice(indices, limit, replace=False).tolist()  # or one video could be the sample
            kept += indices
            for index in indices:
                wanted[strata[index]] -= 1
    return [rows[index] for index in sorted(kept)]


def _split_sizes(counts: Counter[str | None], most: int, shares: dict[str, float]) -> dict[str | None, float]:
    """How many rows to take of each split: by its share if all have one, or else by its size.

    What a small split cannot give is taken from the others.

    >>> _split_sizes(Counter(train=9000, val=50, test=900), 950, {"train": 0.25, "val": 0.25, "test": 0.5})
    {'val': 50, 'test': 600.0, 'train': 300.0}
    """
    weights = {split: shares.get(split or "", 0) for split in counts}
    if not all(weights.values()):
        weights = dict(counts)
    sizes: dict[str | None, float] = {}
    for split in sorted(counts, key=lambda split: counts[split] / weights[split]):
        sizes[split] = min(counts[split], (most - sum(sizes.values())) * weights[split] / sum(weights.values()))
        del weights[split]
    return sizes


def _hold_out(rows: list[Example], held: list[str]) -> list[Example]:
    tested = {row.label for row in rows if row.split in ("test", None)}
    if unknown := sorted(set(held) - tested):
        raise InputError(f"No test row has the label {unknown[0]!r} to hold out, only {listing(sorted(tested), 10)}.")
    rows = [row for row in rows if row.split not in ("train", "val") or row.label not in held]
    return [row._replace(split="spurious") if row.split in ID_SPLITS and row.label in held else row for row in rows]


def _text(label: object) -> str:
    """An accented letter has two encodings, and a Mac's file names use the rarer one."""
    return "" if label is None else unicodedata.normalize("NFC", str(label))


def _indices(cells: Iterable[str | None], names: Iterable[str]) -> np.ndarray:
    index: dict[str | None, int] = {name: number for number, name in enumerate(names)}
    return np.array([index.get(cell, UNKNOWN) for cell in cells], np.int64)
