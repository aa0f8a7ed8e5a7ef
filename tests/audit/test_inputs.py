"""What an audit is given: masks, boxes and a sample. No backbone is needed to read them."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from generated_data import pictures
from PIL import Image

from empirical.auditing.scope import SPLITS
from empirical.data.groups import count_groups
from empirical.discovery.steps import load_with_discovery
from empirical.settings import Settings
from empirical.tasks import load_task
from empirical.tasks.examples import Example, Examples
from empirical.tasks.regions import masks_in
from theory.support.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:.*has no splits")


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def test_a_mask_goes_to_the_image_whose_path_ends_like_its_own(tmp_path):
    masks = touch(tmp_path / "masks", "cat/1.png", "dog/1.png", "2_segmentation.png", "3.v2.png", "unused.png")
    images = [f"/photos/{name}.jpg" for name in ("cat/1", "dog/1", "dog/2", "cat/3.v2", "cat/12")]
    with pytest.warns(UserWarning, match="1 image.* no mask.*cat/12"):
        found = masks_in(masks, images)
    names = [Path(found[image]).relative_to(masks).as_posix() for image in images[:4]]
    assert names == ["cat/1.png", "dog/1.png", "2_segmentation.png", "3.v2.png"]


@pytest.mark.parametrize(
    ("images", "message"),
    [(["cat/1.jpg", "dog/1.jpg"], "could be"), (["cat/2.jpg"], "No file"), (["masks/1.png"], "among the data")],
)
def test_masks_that_cannot_be_matched_are_refused(tmp_path, images, message):
    with pytest.raises(InputError, match=message):
        masks_in(touch(tmp_path / "masks", "1.png"), [str(tmp_path / image) for image in images])


def table(folder, column, cell):
    """Noise, in which nothing could be found, with a white square in its upper left part."""
    rng, lines = np.random.default_rng(0), [f"path,label,{column}"]
    (folder / "masks").mkdir()
    for index in range(12):
        pixels = rng.integers(100, size=(48, 48, 3), dtype=np.uint8)
        pixels[4:16, 8:20] = 255
        Image.fromarray(pixels).save(folder / f"{index}.png")
        Image.fromarray(pixels[..., 0] == 255).save(folder / "masks" / f"{index}.png")
        lines.append(f'{index}.png,c{index % 2},"{cell.format(index)}"')
    (folder / "table.csv").write_text("\n".join(lines))
    asked = {"splits": ("train=0.4", "val=0.2", "test=0.4"), "spurious_ood": ("emptied",), "columns": ("env=none",)}
    return Settings(dataset=str(folder / "table.csv"), input_size=48, device="cpu", **asked)


@pytest.mark.parametrize(("column", "cell"), [("mask", "masks/{}.png"), ("box", "8, 4, 20, 16"), ("other", "")])
def test_the_object_is_removed_where_the_user_says_that_it_is(tmp_path, column, cell):
    settings = replace(table(tmp_path, column, cell), masks=None if cell else tmp_path / "masks")
    task = load_with_discovery(settings)
    emptied, test = task.ood["emptied"].data.images.pixels()[:], task.test.images.pixels()[:]
    assert emptied.max() < 100 and (emptied[:, 28:] == test[:, 28:]).all()


@pytest.mark.parametrize("cell", ["yes", "8 4 20", "20 4 8 16", "0.1 0.1 0.4 0.4", "nan 1 5 5"])
def test_a_bad_box_is_refused_only_when_boxes_are_used(tmp_path, cell):
    settings = table(tmp_path, "box", cell)
    load_task(settings)
    with pytest.raises(InputError, match="line 2: the box"):
        load_with_discovery(settings)


def sampled(rows, most):
    return Examples(rows, Path("list"), Path(), Settings(sample=most, splits=SPLITS)).rows


def test_a_sample_has_its_share_of_test_images_however_large_the_training_split():
    sizes = {"train": 20_000, "val": 2000, "test": 1000}
    rows = [Example(f"{split}{i}", split, f"c{i % 2}") for split, size in sizes.items() for i in range(size)]
    assert Counter(row.split for row in sampled(rows, 1000)) == pytest.approx(
        {"train": 350, "val": 200, "test": 450}, abs=2
    )
    assert len(sampled(rows, len(rows))) == len(rows)


def test_a_sample_of_long_videos_has_frames_of_them_all():
    rows = [Example(f"{video}-{i}", None, f"c{video % 2}", source=video) for video in range(20) for i in range(500)]
    assert Counter(row.source for row in sampled(rows, 400)) == dict.fromkeys(map(str, range(20)), 20)
    assert len(sampled(rows, len(rows))) == len(rows)


def test_a_sample_of_a_built_in_task_keeps_its_correlation_and_its_rare_groups():
    whole, task = (load_task(Settings(r=0.45, sample=most)) for most in (None, 1000))
    assert [len(each) for each in (task.train, task.val, task.test)] == pytest.approx([350, 200, 450], abs=8)
    assert task.realised_r == pytest.approx(whole.realised_r, abs=0.02) and task.origin != whole.origin
    assert task.swaps["id"] is task.test and (np.unique_counts(task.test.source).counts == 4).all()
    red_and_green = count_groups(task.val.y, task.val.env, 2, 4)[:, :2]  # a source goes by its first image's group
    assert red_and_green.min() > 20  # in proportion there would be five
    assert {len(ood.data) for ood in task.ood.values()} == {500}
    assert all(len(each.images.originals) == len(each) for each in (task.train, task.test))  # no others are decoded


def test_a_sample_opens_no_other_file_of_an_ood_folder(tmp_path):
    pictures(tmp_path, 60)
    settings = Settings(sample=100, nonspurious_ood=(str(tmp_path),))
    taken = load_task(settings).ood[tmp_path.name].data
    for file in set(tmp_path.iterdir()) - set(map(Path, taken.images.names())):
        file.unlink()
        file.symlink_to("missing")
    assert len(taken) == 50 and load_task(settings).ood[tmp_path.name].data.fingerprint == taken.fingerprint


@pytest.mark.parametrize("resizing", [{"input_size": 20}, {"input_size": 20, "resize": 24, "interpolation": "bicubic"}])
def test_large_pictures_are_edited_small_and_stay_as_sharp_as_the_test_images(tmp_path, resizing):
    task = load_with_discovery(replace(table(tmp_path, "box", "8, 4, 20, 16"), **resizing))
    emptied, test = task.ood["emptied"].data.images, task.test.images
    assert emptied.sizes().max() <= 24 and emptied.pixels()[:].max() < 100
    np.testing.assert_array_equal(emptied.pixels()[:][:, 14:], test.pixels()[:][:, 14:])
