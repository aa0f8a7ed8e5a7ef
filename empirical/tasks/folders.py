"""A task given as a folder: one of class folders, or a Hugging Face data set."""

import json
import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

from empirical.data.arrow_files import PARQUET, ArrowFile
from empirical.data.reading import SUFFIXES, images_among, printable, walk
from empirical.names import TASKS
from empirical.tasks.dealing import OOD_SPLITS, SPLITS, own_split_names, spelt
from empirical.tasks.examples import Example
from empirical.tasks.listings import Listing, from_arrow, paths_from, read_listing
from empirical.tasks.manifest import Manifest
from theory.support.delimited import column_name, read_text
from theory.support.errors import InputError, listing

METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
SHARD_NUMBER = re.compile(r"([-_]\d+(-of-\d+)?(-[0-9a-f-]+)?|^\d+)?(\.[a-z]+)+$")  # with the ending after it


class DataFolder(Manifest):
    variant = "folder"

    @property
    def name(self) -> str:
        return printable(f"{self.file.name}-folder" if self.file.name.lower() in TASKS else self.file.name)

    @property
    def folder(self) -> Path:
        return self.file

    def table(self) -> Listing:
        files = _without_runs(list(walk(self.folder)), self.folder)
        others = [Path(file) for file in files if not file.lower().endswith(SUFFIXES)]
        if states := [file for file in others if file.name == "state.json" and any(file.parent.glob("*.arrow"))]:
            return self._from_shards([ArrowFile(shard) for state in states for shard in _saved_shards(state)])
        parquet = [file for file in others if file.suffix.lower() in PARQUET and file.name not in METADATA]
        if parquet and (len(others) == len(files) or ArrowFile(parquet[0]).columns("image")):
            names = _class_names_in_readme(self.folder)
            return self._from_shards([ArrowFile(file, names) for file in parquet])
        if tables := [file for file in others if file.name in METADATA]:
            return self._from_metadata(tables)
        return self._from_class_folders(images_among(files, self.folder))

    def examples(self) -> Iterator[Example]:
        """Published data often hides its test labels, or has no test split at all."""
        rows: list[Example] = []
        unlabelled: list[Example] = []
        for row in super().examples():
            (rows if row.label or spelt(row.split) in OOD_SPLITS else unlabelled).append(row)
        if unlabelled:
            names = listing(printable(getattr(row.image, "name", row.image)) for row in unlabelled)
            warnings.warn(f"Left out {len(unlabelled):,} image(s) without a label: {names}.", stacklevel=2)
        present = {spelt(row.split) for row in rows} & set(SPLITS)
        if not present or "test" in present:
            return iter(rows)
        old, new = ("val", "test") if "val" in present else ("train", None)
        outcome = "its validation images are the test set" if new else "spood deals its sources out at random"
        warnings.warn(f"{self.file} has no labelled test images, so {outcome}.", stacklevel=2)
        return (row._replace(split=new) if spelt(row.split) == old else row for row in rows)

    def _from_shards(self, shards: list[ArrowFile]) -> Listing:
        """A shard's split is what sets its path apart from the others', apart from its number."""
        table = from_arrow(self.file, shards)
        paths = [shard.path.relative_to(self.folder) for shard in shards]
        words = [[*path.parent.parts, SHARD_NUMBER.sub("", path.name)] for path in paths]
        common = set(words[0]).intersection(*words)
        names = ["/".join(word for word in each if word and word not in common) for each in words]
        if not any(names):
            lone = [word for word in words[0] if self._is_split(word)]
            if not lone or "split" in table.readers:
                return table
            names = lone[:1] * len(shards)
        if "split" not in self.given and (unknown := sorted({name for name in names if not self._is_split(name)})):
            raise InputError(
                f"{self.file} has parts that are no splits: {listing(unknown)}. Give the folder of one configuration, "
                f"or say what each is, as in --splits {unknown[0]}=test or {unknown[0]}=skip."
            )
        return _with_splits(table, [name for name, shard in zip(names, shards, strict=True) for _ in range(len(shard))])

    def _from_metadata(self, files: list[Path]) -> Listing:
        """Each file lists images of its own folder. The folders around an image are further columns."""
        if twice := [file for file in files if sum(file.parent == other.parent for other in files) > 1]:
            raise InputError(f"There is more than one table in {twice[0].parent}. Give one of them as the data set.")
        column = self.given.get("path", "file_name")
        tables = [read_listing(file, [] if "{" in column else [column]) for file in files]
        below = [file.parent.relative_to(self.folder) for file in files]
        parts = [paths_from(table, column, table.path.parent) for table in tables]
        paths = [cell and str(folder / cell) for folder, cells in zip(below, parts, strict=True) for cell in cells]
        places = [(table, row) for table, cells in zip(tables, parts, strict=True) for row in range(len(cells))]

        def read(name: str) -> list[str]:
            having = zip(tables, parts, strict=True)
            return [
                cell
                for each, cells in having
                for cell in (each.text(name) if name in each.texts else [""] * len(cells))
            ]

        def where(row: int) -> str:
            table, own_row = places[row]
            return f"{table.path.relative_to(self.folder)}, {table.where(own_row)}"

        levels = _levels(paths)
        split = self._split_level(levels)
        readers: dict[str, Any] = {name: partial(read, name) for table in tables for name in table.texts}
        readers |= {name: cells.copy for name, cells in levels.items()}
        usual = {"split": split} if split and "split" not in readers else {}
        texts = [name for name in readers if name != column_name(column)]
        return Listing(self.file, readers, texts, usual, where, paths)

    def _from_class_folders(self, files: list[str]) -> Listing:
        paths = [file[len(str(self.folder)) :].lstrip(os.sep) for file in files]
        levels = _levels(paths)
        split = self._split_level(levels)
        named = {column_name(name) for text in self.given.values() for name in text.split("+")}
        free = [name for name in levels if name != split and name not in named]
        usual = {"split": split} if split else {}
        if "label" not in self.given:
            usual["label"] = self._label_level(levels, free, split)
        return Listing.of(self.file, levels, usual=usual, where=lambda row: printable(paths[row]), paths=paths)

    def _label_level(self, levels: dict[str, list[str]], free: list[str], split: str | None) -> str:
        """The outermost that tells images apart. Folders within a class may be patients, places or the true classes."""
        if not free:
            advice = "Put the images of each class in a folder of its own, or give a table that lists them"
            raise InputError(f"{self.file} has no class folders. {advice}.")
        label, *inner = [name for name in free if len(set(levels[name])) > 1] or free
        places = set(zip(levels[split or label], levels[label], *(levels[name] for name in inner), strict=True))
        inside = {place[1:] for place in places if not split or spelt(place[0]) not in OOD_SPLITS}
        if len(inside) > len({place[0] for place in inside}):
            example = dict(zip([label, *inner], max(sorted(inside), key=all), strict=True))
            raise InputError(
                f"{self.file} has folders within folders: {listing(f'{name} is {example[name]!r}' for name in example)}"
                f", for one. Say which level is the label, and whether another is an environment or a source, as in "
                f"--columns label={inner[0]},env={label} or label={label},source={inner[0]}."
            )
        return label

    def _split_level(self, levels: dict[str, list[str]]) -> str | None:
        """A class may be called `train` too, but then it has neighbours that are no splits, and holds no folders."""
        if (given := column_name(self.given.get("split", ""))) in levels:
            return given
        columns = [*levels.values(), []]
        for name, cells, deeper in zip(levels, columns, columns[1:], strict=False):
            splits = set(filter(self._is_split, set(cells)))
            holds_folders = any(cell in splits and inner for cell, inner in zip(cells, deeper, strict=False))
            is_label = name == column_name(self.given.get("label", ""))
            if splits and not is_label and (holds_folders or splits == set(cells) - {""}):
                return name
        return None

    def _is_split(self, name: str) -> bool:
        return spelt(name) in SPLITS + OOD_SPLITS or name.casefold() in own_split_names(self.settings)


