import os
import sys

import numpy as np
import pytest
from generated_data import manifest, picture, pictures
from PIL import Image
from scipy.io import savemat

from empirical.data.image_sets import UNKNOWN
from empirical.settings import Settings
from empirical.tasks import load_task, missing_data
from theory.support.errors import InputError


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sets(*nonspurious, spurious=(), **settings):
    return load_task(Settings(spurious_ood=spurious, nonspurious_ood=nonspurious, **settings)).ood


@pytest.mark.parametrize(
    ("name", "folders", "suffix"),
    [
        ("lsun", ["lsun/LSUN_resize/LSUN_resize"], "jpg"),
        ("lsun", ["LSUN_resize/LSUN_resize"], "png"),
        ("isun", ["isun/iSUN/iSUN_patches"], "jpeg"),
        ("textures", ["textures/dtd/images/banded", "textures/dtd/images/woven"], "jpg"),
        ("textures", ["dtd/dtd/images/banded"], "jpg"),
    ],
)
def test_standard_folders(tmp_path, name, folders, suffix):
    for folder in folders:
        pictures(tmp_path / "data" / folder, 3, (32, 32), suffix)
    ood = sets(name.upper())[name]
    assert (ood.spec, ood.type) == (name, "nonspurious")
    assert ood.data.images.pixels().shape == (3 * len(folders), 28, 28, 3)


def test_svhn(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(32, 32, 3, 5), dtype=np.uint8)
    (file := tmp_path / "data" / "svhn" / "test_32x32.mat").parent.mkdir(parents=True)
    savemat(file, {"X": images, "y": np.ones((5, 1))})
    data = sets("svhn", protocol="released")["svhn"].data
    np.testing.assert_array_equal(data.images.pixels()[3], images[..., 3])
    savemat(file, {"X": images[..., ::-1]})
    assert sets("svhn", protocol="released")["svhn"].data.fingerprint != data.fingerprint
    file.write_text("<html>")
    with pytest.raises(InputError, match="is not SVHN"):
        sets("svhn")


def test_a_missing_set_stops_the_run_and_says_how_to_get_it():
    with pytest.raises(InputError, match="`spood data prepare svhn --data-dir 'my data'`"):
        sets("noise", "svhn", data_dir="my data")
    lines = missing_data(Settings(nonspurious_ood=("noise", "lsun", "isun", "nowhere")))
    assert len(lines) == 3 and "prepare lsun" in lines[0] and "not a folder" in lines[2]
    assert len(missing_data(Settings(dataset="waterbirds"))) == 5
    assert "Unknown dataset" in missing_data(Settings(dataset="absent.csv"))[0]
    with pytest.raises(InputError, match="not a folder"):
        sets("")


def test_naming_sets_replaces_only_those_of_their_type():
    assert list(load_task(Settings(nonspurious_ood=("noise", "noise"))).ood) == ["unseen-digits", "noise"]
    assert sets() == {}
    with pytest.raises(InputError, match="both spurious and non-spurious"):
        sets("noise", spurious=("noise",))


def test_a_folder_cannot_pass_for_a_standard_set(tmp_path):
    pictures(tmp_path / "textures")
    with pytest.raises(InputError, match=r"write \./textures"):
        sets("textures")
    assert sets("./textures")["textures"].spec == str(tmp_path / "textures")
    pictures(tmp_path / "data" / "textures" / "dtd" / "images" / "banded", suffix="jpg")
    with pytest.warns(UserWarning, match="means the standard set"):
        both = sets("textures", "./textures")
    assert [(name, ood.spec) for name, ood in both.items()] == [
        ("textures", "textures"),
        (f"{tmp_path.name}/textures", str(tmp_path / "textures")),
    ]


def test_folders_of_one_name_stay_apart_and_make_the_task_private(tmp_path):
    folders = tuple(pictures(tmp_path / site / "images") for site in "ab")
    assert list(sets(*folders)) == ["a/images", "b/images"]
    assert load_task(Settings()).public and not load_task(Settings(spurious_ood=folders)).public


def test_sub_folders_give_environments(tmp_path):
    for name in "Green/deep", "RED", "other":
        picture(tmp_path / "pink" / "set" / name / "red.png")
    assert sets("pink/set")["set"].data.env.tolist() == [1, 0, UNKNOWN]
    assert sets("pink/set/RED")["RED"].data.env.tolist() == [0]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_names_need_not_be_utf8(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    picture(tmp_path / "a.png").rename(pictures(tmp_path / "set", 1) / f"{name}.png")
    ((called, ood),) = sets((tmp_path / "set").rename(tmp_path / name)).items()
    assert called == r"caf\xe9" and ood.data.images.names()[1].endswith(r"caf\xe9.png")
    assert len(ood.data.images.pixels()) == 2 and list(sets(ood.spec)) == [called]


def test_a_half_cannot_be_empty(tmp_path):
    with pytest.raises(InputError, match="no images in its dev half"):
        sets(pictures(tmp_path / "one", 1), half="dev")


@pytest.mark.parametrize("resize", [None, 8])
def test_the_control_is_test_images_put_through_the_sets_sizes(tmp_path, resize):
    rows = [(split, label, env, 3 + (label == env)) for split in ("train", "test") for label in "ab" for env in "ab"]
    small, same = pictures(tmp_path / "small", size=(2, 4)), pictures(tmp_path / "same")
    also_small = pictures(tmp_path / "also", 7, (2, 4))
    task = load_task(
        Settings(
            dataset=manifest(tmp_path, rows), input_size=8, resize=resize, nonspurious_ood=(small, also_small, same)
        )
    )
    control = task.ood["small"].control
    assert task.ood["same"].control.fingerprint == task.test.fingerprint
    assert task.ood["also"].control.fingerprint == control.fingerprint != task.test.fingerprint
    np.testing.assert_array_equal(control.weight, task.test.weight)
    shrunk = Image.open(control.images.names()[5]).resize((2, 2 if resize else 4), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(control.images.pixels()[5], shrunk.resize((8, 8), Image.Resampling.BILINEAR))


def test_the_control_has_the_sets_mix_of_sizes(tmp_path):
    pictures(tmp_path / "mixed" / "a", 1, (10, 10))
    pictures(tmp_path / "mixed" / "b", 3, (20, 20))
    sizes = sets("mixed")["mixed"].control.images.sizes()
    assert np.unique(sizes[:, 0], return_counts=True)[1].tolist() == [250, 750]
