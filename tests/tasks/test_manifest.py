import json
import shutil

import numpy as np
import pytest
from generated_data import counts, manifest, picture, pictures
from PIL import Image
from typer.testing import CliRunner

from empirical.data.image_sets import UNKNOWN
from empirical.data.preprocessing import Augmentation, Preprocessing
from empirical.settings import Settings
from empirical.tasks import load_task, missing_data
from spood.data import app
from theory.support.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:The .* split has no image")

TRAIN = [
    ("train", "01", "north", 20),
    ("train", "01", "south", 10),
    ("train", "NA", "north", 5),
    ("train", "NA", "south", 5),
]
TEST = [("test", "01", "north", 6), ("test", "01", "south", 2), ("test", "NA", "north", 2), ("test", "NA", "south", 2)]
OOD = [("spurious", "", "South", 2), ("nonspurious", "cars", "", 2), ("nonspurious", "trees", "east", 2)]
TOLD = {"classes": ("NA", "01"), "input_size": 8, "mean": (0.5,), "std": (0.25,)}


@pytest.fixture
def file(tmp_path):
    return manifest(tmp_path, TRAIN + TEST + OOD)


def load(file, **settings):
    return load_task(Settings(dataset=file, **{"input_size": 8} | settings))


def audit(file, **settings):
    return load_task(Settings(dataset=file, **TOLD | settings), audit=True)


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


def essence(task):
    sets = [task.train, task.val, task.test, *(ood.data for ood in task.ood.values())]
    return task.classes, task.envs, list(task.ood), task.origin, [images.fingerprint for images in sets]


def test_a_manifest_is_a_task(file):
    task = load(file, input_size=None)
    assert (task.name, task.classes, task.envs, task.r) == ("task", ("01", "NA"), ("north", "south"), None)
    assert (task.pretrained, task.public, task.as_in_paper) == (True, False, False)
    assert task.preprocessing == Preprocessing(resize=256, crop=224, augmentation=None)
    assert (counts(task.train), counts(task.val)) == ([[16, 8], [4, 4]], [[4, 2], [1, 1]])
    assert not set(task.train.images.names()) & set(task.val.images.names())
    assert np.bincount(2 * task.test.y + task.test.env, task.test.weight) == pytest.approx([4, 4, 2, 2])
    assert {name: (ood.type, ood.data.env.tolist()) for name, ood in task.ood.items()} == {
        "spurious": ("spurious", [1, 1]),
        "cars": ("nonspurious", [UNKNOWN] * 2),
        "trees": ("nonspurious", [UNKNOWN] * 2),
    }


def test_an_environment_favours_the_class_that_it_is_most_typical_of(file, tmp_path):
    assert load(file).favours == (0, 1)  # most of the south is "01", but only because that class is large
    even = manifest(tmp_path / "even", [("train", "01", env, 9) for env in ("north", "south")] + TRAIN[2:] + TEST)
    assert load(even).favours == (UNKNOWN, UNKNOWN)
    assert load(file, classes=("NA", "01")).favours == (1, 0)


def test_nothing_that_can_change_a_label_happens_unasked(file):
    assert load(file).preprocessing.augmentation is None
    assert load(file, random_crop=True).preprocessing.augmentation == Augmentation(flip=False)
    assert load(file, flip=True).preprocessing.augmentation == Augmentation(flip=True)
    with pytest.raises(InputError, match="cannot follow --transform"):
        load(file, flip=True, input_size=None, transform=write_transform(file, "x.transpose(2, 0, 1)"))


def test_a_label_may_hold_a_comma(file, tmp_path):
    file.write_text(file.read_text().replace("NA", '"carp, common"'))
    words = ["show", str(file), "--classes", '"carp, common",01', "--out", str(tmp_path), "--json"]
    assert json.loads(CliRunner().invoke(app, words).stdout)["classes"] == ["carp, common", "01"]


def test_sizes(file):
    assert (load(file).preprocessing.resize, load(file).preprocessing.crop) == ((8, 8), None)
    task = load(file, resize=10)
    assert (task.test.images.pixels().shape[1:], task.preprocessing.crop) == ((10, 10, 3), 8)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("path,split,label,env", "Path,SPLIT,Label,Env").replace("train", "Train"),
        lambda text: text.replace("nonspurious", "Non-spurious"),
        lambda text: text.replace(",", " , "),
        lambda text: text.replace("\n", "\n,,,\n\n"),
        lambda text: text.replace("images/", ".\\images\\"),
        lambda text: "My images\n\n" + text.replace("\n", ",note\n"),
    ],
)
def test_spreadsheets_give_the_same_task(file, save):
    clean = essence(load(file))
    file.write_bytes(save(file.read_text()).encode())
    assert essence(load(file)) == clean