def _without_runs(files: list[str], top: Path) -> list[str]:
    """If spood's own output lies in the data's folder, its figures are no class."""
    runs = [Path(file).parent for file in files if file.endswith(f"{os.sep}run.json")]
    outs = {run if run.parent == top else run.parent for run in runs if run != top and (run / "outputs").is_dir()}
    prefixes = tuple(f"{out}{os.sep}" for out in outs)
    return [file for file in files if not file.startswith(prefixes)]


def _with_splits(table: Listing, splits: list[str]) -> Listing:
    return replace(table, readers=table.readers | {"split": splits.copy}, texts=[*table.texts, "split"])


def _levels(paths: list[str]) -> dict[str, list[str]]:
    """The folders around each image, from the outermost: `folder1`, `folder2` and so on."""
    folders = [path.replace("\\", "/").rpartition("/")[0] for path in paths]
    parts = {folder: printable(folder).split("/") if folder else [] for folder in set(folders)}
    by_level = zip_longest(*(parts[folder] for folder in folders), fillvalue="")
    return {f"folder{number}": list(cells) for number, cells in enumerate(by_level, 1)}


def _saved_shards(state: Path) -> list[Path]:
    """Those that `save_to_disk` wrote. Others beside them are the library's own cache."""
    try:
        return [state.parent / each["filename"] for each in json.loads(read_text(state))["_data_files"]]
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{state} does not list a data set's files. Save it again with `save_to_disk`.") from None


def _class_names_in_readme(folder: Path) -> dict[str, list[str]]:
    """From the data set's card, which lies one folder up if `folder` is one of its configurations."""
    card = next((place / "README.md" for place in (folder, folder.parent) if (place / "README.md").is_file()), None)
    if not card or not card.read_bytes().startswith(b"---"):
        return {}
    from huggingface_hub import metadata_load

    try:
        described = (metadata_load(card) or {}).get("dataset_info", [])
        configurations = described if isinstance(described, list) else [described]
        named = [each for each in configurations if each.get("config_name") == folder.name]
        if not named and not (len(configurations) == 1 and (card.parent == folder or folder.name == "data")):
            return {}
        found = {}
        for feature in (named or configurations)[0].get("features", []):
            if isinstance(kind := feature.get("dtype"), dict) and "class_label" in kind:
                names = kind["class_label"]["names"]
                ordered = names if isinstance(names, list) else [names[key] for key in sorted(names, key=int)]
                found[column_name(feature["name"])] = list(map(str, ordered))
        return found
    except Exception as error:  # YAML has errors of its own, and may hold anything
        raise InputError(f"Cannot read the class names at the top of {card}. Mend or remove that block.") from error
