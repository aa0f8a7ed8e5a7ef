import hashlib
import io
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from empirical.data.downloads import CELEBA, CUB, CUB_MASKS, STANDARD_OOD, WATERBIRDS
from empirical.data.fetching import prepare
from empirical.tasks.loading import downloads_of
from theory.support.errors import InputError

TOP = "waterbird_complete95_forest2water2"


def archive(*names, link=None, size=5000):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name in names:
            entry = tarfile.TarInfo(name)
            entry.size = size
            tar.addfile(entry, io.BytesIO(np.random.default_rng(0).bytes(entry.size)))
        if link:
            entry = tarfile.TarInfo(f"{TOP}/link")
            entry.type, entry.linkname = tarfile.SYMTYPE, link
            tar.addfile(entry)
    return buffer.getvalue()


GOOD = archive(f"{TOP}/metadata.csv", f"{TOP}/001.Bird/1.jpg")


class Host(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path not in self.server.files:
            return self.send_error(404)
        content, promised = self.server.files[self.path]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if self.server.resumes else 0
        if start and start >= promised:
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(promised - start))
        self.end_headers()
        self.server.sent += len(sent := content[start:][: self.server.most])
        return self.wfile.write(sent)

    def log_message(self, *_):
        pass


@pytest.fixture
def host():
    with ThreadingHTTPServer(("127.0.0.1", 0), Host) as server:
        server.files, server.requests = {}, []
        server.resumes, server.most, server.sent = True, None, 0

        def offer(content, promised=None):
            path = f"/{len(server.files)}"
            server.files[path] = content, promised or len(content)
            return f"http://127.0.0.1:{server.server_port}{path}"

        server.offer = offer
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def left_in(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file() and path.name != ".lock")


@pytest.mark.parametrize(
    ("source", "content"),
    [
        (WATERBIRDS, GOOD),
        (
            CUB,
            archive(
                "attributes.txt", *(f"CUB_200_2011/{n}" for n in ("images.txt", "train_test_split.txt", "images/a/b"))
            ),
        ),
        (CUB_MASKS, archive("segmentations/001.Bird/1.png")),
        (STANDARD_OOD["svhn"], b"MATLAB 5.0"),
        (STANDARD_OOD["lsun"], archive("LSUN_resize/LSUN_resize/1.jpg")),
        (STANDARD_OOD["isun"], archive("iSUN/iSUN_patches/1.jpeg")),
        (STANDARD_OOD["textures"], archive("dtd/images/banded/1.jpg", "dtd/labels/a.txt")),
    ],
    ids=lambda value: getattr(value, "title", "") if not isinstance(value, bytes) else "",
)
def test_each_source_is_downloaded_once(host, tmp_path, source, content):
    source = replace(source, urls=(host.offer(content),), md5=hashlib.md5(content).hexdigest())
    assert [prepare([source], tmp_path)[0].status for _ in range(2)] == ["installed", "present"]
    assert len(host.requests) == 1
    assert source.find(tmp_path) == tmp_path / source.folder / source.layouts[0]
    assert not list(tmp_path.rglob(".partial*"))


