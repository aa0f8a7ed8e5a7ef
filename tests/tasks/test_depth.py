"""Images of more than 8 bits."""

import json
import struct
import zlib
from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image

from empirical.data.decoding import decode_batches
from empirical.data.depth import Depth
from empirical.data.preprocessing import Augmentation, Preprocessing
from empirical.data.reading import BrokenImage, read_image, read_stored
from empirical.settings import Settings
from empirical.tasks import load_task
from theory.support.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:Reading the 16-bit files")

SHADES = np.random.default_rng(0).integers(200, size=(16, 4, 4, 3)) // np.arange(1, 17).reshape(-1, 1, 1, 1) ** 0.5
SHADES = SHADES.astype(np.uint8)  # ever darker, which a range fitted to each image would undo


def png(path, levels):
    """Pillow cannot write 16-bit colour."""

    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    height, width, bands = np.atleast_3d(levels).shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[bands], 0, 0, 0)
    rows = np.frombuffer(levels.astype(">u2").tobytes(), np.uint8).reshape(height, -1)
    filtered = b"".join(b"\2" + row.tobytes() for row in np.diff(rows, axis=0, prepend=np.uint8(0)))
    path.parent.mkdir(parents=True, exist_ok=True)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(filtered)) + chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    return path


def tiff(path, content, bits, photometric, bands=1, compress=False, more=()):
    """Two pixels side by side."""
    content = zlib.compress(content) if compress else content
    content += bytes(len(content) % 2)
    tags = {256: 2, 257: 1, 258: bits, 259: 8 if compress else 1, 262: photometric, 273: 8, 277: bands}
    tags |= {278: 1, 279: len(content), **dict(more)}
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in sorted(tags.items()))
    path.write_bytes(
        b"II*\0" + struct.pack("<I", 8 + len(content)) + content + bytes([len(tags), 0]) + entries + bytes(4)
    )
    return path


def at_bits(shades, bits):
    return np.rint(shades / 255 * (2**bits - 1)).astype(np.uint16)


def scans(folder, bits, colour=False):
    rows = ["path,split,label,env"]
    for n, shades in enumerate(SHADES):
        png(folder / f"{n}.png", at_bits(shades if colour else shades[..., 0], bits))
        rows.append(f"{n}.png,test,{n % 2},{n // 2 % 2}")
    (folder / "scans.csv").write_text("\n".join(rows))
    return folder / "scans.csv"


def audit(file, **settings):
    told = {} if "transform" in settings else {"input_size": 4, "mean": (0.5,), "std": (0.5,)}
    return load_task(Settings(dataset=file, classes=("0", "1"), **told, **settings), audit=True)


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_data_set_has_one_range_which_new_images_get_too(tmp_path, bits, colour):
    task = audit(scans(tmp_path, bits, colour))
    expected = SHADES if colour else SHADES[..., :1].repeat(3, axis=3)
    np.testing.assert_array_equal(task.test.images.pixels(), expected)
    stored = Preprocessing.from_json(json.loads(json.dumps(asdict(task.preprocessing))))
    assert stored == task.preprocessing and stored.depth.white == 2**bits - 1
    (darkest,) = decode_batches([tmp_path / "15.png"], stored)
    np.testing.assert_array_equal(darkest[0], expected[15])


def test_the_range_is_told_and_can_be_given(tmp_path):
    file = scans(tmp_path, 12)
    with pytest.warns(UserWarning, match="as 12-bit images"):
        found = audit(file)
    given = audit(file, bit_depth=16)
    assert (given.test.images.pixels()[:][..., 0] == np.rint(at_bits(SHADES[..., 0], 12) / 257)).all()
    assert given.test.fingerprint != found.test.fingerprint
    assert "depth" in found.preprocessing.key() and "depth" not in given.preprocessing.key()
    with pytest.raises(InputError, match="greater --bit-depth"):
        audit(file, bit_depth=10)


def test_a_burnt_in_mark_does_not_darken_the_set(tmp_path):
    file, levels = scans(tmp_path, 12), at_bits(SHADES[0, ..., 0], 12)
    levels[0, 0] = 65535
    png(tmp_path / "0.png", levels)
    pixels = audit(file).test.images.pixels()[:]
    assert pixels[0, 0, 0, 0] == 255 and (pixels[1:, ..., 0] == SHADES[1:, ..., 0]).all()


