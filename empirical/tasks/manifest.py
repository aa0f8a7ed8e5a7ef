"""A user's own task: a table with the columns path, split, label and env."""

import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from empirical.data.downloads import Source
from empirical.data.groups import count_groups
from empirical.data.image_sets import UNKNOWN
from empirical.data.originals import Originals, from_files, stamp
from empirical.data.preprocessing import Augmentation, Preprocessing
from empirical.fingerprint import fingerprint
from empirical.names import TASKS
from empirical.settings import Settings
from empirical.tasks.draft import Defaults, Draft, Part
from theory.support.delimited import read_table
from theory.support.errors import InputError, listing

OPTIONS = ("holdout_class",)
COLUMNS = ("path", "split", "label", "env")
ID_SPLITS, OOD_SPLITS = ("train", "val", "test"), ("spurious", "nonspurious")
SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
MOST_GROUPS, MOST_OOD_SETS = 100_000, 200


class Entry(NamedTuple):
    line: int
    path: str
    split: str
    label: str  # in an OOD split, the name of the set
    env: str


def ood_sets(settings: Settings) -> tuple[tuple[str, ...], Defaults]:
    defaults = _ood_names(_entries(settings))
    return defaults["spurious"] + defaults["nonspurious"], defaults


def needs(settings: Settings, ood: list[str]) -> list[Source]:
    stamp([entry.path for entry in _entries(settings)])
    return []


def load(settings: Settings, as_listed: bool) -> Draft:
    file, entries = Path(settings.dataset), _entries(settings)
    inside = [entry for entry in entries if entry.split in ID_SPLITS]
    for needed in ("test",) if as_listed else ("train", "test"):
        if not any(entry.split == needed for entry in inside):
            other = " To audit a trained network, use `spood empirical evaluate`." if needed == "train" else ""
            raise InputError(f"{file} has no {needed} rows. Add some.{other}")
    classes = _classes(inside, settings, as_listed)
    envs = _distinct((entry.env for entry in inside), "environments", file)
    if len(classes) * len(envs) > MOST_GROUPS:
        raise InputError(f"{file} has {len(classes)} labels in {len(envs)} environments: over {MOST_GROUPS:,} groups.")

    originals = from_files([entry.path for entry in entries])
    _refuse_repeats(entries, originals, file)
    class_of = {name: index for index, name in enumerate(classes)}
    env_of = {name.casefold(): index for index, name in enumerate(envs)}
    y = np.array([class_of[entry.label] if entry.split in ID_SPLITS else UNKNOWN for entry in entries])
    everything = Part.of(originals, y, np.array([env_of.get(entry.env.casefold(), UNKNOWN) for entry in entries]))

    def select(split: str, label: str | None = None) -> Part:
        part = everything[np.array([entry.split == split and label in (None, entry.label) for entry in entries])]
        return replace(part, source=np.unique(part.source, return_inverse=True)[1])  # whatever other rows there are

    train, val, test = map(select, ID_SPLITS)
    origin = fingerprint(classes, envs, *((originals.ids[part.rows], part.y, part.env) for part in (train, val, test)))
    favours = _favours(count_groups(train.y, train.env, len(classes), len(envs)))
    if not as_listed and not val:
        train, val = train.hold_out(settings.seed)
        if not val:
            raise InputError(f"{file} has too few train rows to hold any out for validation. Add train or val rows.")
    defaults = _ood_names(entries)
    return Draft(
        name=file.name if file.stem.lower() in TASKS else file.stem,
        variant="manifest",
        as_in_paper=False,
        origin=origin,
        classes=classes,
        envs=envs,
        favours=favours,
        r=None,
        preprocessing=Preprocessing(resize=256, crop=224, augmentation=Augmentation()),
        train=train or None,
        val=val or None,
        test=test,
        own_ood={name: partial(select, kind, name) for kind in OOD_SPLITS for name in defaults[kind]},
        default_ood=defaults,
        held_out=tuple(map(_name, settings.holdout_class)),
    )


def _entries(settings: Settings) -> list[Entry]:
    """The rows in use. A held-out class keeps its test rows alone, as a spurious OOD set."""
    file = Path(settings.dataset).expanduser()
    entries, held = _read(file), set(map(_name, settings.holdout_class))
    tested = {entry.label for entry in entries if entry.split == "test"}
    if unknown := sorted(held - tested):
        raise InputError(
            f"No test row has the label {unknown[0]!r} to hold out. They have: {listing(sorted(tested), 10)}."
        )
    entries = [entry for entry in entries if entry.split not in ("train", "val") or entry.label not in held]
    entries = [e._replace(split="spurious") if e.split == "test" and e.label in held else e for e in entries]
    names = _ood_names(entries)
    if (count := sum(map(len, names.values()))) > MOST_OOD_SETS:
        raise InputError(f"{file} names {count} OOD sets, over {MOST_OOD_SETS}. Give the rows of a set one label.")
    clashing = {("nonspurious", name) for name in names["spurious"]}
    return [e._replace(label=f"{e.label}-nonspurious") if (e.split, e.label) in clashing else e for e in entries]


