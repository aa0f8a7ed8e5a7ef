"""Which OOD sets a run asks for, and their images: a task's own, a standard one by name, or any folder."""

import hashlib
import math
import warnings
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from empirical.data.cache import cached
from empirical.data.downloads import STANDARD_OOD
from empirical.data.duplicates import find_duplicates, tell_of_near_duplicates
from empirical.data.image_sets import UNKNOWN
from empirical.data.originals import drawn, from_files, stamp
from empirical.data.reading import images_in, printable
from empirical.data.sampling import sample
from empirical.tasks.base import Task
from empirical.tasks.examples import held_out
from empirical.tasks.splits import Selection, Splits
from theory.support.errors import InputError

EMPTIED = "emptied"  # the spurious set that `discovery` adds to any task


@dataclass(frozen=True)
class Request:
    type: str
    spec: str  # a name, or an absolute folder
    folder: bool


def requests(task: Task) -> list[Request]:
    """A bare word that names a set means that set. Anything else is a folder. A held-out class is always a set."""
    settings, own = task.settings, task.own_ood()
    defaults = own | dict.fromkeys(task.standard_ood, "nonspurious")
    found = []
    for kind, named in ("spurious", settings.spurious_ood), ("nonspurious", settings.nonspurious_ood):
        for text in [name for name in defaults if defaults[name] == kind] if named is None else map(str, named):
            if (kind, text) == ("spurious", EMPTIED) and text not in own:
                continue
            name = text if text in own else text.lower()
            if name in own or name in STANDARD_OOD:
                found.append(Request(kind, name, False))
            else:
                found.append(Request(kind, str(Path(text).expanduser().resolve()) if text else "", True))
    return list(dict.fromkeys(found + [Request("spurious", name, False) for name in held_out(settings)]))


def why_missing(request: Request, task: Task) -> str | None:
    spec, own, data_dir = request.spec, task.own_ood(), task.settings.data_dir
    if request.folder:
        advice = f"Give one, or one of: {', '.join(own | STANDARD_OOD)}."
        return None if spec and Path(spec).is_dir() else f"Unknown OOD set: {spec!r} is not a folder. {advice}"
    if spec in own or STANDARD_OOD[spec].find(data_dir):
        return None
    folder = f" For the folder of that name, write ./{spec}." if Path(spec).is_dir() else ""
    return STANDARD_OOD[spec].advice(data_dir) + folder


def gather(task: Task, splits: Splits, asked: list[Request]) -> dict[str, tuple[Request, Selection]]:
    """Every OOD set asked for, under a name of its own."""
    if twice := [spec for spec, count in Counter(request.spec for request in asked).items() if count > 1]:
        raise InputError(f"{twice[0]} is named as both spurious and non-spurious OOD. Choose one.")
    return {_name(request, asked): (request, _load(request, splits, task)) for request in asked}


def _name(request: Request, asked: list[Request]) -> str:
    """A folder goes by as much of the end of its path as sets it apart."""
    parts = Path(request.spec).parts
    others = [Path(other.spec).parts for other in asked if other != request]
    unique = (parts[-n:] for n in range(1, len(parts)) if all(other[-n:] != parts[-n:] for other in others))
    return printable("/".join(next(unique, [request.spec]))) if request.folder else request.spec


def _load(request: Request, splits: Splits, task: Task) -> Selection:
    spec, most = request.spec, task.settings.sample and math.ceil(task.settings.sample / 2)

    def thinned(chosen: Selection) -> Selection:
        return chosen[sample(len(chosen), most, "sample")].alone() if most else chosen

    if request.folder:
        chosen = read_folder(Path(spec), splits.envs, compared=True, most=most)
        same, near = find_duplicates([chosen.originals])
        tell_of_near_duplicates(chosen.originals, same, near)
        return replace(chosen, source=near)
    if spec in splits.own_ood:
        return splits.own_ood[spec]() if task.lists_examples else thinned(splits.own_ood[spec]())
    place = STANDARD_OOD[spec].locate(task.settings.data_dir)
    if Path(spec).is_dir() and not place.resolve().is_relative_to(Path(spec).resolve()):
        warnings.warn(f"{spec} means the standard set in {place}. For the folder, write ./{spec}.", stacklevel=2)
    return thinned(_svhn(place / STANDARD_OOD[spec].marks[0])) if spec == "svhn" else read_folder(place, (), most=most)


def read_folder(folder: Path, envs: tuple[str, ...], compared: bool = False, most: int | None = None) -> Selection:
    """An image's environment is known if a folder around it, up to the one given, is named after one."""
    paths = images_in(folder)
    if most:
        paths = [paths[row] for row in sample(len(paths), most, "sample")]
    index = {name.casefold(): env for env, name in enumerate(envs)}
    start = len(str(folder.parent))

    def env(path: str) -> int:
        *around, _ = path[start:].replace("\\", "/").casefold().split("/")
        return next((index[name] for name in reversed(around) if name in index), UNKNOWN)

    return Selection.of(from_files(paths, compared=compared), env=np.array([env(path) for path in paths]))


def _svhn(file: Path) -> Selection:
    def write(path: Path) -> None:
        from scipy.io import loadmat

        try:
            images = loadmat(file, variable_names=["X"])["X"].transpose(3, 0, 1, 2)
        except Exception as error:
            raise InputError(f"{file} is not SVHN ({error}). Delete it and run `spood data prepare svhn`.") from error
        np.save(path, np.ascontiguousarray(images, np.uint8))

    version = stamp([str(file)])
    images = cached(f"svhn-{version}", write)
    digest = cached(f"digest-{version}", lambda path: np.save(path, [hashlib.sha256(images.data).hexdigest()]))
    draw = np.asarray(images).__getitem__
    return Selection.of(drawn(str(digest[0]), np.arange(len(images)), 32, draw, "SVHN {}".format))
