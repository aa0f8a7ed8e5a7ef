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

from empirical.data.downloads import Download
from theory.support.errors import InputError

TIMEOUT = 60  # seconds of silence after which a download is given up


@dataclass(frozen=True)
class Prepared:
    source: str  # the title of the download
    status: str  # "present", "installed", "missing" (for the user to fetch) or "failed"
    detail: str  # where it lies, or what to do
    terms: str


def prepare(downloads: Sequence[Download], data_dir: str | Path, archives: Sequence[Path] = ()) -> list[Prepared]:
    """Install what is not there yet. With `archives`, nothing is downloaded. A failed download stops no other."""
    local = _match(archives, downloads)
    outcomes = []
    for download in downloads:
        if place := download.find(data_dir):
            status, detail = "present", str(place)
        elif not download.urls or (archives and download not in local):
            status, detail = "missing", download.advice(data_dir)
        else:
            try:
                status, detail = "installed", str(_install(download, Path(data_dir).expanduser(), local.get(download)))
            except ConnectionError as error:
                status, detail = "failed", str(error)
        outcomes.append(Prepared(download.title, status, detail, download.terms))
    return outcomes


def _match(archives: Sequence[Path], downloads: Sequence[Download]) -> dict[Download, Path]:
    """Tell whose each archive is by its checksum or its name, or else take it for the data set itself."""
    matched: dict[Download, Path] = {}
    for archive in archives:
        if not archive.is_file():
            raise InputError(f"The archive {archive} is not a file.")
        if not downloads:
            raise InputError(f"This data set ships with spood, so it has no use for {archive}.")
        md5 = _md5(archive)
        by_sum = [download for download in downloads if download.md5 == md5]
        by_name = [download for download in downloads if any(url.endswith(f"/{archive.name}") for url in download.urls)]
        download = [*by_sum, *by_name, *downloads][0]
        if not download.urls:
            raise InputError(f"spood cannot unpack {download.title}. {download.by_hand.format(place=download.folder)}")
        if download in matched:
            raise InputError(f"Both {matched[download]} and {archive} would be {download.title}. Give one.")
        matched[download] = archive
    return matched


def _install(download: Download, data_dir: Path, archive: Path | None) -> Path:
    """Work in a hidden folder, and rename the result into place once it is whole."""
    home = data_dir / download.folder
    target = home / (download.marks[0] if download.single_file else download.layouts[0])
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / ".lock"):
        if place := download.find(data_dir):  # another process was quicker
            return place
        if target.is_dir() and any(target.iterdir()):
            raise InputError(f"{target} is there but does not hold {download.title}. Move it away and try again.")
        for leftover in home.glob(".partial-*"):  # of a process that was killed
            shutil.rmtree(leftover)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=home) as scratch:
            ready = _unpack(download, archive, Path(scratch)) if archive else _fetch(download, Path(scratch))
            target.parent.mkdir(parents=True, exist_ok=True)
            ready.replace(target)
    return download.locate(data_dir)


def _fetch(download: Download, scratch: Path) -> Path:
    import pooch

    failures = []
    for attempt, url in enumerate(download.urls):
        print(f"Downloading {download.title} ({download.terms}) from {url}", file=sys.stderr)
        folder = scratch / str(attempt)
        folder.mkdir()
        try:
            pooch.HTTPDownloader(progressbar=True, chunk_size=2**18, timeout=TIMEOUT)(url, folder / "download", None)
            return _unpack(download, folder / "download", folder, called="what it sent")
        except (OSError, InputError) as error:
            failures.append(f"{url}: {str(error).rstrip('.')}.")
    command = f"{download.command} --archive FILE"
    raise ConnectionError(f"{' '.join(failures)} Try again, or fetch the file yourself and run `{command}`.")


def _unpack(download: Download, archive: Path, scratch: Path, called: str | None = None) -> Path:
    """Check an archive and unpack it into `scratch`. Returns the file or folder to keep."""
    called = called or str(archive)
    with archive.open("rb") as file:
        if file.read(1024).removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<"):
            raise InputError(f"{called} is a web page, not {download.title}; a host at its quota may send one.")
    if download.md5 and (md5 := _md5(archive)) != download.md5:
        raise InputError(
            f"{called} has the checksum {md5}, but {download.title} has {download.md5}. "
            f"If you trust another copy, unpack it yourself into the data folder's {download.folder}/."
        )
    if download.single_file:
        return Path(shutil.copyfile(archive, scratch / download.marks[0]))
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
    if place := download.find(unpacked) or (download.lies_in(unpacked) and unpacked):
        return place
    raise InputError(f"{called} does not hold {download.title}: it lacks {download.layouts[0]}/{download.marks[0]}.")


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()