def test_more_rows_elsewhere_leave_the_training_set_as_it_was(file):
    before = load(file)
    picture(file.with_name("new.png"))
    edit(file, "env\n", "env\nnew.png,spurious,,\n")
    after = load(file)
    assert (after.train.fingerprint, after.test.fingerprint) == (before.train.fingerprint, before.test.fingerprint)
    assert after.origin == before.origin and len(after.ood["spurious"].data) == 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("label,env", "class,env", "no column 'label'"),
        ("2.png,train", "2.png,trian", "line 3: split is 'trian'"),
        ("2.png,train,01", "2.png,train,", "line 3: the label is empty"),
        ("2.png,train", "2.png,", "line 3: the split is empty"),
        ("images/2.png", "", "line 3: the path is empty"),
        ("images/2.png", "images", "images is not a file"),
        ("images/2.png", "images/gone.png", r"Missing 1 of 58 image files: .*gone\.png"),
        ("train,NA", "train,na", "'NA' and 'na' differ only in letter case"),
        ("north", "North", "'North' and 'north' differ only in letter case"),
        ("test,NA", "test,new", "no train rows for 'new'"),
        ("images/2.png,train,01", "images/1.png,train,NA", "line 2 and line 3 disagree"),
        ("images/41.png", "images/../images/1.png", r"two splits: .*1\.png \(train, line 2\) = .*\(test, line 42\)"),
    ],
)
def test_faults_are_named(file, old, new, message):
    edit(file, old, new)
    with pytest.raises(InputError, match=message):
        load(file)


def test_both_encodings_of_an_accent_are_one_name(file):
    file.write_text(file.read_text().replace("NA", "\u00e9", 3).replace("NA", "e\u0301"), encoding="utf-8")
    assert load(file).classes == load(file, classes=("01", "e\u0301")).classes == ("01", "\u00e9")


def test_a_label_for_each_ood_image_is_refused(file):
    edit(file, "env\n", "env\n" + "".join(f"{index}.png,spurious,{index},\n" for index in range(300)))
    with pytest.raises(InputError, match="303 OOD sets"):
        load(file)


def test_r_does_not_apply(file):
    with pytest.raises(InputError, match="--r does not apply"):
        load(file, r=0.9)


def test_missing_files_are_listed_without_raising(file):
    assert missing_data(Settings(dataset=file)) == []
    (file.parent / "images" / "7.png").unlink()
    (line,) = missing_data(Settings(dataset=file))
    assert "7.png" in line


def test_a_copy_under_another_name_is_the_same_image(file):
    images = file.parent / "images"
    for index in range(2, 8):
        shutil.copy(images / "1.png", images / f"{index}.png")
    for seed in range(8):
        task = load(file, seed=seed)
        assert not set(task.train.source) & set(task.val.source)
        assert len(set(task.train.source) | set(task.val.source)) == 34
    shutil.copy(images / "1.png", pictures(file.parent / "extra") / "copy.png")
    with pytest.raises(InputError, match=r"1 of the task's ID images: .*copy\.png"):
        load(file, spurious_ood=(file.parent / "extra",))
    shutil.copy(images / "1.png", images / "45.png")
    with pytest.raises(InputError, match=r"two splits: .*/1\.png.*45\.png"):
        load(file)


def test_broken_images_are_all_named_or_on_request_left_out(file):
    images = file.parent / "images"
    for name in "3.png", "42.png":
        Image.open(images / name).resize((99, 99)).save(images / name, "JPEG")
        (images / name).write_bytes((images / name).read_bytes()[:900])
    task = load(file)
    with pytest.raises(InputError, match=r"2 image\(s\): .*/3\.png \(.*truncated.*42\.png.*--skip-broken"):
        task.test.images.pixels()
    for name in "4.png", "43.png":
        (images / name).write_bytes(b"")
    with pytest.raises(InputError, match=r"Cannot decode 4 image\(s\)"):
        load(file)
    with pytest.warns(UserWarning, match=r"Left out \d broken"):
        task = load(file, skip_broken=True)
    assert (len(task.train) + len(task.val), len(task.test.images.pixels())) == (38, 10)
    assert np.bincount(2 * task.test.y + task.test.env, task.test.weight) == pytest.approx([3, 3, 2, 2])


def test_an_empty_group_is_named_and_stops_nothing(tmp_path):
    with pytest.warns(UserWarning, match="test split has no image of NA in south"):
        task = load(manifest(tmp_path, TRAIN + TEST[:3]))
    assert task.ood == {} and task.test.weight[task.test.y == 1].tolist() == [1, 1]


def test_halves_keep_each_group_in_proportion(file):
    dev, test = load(file, half="dev"), load(file, half="test", seed=1)
    assert counts(dev.test) == counts(test.test) == [[3, 1], [1, 1]]
    assert not set(dev.test.images.names()) & set(test.test.images.names())
    assert set(dev.ood["cars"].control.images.names()) == set(dev.test.images.names())


