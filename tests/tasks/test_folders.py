"""Class folders, Hugging Face's formats, and tables as people have them."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from generated_data import counts, manifest, picture, pictures

from empirical.data.image_sets import UNKNOWN
from empirical.settings import Settings
from empirical.tasks import load_task
from theory.support.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TOLD = {"classes": ("cat", "dog"), "mean": (0.5,), "std": (0.25,)}
CLASS_LABEL = {"info": {"features": {"labels": {"names": ["dog", "cat"], "_type": "ClassLabel"}}}}
CARD = """---
dataset_info:
  features:
  - name: image
    dtype: image
  - name: labels
    dtype:
      class_label:
        names:
          '0': dog
          '1': cat
---
"""


def load(folder, **settings):
    return load_task(Settings(dataset=folder, input_size=4, **settings))


def audit(folder, **settings):
    return load_task(Settings(dataset=folder, input_size=4, **TOLD | settings), audit=True)


def tree(top, *patterns, n=10):
    for pattern in patterns:
        for label in "cat", "dog":
            pictures(top / pattern.format(label), n)
    return top


def sizes(task):
    return [len(split or ()) for split in (task.train, task.val, task.test)]


def essence(task):
    return task.classes, [split.fingerprint for split in (task.train, task.val, task.test)]


def folders_of(images, level):
    return [Path(name).parts[level] for name in images.images.names()]


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["{}"], [12, 4, 4]),
        (["train/{}"], [12, 4, 4]),
        (["Train/{}", "test/{}"], [16, 4, 20]),
        (["train/{}", "valid/{}"], [16, 4, 20]),
        (["all/train/{}", "all/validation/{}", "all/test/{}"], [20, 20, 20]),
        (["{}/train", "{}/test"], [16, 4, 20]),
        (["train/{}/images", "val/{}/images", "test"], [16, 4, 20]),
    ],
)
def test_class_folders(tmp_path, patterns, expected):
    pictures(tree(tmp_path, *patterns) / ".ipynb_checkpoints")
    task = load(tmp_path)
    assert (task.classes, task.envs, sizes(task)) == (("cat", "dog"), ("all",), expected)
    for split in task.train, task.val, task.test:
        assert all(f"/{task.classes[y]}/" in name for name, y in zip(split.images.names(), split.y, strict=True))


def test_a_class_may_be_called_train_and_ood_sets_lie_beside_the_splits(tmp_path):
    pictures(tree(tmp_path / "vehicles", "{}") / "train", 10)
    assert load(tmp_path / "vehicles").classes == ("cat", "dog", "train")
    top = tree(tmp_path / "pets", "train/{}", "test/{}")
    pictures(top / "spurious"), pictures(top / "nonspurious" / "cars" / "red"), pictures(top / "nonspurious/cars/blue")
    assert {name: len(ood.data) for name, ood in load(top).ood.items()} == {"spurious": 4, "cars": 8}
    tree(top, "extra/{}")
    with pytest.raises(InputError, match="--splits extra=test or =skip"):
        load(top)
    assert sizes(load(top, splits=("extra=skip",))) == [16, 4, 20]


def test_runs_that_were_written_into_the_folder_are_no_class(tmp_path):
    pictures(tree(tmp_path, "{}") / "runs" / "figures")
    (tmp_path / "runs" / "pets-audit" / "outputs").mkdir(parents=True)
    (tmp_path / "runs" / "pets-audit" / "run.json").write_text("{}")
    assert load(tmp_path).classes == ("cat", "dog")


def test_folders_within_folders_are_asked_about(tmp_path):
    tree(tmp_path, *(f"{{}}/p{patient}" for patient in range(10)), n=2)
    with pytest.raises(InputError, match=r"folder2 is 'p0'.*label=folder1,source=folder2"):
        load(tmp_path)
    task = load(tmp_path, columns=("source=folder2",))
    patients = [set(folders_of(split, -2)) for split in (task.train, task.val, task.test)]
    assert sum(map(len, patients)) == 10 and sum(sizes(task)) == 40
    task = audit(tmp_path, columns=("env=folder2",), splits=("test=1",))
    assert [task.envs[env] for env in task.test.env] == folders_of(task.test, -2)
    with pytest.raises(InputError, match="no class folders"):
        load(tmp_path / "cat" / "p0")


def test_shares_make_the_splits_that_the_data_lacks(tmp_path):
    shares = ("train=0.4", "val=0.2", "test=0.4")
    bare, split = tree(tmp_path / "bare", "{}"), tree(tmp_path / "split", "train/{}", "test/{}", n=15)
    assert sizes(audit(bare, splits=shares)) == [8, 4, 8]
    assert sizes(audit(bare, splits=("test=1",))) == [0, 0, 20]
    assert audit(bare).test.fingerprint == load(bare, seed=3).test.fingerprint
    audited, trained = audit(split, splits=shares), load(split, splits=shares)
    assert (sizes(audited), set(folders_of(audited.val, -3))) == ([30, 10, 20], {"test"})
    assert (sizes(trained), set(folders_of(trained.val, -3))) == ([20, 10, 30], {"train"})
    for wrong in ("train=0.5", "test=0.2"), ("train=0", "test=1", "val=2"), ("train=1",), ("test=nan",):
        with pytest.raises(InputError, match="add up to 1"):
            audit(bare, splits=wrong)
    with pytest.raises(InputError, match="left to train on"):
        load(bare, splits=("test=1",))


def test_a_sample_keeps_sources_whole_and_reads_no_other_file(tmp_path):
    for label in "cat", "dog":
        for patient in range(30):
            pictures(tmp_path / label / f"{label}{patient}", 2)
    settings = {"columns": ("source=folder2",), "sample": 40, "splits": ("test=1",)}
    task = audit(tmp_path, **settings)
    assert counts(task.test, envs=1) == [[20], [20]] and len(set(task.test.source)) == 20
    for file in set(tmp_path.rglob("*.png")) - set(map(Path, task.test.images.names())):
        file.write_bytes(b"")
    assert audit(tmp_path, **settings).test.fingerprint == task.test.fingerprint


def test_a_network_may_know_many_more_classes(tmp_path, recwarn):
    task = audit(tree(tmp_path, "test/{}"), classes=("crane", "dog", "crane", *map(str, range(996)), "cat"))
    assert sorted(set(task.test.y)) == [1, 999] and not recwarn.list
    with pytest.raises(InputError, match="each named once"):
        audit(tmp_path, classes=("cat", "dog", "cat"))


def as_table(folder, named=True):
    """With the schema that the `datasets` library gives."""
    files = sorted(folder.rglob("*.png"))
    columns = {
        "image_file_path": [f"/elsewhere/{file.name}" for file in files],
        "image": [{"bytes": file.read_bytes(), "path": file.name} for file in files],
        "labels": [["dog", "cat"].index(file.parent.name) for file in files],
    }
    return pa.table(columns, metadata={"huggingface": json.dumps(CLASS_LABEL)} if named else None)


def write_shards(source, top, pattern, named=True):
    for split in "train", "validation", "test":
        table = as_table(source / split, named)
        for number, part in enumerate([table[:7], table[7:]]):
            file = top / pattern.format(split, number)
            file.parent.mkdir(parents=True, exist_ok=True)
            if file.suffix == ".parquet":
                pq.write_table(part, file)
            else:
                with pa.ipc.new_stream(file, part.schema) as stream:
                    stream.write_table(part)
    return top


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return tree(tmp_path_factory.mktemp("plain"), "train/{}", "validation/{}", "test/{}")


@pytest.mark.parametrize(
    "pattern",
    ["data/{}-0000{}-of-00002.parquet", "data/{}-0000{}-of-00002-9f3a.parquet", "default/{}/000{}.parquet"],
)
def test_parquet_shards_give_the_same_task(plain, tmp_path, pattern):
    picture(write_shards(plain, tmp_path, pattern) / "banner.png")
    task, expected = load(tmp_path), load(plain)
    assert essence(task) == essence(expected)
    np.testing.assert_array_equal(task.test.images.pixels(), expected.test.images.pixels())


def test_class_names_may_stand_in_the_card_alone(plain, tmp_path):
    write_shards(plain, tmp_path, "data/{}-0000{}-of-00002.parquet", named=False)
    with pytest.raises(InputError, match=r"no column 'label'.*--columns"):
        load(tmp_path)
    (tmp_path / "README.md").write_text(CARD)
    assert essence(load(tmp_path)) == essence(load(tmp_path / "data")) == essence(load(plain))


def test_configurations_are_not_mixed(plain, tmp_path):
    for name in "small", "large":
        write_shards(plain, tmp_path, name + "/{}-0000{}-of-00002.parquet")
    with pytest.raises(InputError, match="folder of one configuration"):
        load(tmp_path)
    assert essence(load(tmp_path / "small")) == essence(load(plain))


def test_a_folder_from_save_to_disk(plain, tmp_path):
    write_shards(plain, tmp_path, "{}/data-0000{}-of-00002.arrow")
    for folder in list(tmp_path.iterdir()):
        listed = [{"filename": file.name} for file in sorted(folder.iterdir())]
        (folder / "state.json").write_text(json.dumps({"_data_files": listed}))
        (folder / "cache-1234.arrow").write_text("not read")
    assert essence(load(tmp_path)) == essence(load(plain))
    assert sizes(load(tmp_path / "train")) == [12, 4, 4]


def test_hidden_test_labels_leave_the_validation_images_to_test_on(plain, tmp_path):
    write_shards(plain, tmp_path, "{}-{}.parquet")
    for file in tmp_path.glob("test*"):
        table = pq.read_table(file)
        pq.write_table(table.set_column(2, "labels", pa.array([-1] * len(table))), file)
    with pytest.warns(UserWarning, match="Left out 20 image"):
        assert load(tmp_path).test.fingerprint == load(plain).val.fingerprint


def test_the_images_of_a_parquet_file_are_not_all_held_in_memory(tmp_path):
    contents = [picture(tmp_path / f"{n}.png").read_bytes() + bytes(2**17) for n in range(320)]
    pq.write_table(pa.table({"image": contents, "label": [0, 1] * 160}), tmp_path / "all.parquet")
    load(tree(tmp_path / "first", "{}"))  # so that imports do not count
    tracemalloc.start()
    task = load(tmp_path / "all.parquet")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(sizes(task)) == 320 and peak < sum(map(len, contents)) / 3


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
@pytest.mark.parametrize("at_top", [True, False])
def test_an_image_folder_with_metadata(tmp_path, ending, at_top):
    tree(tmp_path, "train/{}", "test/{}")
    expected = load(tmp_path)
    for folder in [tmp_path] if at_top else [tmp_path / "train", tmp_path / "test"]:
        files = sorted(folder.rglob("*.png"))
        rows = [{"file_name": str(f.relative_to(folder)), "pet": f.parent.name, "site": f.stem < "5"} for f in files]
        lines = ["file_name,pet,site", *(",".join(map(str, row.values())) for row in rows)]
        (folder / f"metadata.{ending}").write_text("\n".join(lines if ending == "csv" else map(json.dumps, rows)))
    assert essence(load(tmp_path, columns=("label=pet",))) == essence(expected)
    task = load(tmp_path, columns=("label=folder2", "env=site"))
    assert (task.envs, counts(task.test)) == (("False", "True"), [[5, 5], [5, 5]])


def test_bare_names_are_found_if_they_name_one_file(tmp_path):
    file = manifest(tmp_path, [(split, label, "x", 5) for split in ("train", "test") for label in "ab"])
    expected = essence(load(file))
    file.write_text(file.read_text().replace("images/", "").replace(".png", "").replace("path", "Image ID"))
    assert essence(load(file, columns=("path=image_id",))) == expected
    picture(tmp_path / "masks" / "3.png")
    with pytest.raises(InputError, match=r"--columns path=images/\{image_id\}\.png"):
        load(file, columns=("path=image_id",))
    assert essence(load(file, columns=("path=images/{Image ID}.png",))) == expected


def test_an_image_without_an_environment_belongs_to_no_group(tmp_path):
    groups = [("a", "x", 30), ("a", "y", 10), ("a", "", 5), ("b", "x", 10), ("b", "y", 30), ("b", "", 5)]
    file = manifest(tmp_path, [(split, *group) for split in ("train", "test") for group in groups])
    with pytest.warns(UserWarning, match="20 of 180 ID images have no environment"):
        task = load(file)
    assert (task.envs, task.favours, task.realised_r) == (("x", "y"), (0, 1), 0.75)
    unknown = task.test.env == UNKNOWN
    assert task.test.weight[unknown].tolist() == [1] * 10
    assert np.bincount((2 * task.test.y + task.test.env)[~unknown], task.test.weight[~unknown]) == pytest.approx(
        [20] * 4
    )
