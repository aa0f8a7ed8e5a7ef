import os
import shutil
import subprocess
import sys
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from generated_data import picture, pictures
from PIL import Image

from empirical.data import cache
from empirical.data.decoding import decode_batches
from empirical.data.image_sets import Images
from empirical.data.originals import from_files
from empirical.data.preprocessing import Preprocessing, resizer
from empirical.data.reading import images_in, list_files
from theory.support.errors import InputError


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SPOOD_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def opened(monkeypatch):
    """Counts the files that Pillow is given."""
    calls, real = Counter(), Image.open
    monkeypatch.setattr(Image, "open", lambda *args, **options: calls.update(["files"]) or real(*args, **options))
    return calls


def images(folder, resize=6, rows=None):
    originals = from_files(images_in(folder))
    rows = np.arange(len(originals)) if rows is None else np.array(rows)
    return Images(originals, rows, resizer(Preprocessing(resize=resize)))


def test_the_cache_gives_what_direct_decoding_does(tmp_path):
    folder = pictures(tmp_path / "a", 70, (9, 13))
    (direct,) = decode_batches(list_files([folder]), Preprocessing(resize=6))
    view = images(folder, rows=[69, 3, 40]).pixels()
    assert (view.shape, view.dtype, view.nbytes, len(view)) == ((3, 6, 6, 3), np.uint8, 324, 3)
    np.testing.assert_array_equal(view, direct[[69, 3, 40]])
    np.testing.assert_array_equal(view[np.array([2, 0])], direct[[40, 69]])
    assert view[1:].flags.writeable and view[0].flags.writeable and view[1:].flags.c_contiguous


def test_files_are_opened_once_for_their_size_and_once_for_their_pixels(tmp_path, opened):
    folder = pictures(tmp_path / "a", 40)
    with ThreadPoolExecutor(6) as threads:
        views = list(threads.map(lambda row: images(folder, rows=[0, row]).pixels()[:], range(6)))
    assert opened["files"] == 80
    assert all((view[0] == views[0][0]).all() for view in views)


def test_another_process_opens_no_image(tmp_path):
    folder = pictures(tmp_path / "a")
    script = (
        "import sys; from empirical.settings import Settings; from empirical.tasks import load_task;"
        "from PIL import Image; Image.open = Image.open if sys.argv[2] == 'first' else None;"
        "(ood,) = load_task(Settings(spurious_ood=(), nonspurious_ood=(sys.argv[1],))).ood.values();"
        "print(ood.control.fingerprint, ood.data.images.pixels()[:].sum(), ood.control.images.pixels()[:].sum())"
    )
    first, second = (
        subprocess.check_output([sys.executable, "-c", script, folder, run]) for run in ("first", "second")
    )
    assert first == second


def test_keys_follow_content_and_resizing_but_not_place(tmp_path):
    folder = pictures(tmp_path / "a")
    picture(folder / "0.png", (1, 1, 1))
    before = images(folder)
    assert before.pixels()[0].max() == 1
    assert images(shutil.copytree(folder, tmp_path / "b")).fingerprint == before.fingerprint
    assert images(folder, resize=(6, 6)).fingerprint != before.fingerprint

    status = (folder / "0.png").stat()
    os.utime(picture(folder / "0.png", (2, 2, 2)), ns=(status.st_atime_ns, status.st_mtime_ns))
    assert images(folder).fingerprint != before.fingerprint
    assert images(folder).pixels()[0].max() == 2


def test_a_file_that_changes_before_decoding_does_not_enter_the_cache(tmp_path):
    described = images(pictures(tmp_path / "a"))
    picture(tmp_path / "a" / "2.png", "red")
    with pytest.raises(InputError, match=r"2\.png changed"):
        described.pixels()
    assert not list(cache.folder().glob("*/pixels-*/*.npy"))


def test_a_damaged_entry_is_made_again_and_the_cache_is_private(tmp_path):
    folder = pictures(tmp_path / "a")
    expected = images(folder).pixels()[:]
    (entry,) = cache.folder().glob("*/pixels-*/array.npy")
    entry.write_bytes(entry.read_bytes()[:200])
    np.testing.assert_array_equal(images(folder).pixels(), expected)
    assert entry.parents[1].stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("when", ["header", "pixels"])
def test_a_failure_for_want_of_memory_is_not_remembered(tmp_path, monkeypatch, when):
    def fail(*_, **__):
        raise OSError("out of memory error")  # as Pillow's decoders report it

    folder = pictures(tmp_path / "a")
    if when == "pixels":
        images(folder)
    with monkeypatch.context() as short_of_memory, pytest.raises(InputError, match="out of memory"):
        short_of_memory.setattr(Image, "open", fail)
        images(folder).pixels()
    (direct,) = decode_batches(list_files([folder]), Preprocessing(resize=6))
    np.testing.assert_array_equal(images(folder).pixels(), direct)
    assert images(folder).sizes().all()


def test_a_full_disk_is_refused_before_decoding(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match="SPOOD_CACHE"):
        images(pictures(tmp_path / "a")).pixels()


def test_decoding_does_not_hold_the_set_in_memory(tmp_path):
    described = images(pictures(tmp_path / "a", 600), resize=200)
    tracemalloc.start()
    view = described.pixels()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < view.nbytes / 5