@pytest.mark.parametrize(
    ("content", "promised", "md5", "message"),
    [
        (GOOD, None, "0" * 32, "has the checksum"),
        (b"\n<!DOCTYPE html><title>Quota exceeded</title>", None, "0" * 32, "is a web page"),
        (b"<html>", None, None, "is a web page"),
        (GOOD[:3000], len(GOOD), None, "Connection broken"),
        (GOOD[:3000], None, None, "cut short"),
        (GOOD[:-4], None, None, "cut short"),
        (GOOD[:3000] + bytes([GOOD[3000] ^ 1]) + GOOD[3001:], None, None, "damaged"),
        (b"", None, None, "not a tar archive"),
        (archive(f"{TOP}/metadata.csv", "../../../escaped"), None, None, "unsafe: '../../../escaped'"),
        (archive(f"{TOP}/metadata.csv", link="../../../.."), None, None, "unsafe"),
        (archive(f"{TOP}/metadata.csv", "..\\escaped"), None, None, "unsafe"),
        (archive("other/file"), None, None, "does not hold Waterbirds"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_download_installs_nothing_and_can_be_repeated(host, tmp_path, content, promised, md5, message):
    (outcome,) = prepare([replace(WATERBIRDS, urls=(host.offer(content, promised),), md5=md5)], tmp_path / "data")
    assert outcome.status == "failed" and message in outcome.detail and "--archive FILE" in outcome.detail
    assert [name.partition("-")[0] for name in left_in(tmp_path)] in ([".download"], ["rejected.download"])
    assert prepare([replace(WATERBIRDS, urls=(host.offer(GOOD),))], tmp_path / "data")[0].status == "installed"


LARGE = archive(f"{TOP}/metadata.csv", size=10**6)


def test_a_connection_that_keeps_breaking_is_resumed(host, tmp_path):
    host.most = 2**17
    assert prepare([replace(WATERBIRDS, urls=(host.offer(LARGE),))], tmp_path)[0].status == "installed"
    assert host.sent == len(LARGE) and left_in(tmp_path) == ["metadata.csv"]


@pytest.mark.parametrize("resumes", [True, False])
def test_the_next_command_goes_on_from_a_download_that_was_cut(host, tmp_path, resumes):
    download, cut = replace(WATERBIRDS, urls=(host.offer(LARGE[: 14 * 2**16], len(LARGE)),)), 14 * 2**16
    assert prepare([download], tmp_path)[0].status == "failed"
    host.files["/0"], host.sent, host.resumes = (LARGE, len(LARGE)), 0, resumes
    assert prepare([download], tmp_path)[0].status == "installed"
    assert host.sent == (len(LARGE) - cut if resumes else len(LARGE))


def test_a_download_outlives_a_failure_to_unpack_it(host, tmp_path, monkeypatch):
    download = replace(WATERBIRDS, urls=(host.offer(GOOD),))
    with monkeypatch.context() as broken, pytest.raises(TypeError):
        broken.setattr(tarfile, "open", None)
        prepare([download], tmp_path)
    for name in "FilterError", "data_filter", "TarFile.extractall":  # as before Python 3.11.4
        monkeypatch.delattr(f"tarfile.{name}", raising=False)
    assert prepare([download], tmp_path)[0].status == "installed" and host.sent == len(GOOD)


def test_an_absolute_name_in_an_archive_is_refused(tmp_path):
    (file := tmp_path / "mine.tgz").write_bytes(archive(f"{TOP}/metadata.csv", str(tmp_path / "escaped")))
    with pytest.raises(InputError, match="unsafe"):
        prepare([WATERBIRDS], tmp_path / "data", [file])
    assert left_in(tmp_path) == ["mine.tgz"]


def test_a_dead_host_stops_neither_a_mirror_nor_another_source(host, tmp_path):
    good = host.offer(GOOD)
    sources = [replace(CUB, urls=(good + "-gone",)), CELEBA, replace(WATERBIRDS, urls=(good + "-gone", good))]
    outcomes = prepare(sources, tmp_path)
    assert [outcome.status for outcome in outcomes] == ["failed", "missing", "installed"]
    assert "404" in outcomes[0].detail and str(tmp_path / "celeba") in outcomes[1].detail


def test_several_at_once_download_once(host, tmp_path):
    source = replace(WATERBIRDS, urls=(host.offer(GOOD),))
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda _: prepare([source], tmp_path), range(3)))
    assert len(host.requests) == 1 and left_in(tmp_path) == ["1.jpg", "metadata.csv"]


@pytest.mark.parametrize("inside", [f"{TOP}/", f"waterbirds/{TOP}/", "./"])
def test_a_local_archive_replaces_every_download(tmp_path, inside):
    (file := tmp_path / "mine.tgz").write_bytes(archive(f"{inside}metadata.csv"))
    outcomes = prepare(downloads_of("waterbirds", tmp_path / "data"), tmp_path / "data", [file])
    assert [outcome.status for outcome in outcomes] == ["installed"] + ["missing"] * 4
    assert (tmp_path / "data" / "waterbirds" / TOP / "metadata.csv").exists() and file.exists()


def test_a_local_archive_is_checked_too(tmp_path):
    (file := tmp_path / "iSUN.tar.gz").write_bytes(GOOD)
    with pytest.raises(InputError, match="but iSUN has"):
        prepare(downloads_of("waterbirds", tmp_path), tmp_path, [file])
    with pytest.raises(InputError, match="is not a file"):
        prepare([WATERBIRDS], tmp_path, [tmp_path / "absent"])


def test_a_users_files_are_never_replaced(host, tmp_path):
    (tmp_path / "waterbirds" / TOP).mkdir(parents=True)
    (tmp_path / "waterbirds" / TOP / "notes.txt").touch()
    with pytest.raises(InputError, match="Move it away"):
        prepare([replace(WATERBIRDS, urls=(host.offer(GOOD),))], tmp_path)
    assert left_in(tmp_path) == ["notes.txt"] and not host.requests
