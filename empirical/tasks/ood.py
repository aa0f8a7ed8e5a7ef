"""Which OOD sets a run asks for, and their images: a task's own, a standard one by name, or any folder."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from empirical.data.cache import cached
from empirical.data.downloads import STANDARD_OOD
from empirical.data.image_sets import UNKNOWN
from empirical.data.originals import drawn, from_files, stamp
from empirical.data.reading import images_in
from empirical.settings import Settings
from empirical.tasks.draft import Defaults, Draft, Part
from theory.support.errors import InputError


@dataclass(frozen=True)
class Request:
    type: str
    spec: str  # a name, or an absolute folder
    folder: bool


def requests(settings: Settings, own: Collection[str], defaults: Defaults) -> list[Request]:
    """A bare word that names a set means that set. Anything else is a folder."""
    found = []
    for kind, named in ("spurious", settings.spurious_ood), ("nonspurious", settings.nonspurious_ood):
        for text in map(str, defaults[kind] if named is None else named):
            name = text if text in own else text.lower()
            if name in own or name in STANDARD_OOD:
                found.append(Request(kind, name, False))
            else:
                found.append(Request(kind, str(Path(text).expanduser().resolve()) if text else "", True))
    return list(dict.fromkeys(found))


def missing(request: Request, own: Collection[str], data_dir: str) -> str | None:
    """Why this set cannot be had, if so."""
    if request.folder:
        names = ", ".join(dict.fromkeys([*own, *STANDARD_OOD]))
        there = request.spec and Path(request.spec).is_dir()
        return None if there else f"Unknown OOD set: {request.spec!r} is not a folder. Give one, or one of: {names}."
    if request.spec in own or STANDARD_OOD[request.spec].find(data_dir):
        return None
    folder = f" For the folder of that name, write ./{request.spec}." if Path(request.spec).is_dir() else ""
    return STANDARD_OOD[request.spec].advice(data_dir) + folder


def gather(draft: Draft, settings: Settings) -> dict[str, tuple[Request, Part]]:
    """Every OOD set asked for, under a name of its own."""
    asked = requests(settings, draft.own_ood, draft.default_ood)
    asked = list(dict.fromkeys(asked + [Request("spurious", name, False) for name in draft.held_out]))
    if lines := [line for request in asked if (line := missing(request, draft.own_ood, settings.data_dir))]:
        raise InputError(" ".join(lines))
    if twice := [spec for spec, count in Counter(request.spec for request in asked).items() if count > 1]:
        raise InputError(f"{twice[0]} is named as both spurious and non-spurious OOD. Choose one.")
    return {_name(request, asked): (request, _load(request, draft, settings.data_dir)) for request in asked}


def _name(request: Request, asked: list[Request]) -> str:
    """A folder goes by as much of the end of its path as sets it apart."""
    parts = Path(request.spec).parts
    others = [Path(other.spec).parts for other in asked if other != request]
    unique = (parts[-n:] for n in range(1, len(parts)) if all(other[-n:] != parts[-n:] for other in others))
    return "/".join(next(unique, [request.spec])) if request.folder else request.spec


def _load(request: Request, draft: Draft, data_dir: str) -> Part:
    spec = request.spec
    if request.folder:
        return _folder(Path(spec), draft.envs)
    if spec in draft.own_ood:
        return draft.own_ood[spec]()
    place = STANDARD_OOD[spec].locate(data_dir)
    if Path(spec).is_dir() and not place.resolve().is_relative_to(Path(spec).resolve()):
        warnings.warn(f"{spec} means the standard set in {place}. For the folder, write ./{spec}.", stacklevel=2)
    return _svhn(place / STANDARD_OOD[spec].marks[0]) if spec == "svhn" else _folder(place, ())


def _folder(folder: Path, envs: tuple[str, ...]) -> Part:
    """An image's environment is known if a folder around it, up to the one given, is named after one."""
    paths = images_in(folder)
    index = {name.casefold(): env for env, name in enumerate(envs)}
    start = len(str(folder.parent))

    def env(path: str) -> int:
        around = path[start:].replace("\\", "/").casefold().split("/")[-2::-1]
        return next((index[name] for name in around if name in index), UNKNOWN)

    return Part.of(from_files(paths), env=np.array([env(path) for path in paths]))


def _svhn(file: Path) -> Part:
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
    return Part.of(drawn(str(digest[0]), np.arange(len(images)), 32, np.asarray(images).__getitem__, "SVHN {}".format))
