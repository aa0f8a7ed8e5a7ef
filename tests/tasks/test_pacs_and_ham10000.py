import shutil

import numpy as np
import pytest
from generated_data import counts, picture, pictures

from empirical.settings import Settings
from empirical.tasks import load_task, missing_data
from theory.support.errors import InputError


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    top = tmp_path_factory.mktemp("data")
    for style in "art_painting", "cartoon", "photo", "sketch":
        for name in "dog", "elephant", "giraffe", "person", "guitar", "horse", "house":
            pictures(top / "kfold" / style / name, {"house": 3, "guitar": 5, "horse": 5}.get(name, 24))
    shutil.copy(top / "kfold/photo/dog/0.png", top / "kfold/photo/horse/copy.png")
    return top


def load(dataset, folder, **settings):
    return load_task(Settings(dataset=dataset, data_dir=folder, input_size=4, **settings))


def test_pacs_has_one_training_size_and_one_balanced_test_set(pacs):
    tasks = [load("pacs", pacs, r=r, seed=seed) for seed, r in enumerate([0.25, 0.6, 0.8])]
    assert [counts(task.train, 4, 4)[1] for task in tasks] == [[3, 4, 3, 3], [1, 8, 2, 2], [1, 10, 1, 1]]
    assert {len(task.train) for task in tasks} == {4 * 13}
    assert len({(task.test.fingerprint, task.val.fingerprint, task.origin) for task in tasks}) == 1
    task = tasks[-1]
    assert (counts(task.test, 4, 4), counts(task.val, 4, 4)) == ([[8] * 4] * 4, [[3] * 4] * 4)
    assert task.realised_r == 10 / 13 and task.variant.startswith("PACS-8 (")
    names = []
    for split in task.train, task.val, task.test:
        names += split.images.names()
        for name, y, env in zip(split.images.names(), split.y, split.env, strict=True):
            assert f"/{task.envs[env]}/{task.classes[y]}/" in name
    assert len(set(names)) == len(names)


def test_pacs_holds_out_three_classes_in_every_style(pacs):
    task = load("pacs", pacs, r=0.7)
    ood = task.ood["unseen-classes"]
    assert list(task.ood) == ["unseen-classes"] and ood.type == "spurious"
    assert np.bincount(ood.data.env).tolist() == [9] * 4 and set(ood.data.y) == {-1}
    assert {name.split("/")[-2] for name in ood.data.images.names()} == {"guitar", "horse", "house"}
    assert not any("copy" in name for name in ood.data.images.names())
    assert ood.data.images.pixels()[:].shape == (36, 4, 4, 3)


def ham10000(folder, metadata, parts):
    """Two images of each lesion. The last lesion, of another diagnosis, shares a picture with the first."""
    lines = ["lesion_id,image_id,dx,dataset"]
    for lesion in range(60):
        for image in 2 * lesion, 2 * lesion + 1:
            lines.append(f"HAM_{lesion},ISIC_{image:03},{('nv', 'mel', 'bcc')[lesion % 3]},clinic{lesion % 2}")
            file = picture(folder / "pictures" / f"{image}.png")
            (folder / parts[image % len(parts)]).mkdir(exist_ok=True)
            file.rename(folder / parts[image % len(parts)] / f"ISIC_{image:03}.jpg")
    shutil.copy(folder / parts[0] / "ISIC_000.jpg", folder / parts[0] / "ISIC_118.jpg")
    (folder / metadata).write_text("\n".join(lines))


@pytest.mark.parametrize(
    ("metadata", "parts"),
    [
        ("HAM10000_metadata.csv", ["images"]),
        ("HAM10000_metadata", ["."]),
        ("HAM10000_metadata", ["HAM10000_images_part_1", "HAM10000_images_part_2"]),
    ],
)
def test_ham10000_keeps_each_lesion_in_one_set(tmp_path, metadata, parts):
    ham10000(tmp_path / "ham10000", metadata, parts)
    task = load("ham10000", tmp_path)
    sets = task.train, task.val, task.test, task.ood["other-diagnoses"].data
    lesions = [np.array([int(name[-7:-4]) // 2 for name in each.images.names()]) for each in sets]
    assert sorted(lesion for each in lesions for lesion in set(each)) == list(range(1, 59))
    for each, lesion in zip(sets, lesions, strict=True):
        assert (each.y == np.array([0, 1, -1])[lesion % 3]).all() and (each.env == lesion % 2).all()
        assert len(set(each.source)) == len(each) / 2
    assert task.variant.startswith("HAM10000-8 (") and task.envs == ("clinic0", "clinic1")
    assert load("ham10000", tmp_path, seed=1).test.fingerprint == task.test.fingerprint


def test_what_is_missing_is_named(tmp_path):
    assert "Fetch the raw images" in missing_data(Settings(dataset="pacs", data_dir=tmp_path))[0]
    (tmp_path / "ham10000").mkdir()
    (tmp_path / "ham10000" / "HAM10000_metadata.csv").write_text("lesion_id,image_id,dx\na,b,nv\n")
    with pytest.raises(InputError, match="Kaggle's copy lacks it"):
        load("ham10000", tmp_path)