def _read(file: Path) -> list[Entry]:
    table, folder = read_table(file, COLUMNS), str(file.absolute().parent)
    entries = []
    for line, path, written, label, env in zip(table.lines, *map(table.column, COLUMNS), strict=True):
        split = re.sub(r"[\s_-]", "", written.lower())
        split = SPELLINGS.get(split, split)
        if split not in ID_SPLITS + OOD_SPLITS:
            raise InputError(f"{file}, line {line}: split is {written!r}. Use {', '.join(ID_SPLITS + OOD_SPLITS)}.")
        if not path or (split in ID_SPLITS and not (label and env)):
            empty = "path" if not path else "label" if not label else "env"
            raise InputError(f"{file}, line {line}: the {empty} is empty. Every {split} row needs one.")
        path = os.path.join(folder, path.replace("\\", "/"))  # noqa: PTH118 (a Path for each row is slow)
        entries.append(Entry(line, path, split, _name(label) or split, _name(env)))
    return entries


def _name(text: object) -> str:
    """An accented letter has two encodings, and a Mac's file names use the rarer one."""
    return unicodedata.normalize("NFC", str(text))


def _ood_names(entries: list[Entry]) -> Defaults:
    return {kind: tuple(sorted({entry.label for entry in entries if entry.split == kind})) for kind in OOD_SPLITS}


def _classes(inside: list[Entry], settings: Settings, as_listed: bool) -> tuple[str, ...]:
    file, labels = Path(settings.dataset), {entry.label for entry in inside}
    if settings.classes is None:
        classes = _distinct(labels, "labels", file)
    else:
        held = set(map(_name, settings.holdout_class))
        classes = tuple(name for name in map(_name, settings.classes) if name not in held)
    if len(set(classes)) < max(len(classes), 2):
        raise InputError(f"A task needs two or more classes, each named once, not: {listing(classes, 10)}.")
    if unlisted := sorted(labels.difference(classes)):
        raise InputError(
            f"{file} has labels that --classes lacks: {listing(map(repr, unlisted))}. "
            "List them, or make them OOD with --holdout-class."
        )
    untrained = set(classes) - {entry.label for entry in inside if entry.split == "train"}
    if untrained and not as_listed:
        raise InputError(
            f"{file} has no train rows for {listing(map(repr, sorted(untrained)))}. "
            "Add some, or make the class OOD with --holdout-class."
        )
    return classes


def _distinct(names: Iterable[str], what: str, file: Path) -> tuple[str, ...]:
    """The names in order. Two that differ only in how their letters are set are more likely a slip."""
    seen: dict[str, str] = {}
    for name in sorted(set(names)):
        if (other := seen.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)) != name:
            both = ", or list both in --classes" if what == "labels" else ""
            raise InputError(
                f"{file}: the {what} {other!r} and {name!r} differ only in letter case or width. Use one{both}."
            )
    return tuple(seen.values())


def _refuse_repeats(entries: list[Entry], originals: Originals, file: Path) -> None:
    """One picture, under any name, may not lie in two splits; nor may one file have two labels or environments."""
    by_content: dict[int, Entry] = {}
    by_path: dict[str, Entry] = {}
    leaks = []
    for entry, content, readable in zip(entries, originals.ids.tolist(), originals.sizes[:, 0] > 0, strict=True):
        first = by_content.setdefault(content, entry)
        if readable and first.split != entry.split:
            leaks.append(" = ".join(f"{copy.path} ({copy.split}, line {copy.line})" for copy in (first, entry)))
        first = by_path.setdefault(entry.path, entry)
        if first.split == entry.split in ID_SPLITS and (first.label, first.env) != (entry.label, entry.env):
            raise InputError(f"{file}: lines {first.line} and {entry.line} disagree about {entry.path}. Keep one.")
    if leaks:
        raise InputError(f"{file} has {len(leaks)} image(s) in two splits: {listing(leaks, 3)}. Keep one row of each.")


def _favours(counts: np.ndarray) -> tuple[int, ...]:
    """For each environment, the class that has the greatest share of its training images there, if one stands out."""
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    best = shares == shares.max(axis=0)
    return tuple(np.where(best.sum(axis=0) == 1, best.argmax(axis=0), UNKNOWN).tolist())
