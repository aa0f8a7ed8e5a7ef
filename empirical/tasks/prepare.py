"""Putting data sets in place, from the network or from an archive on disk. This is the only code that downloads."""

import gzip
import hashlib
import shutil
import sys
import tarfile
import tempfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from empirical.data.downloads import STANDARD_OOD, Source
from empirical.names import TASKS
from empirical.settings import Settings
from empirical.tasks.loading import task_module
from theory.support.errors import InputError, choose

TIMEOUT = 60  # seconds of silence after which a download is given up


@dataclass(frozen=True)
class Outcome:
    source: str
    status: str  # "present", "installed", "missing" (for the user to fetch) or "failed"
    detail: str  # where it lies, or what to do
    terms: str


def sources_of(dataset: str, data_dir: str, variant: str | None = None) -> list[Source]:
    """A standard OOD set, or all that a task needs with its default OOD sets; the task's own data comes first."""
    if variant is not None and dataset != "waterbirds":
        raise InputError(f"--variant does not apply to {dataset}. Leave it out.")
    if choose("dataset", dataset, [*TASKS, *STANDARD_OOD]) in STANDARD_OOD:
        return [STANDARD_OOD[dataset]]
    module, settings = task_module(dataset), Settings(dataset=dataset, data_dir=data_dir, variant=variant)
    ood = [name for names in module.ood_sets(settings)[1].values() for name in names]
    return module.needs(settings, ood) + [STANDARD_OOD[name] for name in ood if name in STANDARD_OOD]


def prepare(sources: Sequence[Source], data_dir: str | Path, archives: Sequence[Path] = ()) -> list[Outcome]:
    """Install what is not there yet. With `archives`, nothing is downloaded. A failed download stops no other."""
    local = _match(archives, sources)
    outcomes = []
    for source in sources:
        if place := source.find(data_dir):
            status, detail = "present", str(place)
        elif not source.urls or (archives and source not in local):
            status, detail = "missing", source.advice(data_dir)
        else:
            try:
                status, detail = "installed", str(_install(source, Path(data_dir).expanduser(), local.get(source)))
            except ConnectionError as error:
                status, detail = "failed", str(error)
        outcomes.append(Outcome(source.title, status, detail, source.terms))
    return outcomes


def _match(archives: Sequence[Path], sources: Sequence[Source]) -> dict[Source, Path]:
    """Tell whose each archive is by its checksum or its name, or else take it for the data set itself."""
    matched: dict[Source, Path] = {}
    for archive in archives:
        if not archive.is_file():
            raise InputError(f"The archive {archive} is not a file.")
        if not sources:
            raise InputError(f"This data set ships with spood, so it has no use for {archive}.")
        md5 = _md5(archive)
        by_sum = [source for source in sources if source.md5 == md5]
        by_name = [source for source in sources if any(url.endswith(f"/{archive.name}") for url in source.urls)]
        source = [*by_sum, *by_name, *sources][0]
        if not source.urls:
            raise InputError(f"spood does not unpack {source.title}. {source.by_hand.format(place=source.folder)}")
        if source in matched:
            raise InputError(f"Both {matched[source]} and {archive} would be {source.title}. Give one.")
        matched[source] = archive
    return matched


def _install(source: Source, data_dir: Path, archive: Path | None) -> Path:
    """Work in a hidden folder, and rename the result into place once it is whole."""
    home = data_dir / source.folder
    target = home / (source.marks[0] if source.single_file else source.layouts[0])
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / ".lock"):
        if place := source.find(data_dir):  # another process was quicker
            return place
        if target.is_dir() and any(target.iterdir()):
            raise InputError(f"{target} is there but does not hold {source.title}. Move it away and try again.")
        for leftover in home.glob(".partial-*"):  # of a process that was killed
            shutil.rmtree(leftover)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=home) as scratch:
            ready = _unpack(source, archive, Path(scratch)) if archive else _download(source, Path(scratch))
            target.parent.mkdir(parents=True, exist_ok=True)
            ready.replace(target)
    return source.locate(data_dir)


def _download(source: Source, scratch: Path) -> Path:
    import pooch

    failures = []
    for attempt, url in enumerate(source.urls):
        print(f"Downloading {source.title} ({source.terms}) from {url}", file=sys.stderr)
        folder = scratch / str(attempt)
        folder.mkdir()
        try:
            pooch.HTTPDownloader(progressbar=True, chunk_size=2**18, timeout=TIMEOUT)(url, folder / "download", None)
            return _unpack(source, folder / "download", folder, called="what it sent")
        except (OSError, InputError) as error:
            failures.append(f"{url}: {str(error).rstrip('.')}.")
    command = f"spood data prepare {source.prepare} --archive FILE"
    raise ConnectionError(f"{' '.join(failures)} Try again, or fetch the file yourself and run `{command}`.")


def _unpack(source: Source, archive: Path, scratch: Path, called: str | None = None) -> Path:
    """Check an archive and unpack it into `scratch`. Returns the file or folder to keep."""
    called = called or str(archive)
    with archive.open("rb") as file:
        if file.read(1024).removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<"):
            raise InputError(f"{called} is a web page, not {source.title}; a host at its quota may send one.")
    if source.md5 and (md5 := _md5(archive)) != source.md5:
        raise InputError(
            f"{called} has the checksum {md5}, but {source.title} has {source.md5}. "
            f"If you trust another copy, unpack it yourself into the data folder's {source.folder}/."
        )
    if source.single_file:
        return Path(shutil.copyfile(archive, scratch / source.marks[0]))
    try:
        with tarfile.open(archive) as tar:
            tar.extractall(scratch / "unpacked", filter="data")
            while tar.fileobj and tar.fileobj.read(2**20):  # gzip checks its own checksum only at the very end
                pass
    except tarfile.FilterError as error:
        raise InputError(f"{called} is unsafe: {error.tarinfo.name!r} is no plain file inside its folder.") from error
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{called} is cut short, damaged or not a tar archive.") from error
    unpacked = scratch / "unpacked"
    if place := source.find(unpacked) or (source.lies_in(unpacked) and unpacked):
        return place
    raise InputError(f"{called} does not hold {source.title}: it lacks {source.layouts[0]}/{source.marks[0]}.")


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()