def test_an_audit_needs_only_test_rows_and_guesses_nothing(tmp_path):
    file = manifest(tmp_path, TEST)
    with pytest.raises(InputError, match="no train rows"):
        load(file)
    with pytest.raises(InputError, match=r"Give --classes \(in the order of the logits\), --std\."):
        audit(file, classes=None, std=None)
    with pytest.raises(InputError, match="labels that --classes lacks: '01'"):
        audit(file, classes=("NA", "1"))
    task = audit(file, classes=("NA", "absent", "01"))
    assert (task.train, task.val, task.favours) == (None, None, (UNKNOWN, UNKNOWN))
    assert counts(task.test, classes=3) == [[2, 2], [0, 0], [6, 2]]


def test_an_audit_does_not_validate_on_training_images(file):
    task = audit(file)
    assert task.val is None and len(task.train) == 40


def test_a_held_out_class_becomes_spurious_ood(tmp_path):
    extra = [("train", "fox", "north", 3), ("val", "fox", "north", 1), ("test", "fox", "south", 4)]
    file = manifest(tmp_path, TRAIN + TEST + extra)
    for task in load(file, holdout_class=("fox",), spurious_ood=()), audit(file, holdout_class=("fox",)):
        assert sorted(task.classes) == ["01", "NA"] and len(task.test) == 12
        assert len(task.train) + len(task.val or []) == 40
        fox = task.ood["fox"]
        assert (fox.type, fox.data.y.tolist(), fox.data.env.tolist()) == ("spurious", [UNKNOWN] * 4, [1] * 4)
    with pytest.raises(InputError, match="No test row has the label 'wolf'"):
        load(file, holdout_class=("wolf",))
    with pytest.raises(InputError, match="two or more classes"):
        load(file, holdout_class=("fox", "NA"))


def test_one_label_may_name_a_set_of_each_type(tmp_path):
    task = load(manifest(tmp_path, [*TRAIN, *TEST, ("spurious", "x", "", 1), ("nonspurious", "x", "", 2)]))
    assert {name: len(ood.data) for name, ood in task.ood.items()} == {"x": 1, "x-nonspurious": 2}


def write_transform(file, body):
    code = file.with_name("steps.py")
    code.write_text(
        f"import os, numpy as np\ndef prepare(image):\n    x = np.asarray(image.resize((6, 4)))\n    return {body}\n"
    )
    return f"{code}:prepare"


def transformed(file, body):
    return audit(file, input_size=None, mean=None, std=None, transform=write_transform(file, body))


def test_a_transform_is_known_by_what_it_does_to_the_real_images(file, monkeypatch):
    picture(file.parent / "images" / "7.png", size=(20, 8))
    body = "x.transpose(2, 0, 1) * (1 if image.width == image.height else int(os.environ['WIDE']))"
    tasks = []
    for factor in 1, 0:
        monkeypatch.setenv("WIDE", str(factor))
        tasks.append(transformed(file, body))
        assert tasks[-1].train.images.pixels()[6].any() == factor
    assert tasks[0].preprocessing.transform_digest != tasks[1].preprocessing.transform_digest


def test_a_transform_replaces_the_resizing(file, monkeypatch):
    monkeypatch.setenv("SCALE", "2")
    task = transformed(file, "x.transpose(2, 0, 1) / int(os.environ['SCALE'])")
    expected = np.asarray(Image.open(task.test.images.names()[0]).resize((6, 4)))
    assert task.test.images.pixels().dtype == np.float32
    np.testing.assert_array_equal(task.test.images.pixels()[0], expected / 2)
    monkeypatch.setenv("SCALE", "4")  # the file is the same, but what it does is not
    again = transformed(file, "x.transpose(2, 0, 1) / int(os.environ['SCALE'])")
    np.testing.assert_array_equal(again.test.images.pixels()[0], expected / 4)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("np.random.rand(3, 4, 4)", "different results for one image"),
        ("np.asarray(image)", "channels x height x width"),
        ("1 / 0", "ZeroDivisionError"),
        ("np.zeros((3, 4 + np.asarray(image).any(), 4))", "every image one size"),
    ],
)
def test_a_transform_that_cannot_serve_is_refused(file, body, message):
    with pytest.raises(InputError, match=message):
        transformed(file, body).test.images.pixels()


def test_a_transform_that_does_otherwise_gets_another_folder(file, tmp_path, monkeypatch):
    import torch
    from torchvision.models import resnet18

    from empirical import evaluate

    picture(file.parent / "images" / "7.png", size=(20, 8))
    torch.save(resnet18(num_classes=2).state_dict(), tmp_path / "w.pt")
    body = "x.transpose(2, 0, 1) / (99 if image.width == image.height else int(os.environ['WIDE']))"
    told = {"classes": TOLD["classes"], "transform": write_transform(file, body), "detectors": ()}
    folders = []
    for divisor in "121":
        monkeypatch.setenv("WIDE", divisor)
        folders.append(evaluate(Settings(dataset=file, weights=tmp_path / "w.pt", **told), tmp_path / "runs").path)
    assert folders[0] == folders[2] != folders[1]