def test_images_from_elsewhere_may_have_another_depth(tmp_path):
    file, shades = scans(tmp_path / "id", 12), 255 - SHADES[0, ..., 0]
    sets = {bits: png(tmp_path / f"{bits}" / "a.png", at_bits(shades, bits)).parent for bits in (12, 14, 16)}
    (tmp_path / "8").mkdir()
    Image.fromarray(shades).save(tmp_path / "8" / "a.png")
    task = audit(file, spurious_ood=(tmp_path / "8", sets[12], sets[16]))
    for name, ood in task.ood.items():
        (new,) = decode_batches([tmp_path / name / "a.png"], task.preprocessing)
        assert (ood.data.images.pixels()[0][..., 0] == shades).all() and (new[0, ..., 0] == shades).all()
    with pytest.raises(InputError, match="the task's images have 12 bits"):
        audit(file, spurious_ood=(sets[14],))
    with pytest.raises(InputError, match=r"a\.png \(it has 16-bit levels up to 4,0\d\d, but the task's images have 8"):
        list(decode_batches([sets[12] / "a.png"], Preprocessing(resize=4)))


@pytest.mark.parametrize("colour", [False, True])
def test_a_transform_gets_the_full_depth(tmp_path, colour):
    (tmp_path / "steps.py").write_text(
        "import numpy as np\ndef prepare(image): return np.atleast_3d(image)[:2, :2].transpose(2, 0, 1) / 4096\n"
    )
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (3, 3), "white").save(tmp_path / "photos" / "a.png")
    file = scans(tmp_path / "id", 12, colour)
    task = audit(file, transform=f"{tmp_path}/steps.py:prepare", nonspurious_ood=(tmp_path / "photos",))
    levels = at_bits(SHADES[:, :2, :2, : 3 if colour else 1], 12)
    np.testing.assert_array_equal(task.test.images.pixels()[:] * 4096, levels)
    np.testing.assert_array_equal(
        next(decode_batches([file.parent / "9.png"], task.preprocessing))[0] * 4096, levels[9]
    )
    assert (task.ood["photos"].data.images.pixels()[:] * 4096 == 4095).all()
    assert task.ood["photos"].control.images.pixels()[:].mean() * 4096 == pytest.approx(levels.mean(), rel=0.1)
    assert task.preprocessing.std == pytest.approx((1, 1, 1), abs=1e-3)


def test_a_tiff_is_shown_as_it_declares(tmp_path):
    twelve = tiff(tmp_path / "a.tif", bytes([0x80, 0x0F, 0xFF]), 12, 1)
    inverted = tiff(tmp_path / "b.tif", struct.pack("<2H", 0, 65535), 16, 0)
    assert np.asarray(read_image(twelve))[0, :, 0].tolist() == [128, 255]
    assert np.asarray(read_image(inverted))[0, :, 0].tolist() == [255, 0]


def test_every_bit_of_deep_colour_is_read(tmp_path):
    levels = np.array([[[1, 258, 4095], [65535, 256, 0]]], np.uint16)
    (tmp_path / "a.ppm").write_bytes(b"P6 2 1 65535\n" + levels.astype(">u2").tobytes())
    files = [tiff(tmp_path / f"{each}.tif", levels.astype("<u2").tobytes(), 16, 2, 3, each) for each in (False, True)]
    for file in *files, tmp_path / "a.ppm", png(tmp_path / "a.png", levels):
        np.testing.assert_array_equal(read_stored(file).levels, levels)
    with pytest.raises(BrokenImage, match="in planes"):
        read_stored(tiff(tmp_path / "planes.tif", bytes(12), 16, 2, 3, True, {284: 2}))


@pytest.mark.parametrize("bands", [2, 4])
def test_deep_transparency_is_blended_onto_white(tmp_path, bands):
    levels = np.full((1, 2, bands), 16448, np.uint16)
    levels[0, :, -1] = 65535, 0
    assert np.asarray(read_image(png(tmp_path / "a.png", levels))).tolist() == [[[64] * 3, [255] * 3]]


def test_a_first_release_record_means_flips_and_the_full_range():
    stored = {"resize": 256, "crop": 224, "mean": [0.5] * 3, "std": [0.5] * 3, "transform": None}
    stored["augmentation"] = {"area": [0.7, 1.0], "aspect": [3 / 4, 4 / 3]}
    read = Preprocessing.from_json(stored)
    assert (read.augmentation, read.depth) == (Augmentation(flip=True), Depth(white=65535))
    assert json.loads(json.dumps(read.key())) == stored
