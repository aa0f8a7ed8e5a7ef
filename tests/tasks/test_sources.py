"""A table's own columns, and the images that belong together."""

import shutil

import numpy as np
import pandas as pd
import pytest
from generated_data import picture
from PIL import Image

from empirical.data.duplicates import CROWD, find_duplicates, join
from empirical.data.originals import from_arrays
from empirical.settings import Settings
from empirical.tasks import load_task
from theory.support.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:The .* split has no image")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def table(tmp_path):
    """Forty patients with three images each. The last ten are the test set."""
    patient = np.arange(120) // 3
    paths = [picture(tmp_path / f"{n}.png", size=(16, 16)).name for n in range(120)]
    split = np.where(patient < 30, "train", "test")
    return pd.DataFrame({"path": paths, "split": split, "label": patient % 2, "env": patient // 2 % 2, "id": patient})


def load(table, **settings):
    table.to_csv("table.csv", index=False)
    return load_task(Settings(dataset="table.csv", input_size=8, **settings))


def patients(images):
    return [int(name.rpartition("/")[2].removesuffix(".png")) // 3 for name in images.images.names()]


def scene(seed, side=64):
    noise = np.random.default_rng(seed).integers(256, size=(12, 12, 3), dtype=np.uint8)
    return Image.fromarray(noise).resize((side, side), Image.Resampling.BICUBIC)


@pytest.mark.parametrize(("name", "columns"), [("source", ()), ("Patient ID", ()), ("id", ("source=id",))])
def test_a_source_is_never_divided(table, name, columns):
    table = table.rename(columns={"id": name})
    dev, test = (load(table, half=half, columns=columns) for half in ("dev", "test"))
    sets = [set(patients(images)) for images in (dev.train, dev.val, dev.test, test.test)]
    assert sum(map(len, sets)) == len(set.union(*sets)) == 40
    assert load(table, columns=columns).test.source.tolist() == (np.arange(30) // 3).tolist()


def test_without_a_split_column_the_sources_are_dealt_out(table):
    table = table.drop(columns="split").rename(columns={"id": "subject"})
    with pytest.warns(UserWarning, match="deals its sources out"):
        first, second = load(table), load(table, seed=1)
    assert [len(set(patients(images))) for images in (first.train, first.val, first.test)] == [24, 8, 8]
    assert first.test.fingerprint == second.test.fingerprint and first.val.fingerprint != second.val.fingerprint


def test_a_source_in_two_splits_is_refused(table):
    table = table.assign(lesion_id=table.id.replace(39, 0))
    with pytest.raises(InputError, match=r"1 source\(s\) lie in two splits: '0' \(train, line 2; test, line 121\)"):
        load(table)
    assert len(set(load(table, columns=("source=none",)).test.source)) == 30
    task = load(table, columns=("split=none",))
    assert sum({0, 39} <= set(patients(images)) for images in (task.train, task.val, task.test)) == 1


def test_source_columns_must_agree(table):
    assert len(set(load(table.assign(patient=table.id, video="v" + table.id.astype(str))).test.source)) == 10
    with pytest.raises(InputError, match=r"patient, lesion_id, which group its images differently.*source=patient"):
        load(table.assign(patient=table.id, lesion_id=table.index))


def test_a_table_keeps_its_own_names(table):
    own = table.set_axis(["File", "fold", "y", "place", "id"], axis=1).replace({"train": 0, "test": 2})
    columns = ("path=file", "label=y", "env=place")
    same = load(own, columns=(*columns, "split=fold"), splits=("0=train", "1=val", "2=test"))
    assert (same.training_fingerprint, same.origin) == (load(table).training_fingerprint, load(table).origin)
    for settings, message in [
        ({}, "no column 'label', 'path'.*--columns"),
        ({"columns": columns}, "'fold' looks like one"),
        ({"columns": (*columns, "split=fold")}, "split is '0'.*--splits"),
        ({"columns": (*columns, "split=fold"), "splits": ("0=trian",)}, "Unknown split in --splits"),
        ({"columns": ("class=y",)}, "Unknown role in --columns"),
        ({"columns": ("y",)}, "takes pairs"),
    ]:
        with pytest.raises(InputError, match=message):
            load(own, **settings)


def test_several_columns_make_an_environment_and_are_attributes(table):
    task = load(table.assign(device=np.where(table.id % 3, "new", "old")), columns=("env=env+device",))
    assert task.envs == ("0 + new", "0 + old", "1 + new", "1 + old")
    assert task.attributes == {"env": ("0", "1"), "device": ("new", "old")}
    assert (task.test.env == 2 * task.test.attributes["env"] + task.test.attributes["device"]).all()


def test_environments_are_optional(table):
    with pytest.warns(UserWarning, match="no short-cut can be tested"):
        assert load(table.drop(columns="env")).envs == ("all",)


@pytest.mark.parametrize("embedded", [False, True])
def test_parquet_gives_the_same_task(table, tmp_path, embedded):
    expected = load(table)
    if embedded:
        table["path"] = [{"bytes": (tmp_path / path).read_bytes(), "path": None} for path in table.path]
    table.astype({"label": float}).to_parquet("table.parquet")
    task = load_task(Settings(dataset="table.parquet", input_size=8))
    assert (task.classes, task.training_fingerprint) == (expected.classes, expected.training_fingerprint)
    np.testing.assert_array_equal(task.test.images.pixels(), expected.test.images.pixels())
    (tmp_path / "table.parquet").write_text("path,label")
    with pytest.raises(InputError, match="as Parquet"):
        load_task(Settings(dataset="table.parquet"))


@pytest.mark.parametrize("first", ["PNG", "JPEG"])
def test_the_same_pixels_saved_again_are_a_copy(table, tmp_path, first):
    scene(0, 256).save("0.png", first)
    (tmp_path / "ood").mkdir()
    Image.open("0.png").save("ood/again.bmp")
    with pytest.raises(InputError, match=r"1 of the task's ID images: .*again\.bmp"):
        load(table, spurious_ood=("ood",))
    shutil.copy("ood/again.bmp", "3.png")
    with pytest.raises(InputError, match=r"two labels or environments: line 2 and line 5"):
        load(table)
    shutil.move("3.png", "119.png")
    with pytest.raises(InputError, match=r"two splits: .*/0\.png .*119\.png"):
        load(table.drop(index=3))


def test_near_duplicates_are_one_source_and_do_not_reach_the_test_set(table):
    for n, patient in enumerate(table.id):
        scene(patient).resize((64 - 8 * (n % 3),) * 2).save(f"{n}.png", "JPEG", quality=70)
    with pytest.warns(UserWarning, match=r"80 image\(s\) are near-duplicates"):
        task = load(table)
    assert task.test.source.tolist() == (np.arange(30) // 3).tolist()
    assert not set(patients(task.train)) & set(patients(task.val))
    scene(0).point(lambda level: 0.9 * level).save("119.png")
    with pytest.warns(UserWarning) as warned:
        assert len(load(table).test) == 29
    assert any("Left out 1 test image(s)" in str(each.message) for each in warned)


def test_near_duplicates_are_found_among_thousands():
    random = np.random.default_rng(0)
    originals = random.integers(20, 230, size=(1500, 16, 16))
    retouched = (originals[:500] + random.normal(0, 4, (500, 16, 16))).clip(0, 255)
    same, near = find_duplicates([from_arrays(np.concatenate([originals, retouched]).astype(np.uint8))])
    assert (same == np.arange(2000)).all() and near.tolist() == [*range(1500), *range(500)]


def test_images_that_merely_look_alike_stay_apart():
    """A fixed camera at each of two sites, a disc that lies a little further on in each image, and four pixels."""
    random, (down, across) = np.random.default_rng(0), np.ogrid[:64, :64]
    sites = [np.asarray(scene(n % 2).convert("L")) + random.normal(0, 5, (64, 64)) for n in range(6 * CROWD)]
    discs = [255 * np.exp(-((down - 32) ** 2 + (across - x) ** 2) / 40) for x in np.linspace(10, 54, 200)]
    for images in sites, discs, random.normal(128, 30, (200, 2, 2)):
        _, near = find_duplicates([from_arrays(np.clip(images, 0, 255).astype(np.uint8))])
        assert len(set(near)) == len(images)


def test_joining_agrees_with_connected_components():
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    random, rows = np.random.default_rng(0), np.arange(300)
    for _ in range(20):
        links = [np.where(random.random(300) < 0.4, random.integers(300, size=300), rows) for _ in range(2)]
        graph = coo_array((np.ones(600), (np.tile(rows, 2), np.concatenate(links))), shape=(300, 300))
        component = connected_components(graph, directed=False)[1]
        assert (join(*links) == np.unique(component, return_index=True)[1][component]).all()
