import struct

import numpy as np
import pytest
from generated_data import picture
from PIL import Image

from empirical.data import cache
from empirical.data.decoding import decode_batches
from empirical.data.originals import from_files
from empirical.data.preprocessing import Preprocessing
from empirical.data.reading import BrokenImage, images_in, list_files, read_image
from theory.support.errors import InputError


def saved(image, path, **options):
    image.save(path, **options)
    return np.asarray(read_image(path))


@pytest.mark.parametrize(
    ("mode", "suffix"), [("P", "png"), ("P", "gif"), ("CMYK", "tif"), ("CMYK", "jpg"), ("RGBA", "png")]
)
def test_colours_survive_every_mode(tmp_path, mode, suffix):
    pixels = saved(Image.new("RGB", (8, 8), (204, 51, 0)).convert(mode), tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(pixels, np.broadcast_to([204, 51, 0], (8, 8, 3)), atol=2)


def test_grey_gets_three_channels(tmp_path):
    assert saved(Image.new("L", (1, 1), 77), tmp_path / "a.png").tolist() == [[[77, 77, 77]]]


@pytest.mark.parametrize(
    ("image", "options", "expected"),
    [
        (Image.new("RGBA", (1, 1), (255, 0, 0, 0)), {}, [255, 255, 255]),
        (Image.new("RGBA", (1, 1), (0, 255, 0, 0)), {}, [255, 255, 255]),
        (Image.new("RGBA", (1, 1), (0, 0, 255, 128)), {}, [127, 127, 255]),
        (Image.new("LA", (1, 1), (0, 0)), {}, [255, 255, 255]),
        (Image.new("P", (1, 1), 0), {"transparency": 0}, [255, 255, 255]),
    ],
)
def test_transparency_is_blended_onto_white(tmp_path, image, options, expected):
    assert saved(image, tmp_path / "a.png", **options).tolist() == [[expected]]


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_sixteen_bits_are_scaled(tmp_path, suffix):
    image = Image.fromarray(np.array([[0, 257, 16448, 32896, 65535]], np.uint16))
    assert saved(image, tmp_path / f"a.{suffix}")[0, :, 0].tolist() == [0, 1, 64, 128, 255]


def test_pixels_without_a_range_are_not_guessed_at(tmp_path):
    with pytest.raises(BrokenImage, match="no fixed range"):
        saved(Image.new("F", (2, 2), 0.5), tmp_path / "a.tif")


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_orientation_is_applied(tmp_path, suffix):
    exif, stored = Image.Exif(), np.zeros((4, 8, 3), np.uint8)
    exif[0x0112], stored[:, :4] = 6, 255
    pixels = saved(Image.fromarray(stored), tmp_path / f"a.{suffix}", exif=exif)
    assert pixels.shape == (8, 4, 3) and pixels[0].min() > 200 and pixels[-1].max() < 50
    assert from_files([str(tmp_path / f"a.{suffix}")]).sizes.tolist() == [[8, 4]]


def test_odd_metadata_does_not_spoil_a_picture(tmp_path):
    tags = [(274, 3, 1, b"\6"), (282, 2, 3, b"72")]  # an orientation, and a resolution that is typed as text
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + b"".join(struct.pack("<HHI4s", *tag) for tag in tags) + bytes(4)
    assert saved(Image.new("RGB", (12, 8)), tmp_path / "a.jpg", exif=exif).shape == (12, 8, 3)
    assert saved(Image.new("L", (1, 1), 9), tmp_path / "a.png", icc_profile=bytes(2**21)).tolist() == [[[9] * 3]]


def test_every_file_in_a_folder_is_an_image_or_gets_a_reason(tmp_path):
    page = Image.new("RGB", (8, 8))
    page.save(tmp_path / "phone.jpe", "MPO", save_all=True, append_images=[page])
    page.save(tmp_path / "stack.tif", save_all=True, append_images=[page] * 2)
    page.save(tmp_path / "camera.dng", "TIFF", tiffinfo={50706: b"\1\4\0\0"})
    page.save(tmp_path / "no-ending", "PNG")
    (tmp_path / "brain.nii").write_bytes(bytes(400))
    unread = {}
    (batch,) = decode_batches(list_files([tmp_path]), Preprocessing(resize=4), unread=unread)
    assert len(batch) == 2
    for path, reason in zip(sorted(unread), ["not a JPEG", "it is a camera's", "3 pages"], strict=True):
        assert reason in unread[path]
    with pytest.raises(BrokenImage, match="3 pages"):
        read_image(tmp_path / "stack.tif")
    with pytest.warns(UserWarning, match=r"Left out 2 of 5 files: .*brain\.nii.*camera\.dng"):
        assert len(images_in(tmp_path)) == 3  # the stack stays, so that it is refused


def test_listing_takes_any_case_and_ignores_hidden_entries(tmp_path):
    wanted = [picture(tmp_path / name) for name in ("A.JPG", "sub/deep/c.Png", "x.jpg")]
    picture(tmp_path / ".ipynb_checkpoints" / "x-checkpoint.jpg")
    for name in ".DS_Store", "._x.jpg":
        (tmp_path / name).write_bytes(b"\0\5")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    assert list_files([tmp_path]) == wanted
    assert list_files([wanted[2], str(tmp_path / "sub" / "deep")]) == [wanted[2], wanted[1]]


def test_listing_names_what_it_cannot_use(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        list_files([tmp_path])
    with pytest.raises(InputError, match="nothing does not exist"):
        list_files([tmp_path / "nothing"])


@pytest.mark.parametrize("size", [(50, 37), (37, 50), (33, 90), (12, 9), (20, 20)])
def test_resizing_agrees_with_torchvision(tmp_path, size):
    from torchvision import transforms

    path = picture(tmp_path / "a.png", size=size)
    for resize, steps in (20, [transforms.CenterCrop(20)]), ((20, 24), []):
        (ours,) = decode_batches([path], Preprocessing(resize=resize))
        expected = transforms.Compose([transforms.Resize(resize), *steps])(Image.open(path))
        np.testing.assert_allclose(ours[0].astype(int), np.asarray(expected), atol=1)


def test_batches_are_bounded_ordered_and_uncached(tmp_path, monkeypatch):
    monkeypatch.setenv("SPOOD_CACHE", str(tmp_path / "cache"))
    paths = [picture(tmp_path / f"{index}.png", (index, 0, 0)) for index in range(90)]
    batches = list(decode_batches(paths, Preprocessing(resize=4), batch_size=40))
    assert [len(batch) for batch in batches] == [40, 40, 10]
    assert np.concatenate(batches)[:, 0, 0, 0].tolist() == list(range(90))
    assert not cache.folder().exists()
    paths[1].write_bytes(b"")
    paths[80].write_bytes(b"text")
    with pytest.raises(InputError, match=r"2 image\(s\): .*1\.png.*80\.png"):
        list(decode_batches(paths, Preprocessing(resize=4), batch_size=40))
