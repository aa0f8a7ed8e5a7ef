"""The user's own code in a run: what it was when the run was made, and whether it still is."""

from collections.abc import Collection, Iterable
from pathlib import Path

from empirical.code_files import code_digest, locate
from empirical.file_reads import current_digest
from empirical.importing import files_read
from empirical.models.loader import loader_for
from empirical.settings import Settings
from empirical.specs import Spec
from empirical.store.folder import read_json, write_json
from theory.support.errors import InputError

Reads = dict[str, dict[str, str]]  # for each setting, the files that its code read, with their digests


def code_in(settings: Settings, names: Collection[str]) -> dict[str, Spec]:
    """The user's code among these settings."""
    texts = {name: getattr(settings, name) for name in names}
    if "arch" in texts:
        texts["arch"] = loader_for(settings.arch).code()
    if "dataset" in texts:
        try:
            locate(Spec.parse(settings.dataset).name)
        except InputError:  # a name or a path, which may hold a colon
            del texts["dataset"]
    specs = {name: Spec.parse(text) for name, text in texts.items() if text}
    return {name: spec for name, spec in specs.items() if not spec.built_in}


def shaping_code(settings: Settings, audit: bool) -> dict[str, Spec]:
    """The user's code that shapes the network or its input."""
    return code_in(settings, ["arch", "transform"] if audit else ["arch", "transform", "objective"])


def digests(code: dict[str, Spec]) -> dict[str, str]:
    return {name: code_digest(spec.name) for name, spec in code.items()}


def read_reads(folder: Path) -> Reads:
    return read_json(folder / "reads.json") if (folder / "reads.json").exists() else {}


def note_reads(folder: Path, code: dict[str, Spec]) -> Reads:
    """Add the files that the code has read to the folder's list. One beside the code is named from there."""
    stored, reads = read_reads(folder), {}
    for name, spec in code.items():
        root, files = locate(spec.name)[0], files_read(spec.name) | _named_in_options(spec)
        found = {(f.relative_to(root) if f.is_relative_to(root) else f).as_posix(): files[f] for f in files}
        if known := found | stored.get(name, {}):
            reads[name] = known
    if stored | reads != stored:
        write_json(folder / "reads.json", stored | reads)
    return stored | reads


def changed_reads(folder: Path, code: dict[str, Spec]) -> list[Path]:
    """The files that the code read for this folder, and that are no longer the same."""
    then: dict[Path, str] = {}
    for name, files in read_reads(folder).items():
        if name in code:
            then |= {locate(code[name].name)[0] / file: digest for file, digest in files.items()}
    return [file for file, digest in then.items() if current_digest(file) != digest]


def contents(reads: Reads) -> list[str]:
    return sorted(digest for files in reads.values() for digest in files.values())


def _named_in_options(spec: Spec) -> dict[Path, str]:
    files: Iterable[Path] = (Path(value).absolute() for value in spec.options.values() if isinstance(value, str))
    return {file: digest for file in files if (digest := current_digest(file))}
