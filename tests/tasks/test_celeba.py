import generated_data
import numpy as np
import pytest
from generated_data import colours, counts
from PIL import Image

from empirical.data.decoding import decode_batches
from empirical.settings import Settings
from empirical.tasks import load_task
from empirical.tasks.celeba import CelebA
from theory.support.errors import InputError


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for layout in "original", "kaggle":
        generated_data.celeba(folder / layout / "celeba", layout)
    return folder


def load(folder, **settings):
    return load_task(Settings(dataset="celeba", data_dir=folder, nonspurious_ood=(), input_size=4, **settings))


def test_both_layouts_give_the_same_task(data):
    original, kaggle = load(data / "original"), load(data / "kaggle")
    assert (original.train.fingerprint, original.origin) == (kaggle.train.fingerprint, kaggle.origin)
    assert not original.as_in_paper


def test_grey_faces_are_mirrored_and_only_bald_men_are_ood(data):
    task = load(data / "original")
    splits = task.train, task.val, task.test
    assert [counts(split) for split in splits] == [[[64, 13], [13, 64]], [[16, 3], [3, 16]], [[20, 4], [4, 20]]]
    assert (task.r, task.realised_r) == (0.8, 64 / 77)
    for split in splits:
        assert (colours(split)[:, 0] == 4 * split.y + 2 * split.env).all()
    assert len({name for split in splits for name in split.images.names()}) == 240
    bald = task.ood["bald-men"].data
    assert colours(bald)[:, 0].tolist() == [3] * 12
    assert {task.envs[env] for env in bald.env} == {"male"}


def test_a_lower_r_thins_the_majority_and_leaves_the_test_set(data):
    whole, task = load(data / "original"), load(data / "original", r=0.7, seed=2)
    assert np.add(counts(task.train), counts(task.val)).tolist() == [[37, 16], [16, 37]]
    assert task.realised_r == pytest.approx(0.7, abs=0.01)
    assert task.test.fingerprint == whole.test.fingerprint
    with pytest.raises(InputError, match=r"at most 0\.83"):
        load(data / "original", r=0.9)


def test_the_test_set_is_balanced_by_weights_unless_released(data):
    test = load(data / "original").test
    assert np.bincount(2 * test.y + test.env, test.weight) == pytest.approx([12] * 4)
    assert (load(data / "original", protocol="released").test.weight == 1).all()


def test_the_released_code_always_thins_the_training_set_and_has_square_ood_images(data):
    folder = generated_data.pictures(data / "scenes")
    settings = Settings(dataset="celeba", data_dir=data / "original", protocol="released", nonspurious_ood=(folder,))
    task = load_task(settings)
    assert (counts(task.train), counts(task.val)) == ([[52, 13], [13, 52]], [[16, 3], [3, 16]])
    assert [ood.data.images.pixels().shape[1:3] for ood in task.ood.values()] == [(274, 224), (256, 256)]
    assert (
        task.preprocessing.augmentation.flip and not load(data / "original", flip=False).preprocessing.augmentation.flip
    )


def test_the_crop_is_the_middle_178_pixels(tmp_path):
    face = Image.fromarray(np.arange(218, dtype=np.uint8)[:, None].repeat(178, axis=1)).convert("RGB")
    face.save(tmp_path / "face.png")
    (ours,) = decode_batches([tmp_path / "face.png"], CelebA.preprocessing)
    papers = face.crop((0, 20, 178, 198)).resize((224, 224), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(ours[0, 25:249].astype(int), np.asarray(papers), atol=1)


@pytest.mark.parametrize("text", ["image_id,Smiling\n1.jpg,1\n", "image_id,Bald,Gray_Hair,Male\n1.jpg,0,1,1\n", ""])
def test_absent_or_wrong_files_are_refused(tmp_path, text):
    with pytest.raises(InputError, match="put img_align_celeba/ and list_attr_celeba"):
        load(tmp_path)
    (tmp_path / "celeba" / "img_align_celeba").mkdir(parents=True)
    (tmp_path / "celeba" / "list_attr_celeba.csv").write_text(text)
    with pytest.raises(InputError, match="not CelebA's list of attributes"):
        load(tmp_path)
