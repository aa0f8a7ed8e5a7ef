"""Putting data sets in place, from the network or from an archive on disk. This is the only code that downloads."""

import gzip
import hashlib
import shutil
import sys
import tarfile
import tempfile
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path, PureWindowsPath

from filelock import FileLock

from empirical.data.downloads import Download
from empirical.fingerprint import fingerprint
from empirical.progress import advancing, progress
from theory.support.errors import InputError

TIMEOUT = 60  # seconds of silence after which a connection counts as broken
PAUSES = (1.0, 4.0, 15.0)  # seconds before each further attempt
PASSING_FAULTS = (408, 429, 500, 502, 503, 504)  # HTTP statuses that are worth one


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
            ready = _unpack(download, archive, Path(scratch)) if archive else _fetch(download, home, Path(scratch))
            target.parent.mkdir(parents=True, exist_ok=True)
            ready.replace(target)
        for url in download.urls:
            _received(home, url).unlink(missing_ok=True)
    return download.locate(data_dir)


def _received(home: Path, url: str) -> Path:
    """Holds what has arrived from an address, until the data is in place."""
    return home / f".download-{fingerprint(url)}"


def _fetch(download: Download, home: Path, scratch: Path) -> Path:
    failures = []
    for attempt, url in enumerate(download.urls):
        print(f"Downloading {download.title} ({download.terms}) from {url}", file=sys.stderr)
        file, folder = _received(home, url), scratch / str(attempt)
        folder.mkdir()
        try:
            _receive(url, file)
        except OSError as error:
            failures.append(f"{url}: {str(error).rstrip('.')}.")
            continue
        try:
            return _unpack(download, file, folder, called="what it sent")
        except InputError as error:  # set aside, so that the next attempt starts afresh
            failures.append(f"{url}: {error} It is kept as {file.replace(home / f'rejected{file.name}')}.")
    command = f"{download.command} --archive FILE"
    raise ConnectionError(f"{' '.join(failures)} Try again to resume, or fetch the file yourself and run `{command}`.")


def _receive(url: str, file: Path) -> None:
    """Complete the file. It is given up only after several failures in a row that brought nothing new."""
    import requests

    file.touch()
    pauses, most = iter(PAUSES), file.stat().st_size
    while True:
        try:
            return _receive_rest(url, file)
        except requests.RequestException as error:
            if file.stat().st_size > most:
                pauses, most = iter(PAUSES), file.stat().st_size
            refused = error.response is not None and error.response.status_code not in PASSING_FAULTS
            if refused or (pause := next(pauses, None)) is None:
                raise
            time.sleep(pause)


def _receive_rest(url: str, file: Path) -> None:
    """If the file has changed on the server meanwhile, unpacking finds the checksum wrong."""
    import requests

    have = file.stat().st_size
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
        if have and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # nothing is left to send
            return
        response.raise_for_status()
        mode = "ab" if response.status_code == HTTPStatus.PARTIAL_CONTENT else "wb"
        with file.open(mode) as out, progress("Downloading", int(response.headers.get("Content-Length", 0))) as advance:
            for chunk in advancing(response.iter_content(2**16), advance):
                out.write(chunk)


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
    unpacked = scratch / "unpacked"
    try:
        with tarfile.open(archive) as tar:
            for entry in tar:
                if not _extract(tar, entry, unpacked):
                    raise InputError(f"{called} is unsafe: {entry.name!r} is no plain file inside its folder.")
            while tar.fileobj and tar.fileobj.read(2**20):  # gzip checks its own checksum only at the very end
                pass
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{called} is cut short, damaged or not a tar archive.") from error
    if place := download.find(unpacked) or (download.lies_in(unpacked) and unpacked):
        return place
    raise InputError(f"{called} does not hold {download.title}: it lacks {download.layouts[0]}/{download.marks[0]}.")


def _extract(tar: tarfile.TarFile, entry: tarfile.TarInfo, folder: Path) -> bool:
    """Write a plain file, without its owner or permissions. Returns False for a link or a way out.

    Python has its own filter for this only from 3.11.4.
    """
    name = PureWindowsPath(entry.name)  # which knows both slashes, and drives
    if name.anchor or ".." in name.parts or not (entry.isfile() or entry.isdir()):
        return False
    if entry.isfile() and (content := tar.extractfile(entry)):
        (folder / entry.name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / entry.name).open("wb") as file:
            shutil.copyfileobj(content, file)
    return True


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()
