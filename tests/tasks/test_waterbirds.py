import generated_data
import numpy as np
import pytest
from generated_data import colours, counts

from empirical.data.preprocessing import Augmentation
from empirical.settings import Settings
from empirical.tasks import load_task, missing_data
from theory.support.errors import InputError


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    generated_data.waterbirds(folder / "waterbirds" / "waterbird_complete95_forest2water2")
    generated_data.cub(folder / "cub")
    generated_data.places(folder / "places365" / "data_large")
    return folder


def load(data, **settings):
    return load_task(Settings(**{"dataset": "waterbirds", "data_dir": data, "nonspurious_ood": ()} | settings))


def test_the_default_is_the_official_split(data):
    task = load(data)
    assert [counts(split) for split in (task.train, task.val, task.test)] == [
        [[40, 4], [2, 20]],
        [[6, 6], [3, 3]],
        [[8, 8], [4, 4]],
    ]
    assert (task.r, task.realised_r, task.pretrained, task.public) == (0.95, 60 / 66, True, False)
    assert (task.preprocessing.crop, task.preprocessing.augmentation) == (224, Augmentation())
    assert task.train.images.pixels().shape == (66, 256, 256, 3)
    np.testing.assert_array_equal(colours(task.train)[:, :2], np.stack([task.train.y, task.train.env], axis=1))


def test_a_small_copy_cannot_pass_for_the_real_one(data):
    task = load(data)
    assert task.variant.startswith("Waterbirds-16 (ready-made") and not task.as_in_paper


@pytest.mark.parametrize(("r", "expected"), [(0.5, [[10, 10], [5, 5]]), (0.7, [[14, 6], [3, 7]])])
def test_resampling_keeps_the_size_and_the_test_set(data, r, expected):
    official, task = load(data), load(data, r=r, seed=3)
    assert np.add(counts(task.train), counts(task.val)).tolist() == expected
    assert len(task.val) == 6
    names = [name for split in (task.train, task.val, task.test) for name in split.images.names()]
    assert len(set(names)) == len(names)
    assert (task.test.fingerprint, task.origin, task.variant) == (
        official.test.fingerprint,
        official.origin,
        official.variant,
    )
    assert load(data, r=r, seed=4).train.fingerprint != task.train.fingerprint


def test_spurious_ood_is_the_backgrounds_that_no_bird_stands_on(data):
    ood = load(data, input_size=4).ood["places"]
    assert (ood.type, len(ood.data)) == ("spurious", 140)
    assert colours(ood.data)[:, 1].min() == 10
    assert (colours(ood.data)[:, 0] == 255 * ood.data.env).all()


@pytest.mark.parametrize("r", [0.5, 0.75])
def test_composing_pastes_each_bird_by_its_mask_at_the_r_asked_for(data, r):
    task = load(data, variant="composed", r=r, input_size=12)
    assert task.realised_r == r
    assert (len(task.train), len(task.val), counts(task.test)) == (48, 12, [[5, 5], [5, 5]])
    for split in task.train, task.val, task.test:
        bird, edge, background = split.images.pixels()[:][:, [0, 5, 11], 0].astype(int).transpose(1, 0, 2)
        assert (bird[:, 1] == split.source).all()
        assert (split.y == (split.source < 40)).all()  # the towhee and the pewee are landbirds
        assert (background[:, 0] == 255 * split.env).all()
        np.testing.assert_allclose(edge, (128 * bird + 127 * background) / 255, atol=1)
    assert (task.test.source % 4 == 3).all()


def test_composed_splits_share_no_bird_and_no_background(data):
    tasks = [load(data, variant="composed", r=r, seed=seed, input_size=12) for r, seed in ((0.5, 0), (0.9, 1))]
    assert tasks[0].test.fingerprint == tasks[1].test.fingerprint and tasks[0].origin == tasks[1].origin
    for task in tasks:
        splits = [task.train, task.val, task.test]
        birds = np.concatenate([split.source for split in splits])
        assert sorted(birds) == list(range(80))
        scenes = [set(map(tuple, each.images.pixels()[:][:, -1, 0])) for each in (*splits, task.ood["places"].data)]
        assert len(set.union(*scenes)) == sum(map(len, scenes))
        assert set(task.ood["places"].data.env) == {0, 1}


@pytest.mark.parametrize("layout", ["data_large/train", "data_large_standard", "data_256_standard"])
def test_places_layouts_and_composing_when_that_is_all_there_is(data, tmp_path, layout):
    (tmp_path / "cub").symlink_to(data / "cub")
    (tmp_path / "places365" / layout).parent.mkdir(parents=True)
    (tmp_path / "places365" / layout).symlink_to(data / "places365" / "data_large")
    assert "composed" in load(tmp_path).variant


def test_what_is_missing_is_named(data, tmp_path):
    with pytest.raises(InputError, match=r"prepare svhn.*prepare lsun.*prepare isun.*--nonspurious-ood"):
        load(data, nonspurious_ood=None)
    settings = Settings(dataset="waterbirds", data_dir=tmp_path, variant="composed", nonspurious_ood=())
    assert [line.split(" is not")[0] for line in missing_data(settings)] == [
        "CUB-200-2011",
        "CUB's segmentations",
        "Places365",
    ]
    with pytest.raises(InputError, match=r"between 0\.5 and 1"):
        load(tmp_path, r=0.3)
    with pytest.raises(InputError, match="Unknown variant"):
        load(data, variant="raw")


def test_damaged_metadata_is_refused_by_line(tmp_path):
    generated_data.waterbirds(tmp_path / "waterbirds")
    file = tmp_path / "waterbirds" / "metadata.csv"
    file.write_text(file.read_text().replace("/2.jpg,0,0", "/2.jpg,0,train"))
    with pytest.raises(InputError, match="line 3: split is 'train'"):
        load(tmp_path, spurious_ood=())
