"""The steps that need no backbone."""

import numpy as np
import pytest
from PIL import Image

from empirical.data.groups import count_groups
from empirical.data.image_sets import Images, ImageSet
from empirical.data.originals import from_arrays
from empirical.data.preprocessing import Preprocessing, resizer
from empirical.discovery.appearance import appearance, describe
from empirical.discovery.editing import beside, filled, pasted
from empirical.discovery.environments import Environments, Looks
from empirical.discovery.objects import GRID, given_scores, hole
from empirical.discovery.survey import discover
from theory.support.errors import InputError

N, SIDE = 160, 48
Y = np.arange(N) % 2
ENV = np.where(np.arange(N) % 20 < 2, 1 - Y, Y)


def texture(rng, side=SIDE):
    coarse = rng.normal(rng.uniform(90, 150) + rng.normal(0, 4, 3), 20, (12, 12, 3)).clip(0, 255).astype(np.uint8)
    return np.array(Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC))


def watermark(pixels):
    pixels[38:44, 34:46:3] = 255


def border(pixels):
    pixels[[0, 1, -2, -1]] = pixels[:, [0, 1, -2, -1]] = 0


def cast(pixels):
    pixels[..., 2] = pixels[..., 2] * 0.7


def noise(pixels):
    pixels += np.random.default_rng(pixels.sum()).integers(40, size=(SIDE, SIDE, 1), dtype=np.uint8)


def looks(pictures, scene, sizes):
    everywhere = [np.ones((GRID, GRID), bool)] * N
    return Looks(scene, *map(np.array, zip(*map(appearance, pictures, everywhere, sizes), strict=True)))


@pytest.mark.parametrize(
    ("change", "words"),
    [(watermark, "mark at the bottom right"), (border, "border"), (cast, "warm"), (noise, "sharp"), (None, "large")],
)
def test_what_a_device_or_an_editor_leaves_is_found_and_named(change, words):
    rng = np.random.default_rng(0)
    pictures = [texture(rng) for _ in range(N)]
    for row in np.flatnonzero(ENV) if change else ():
        change(pictures[row])
    sizes = np.full((N, 2), 100) * (1 if change else 1 + ENV[:, None])
    seen = looks(pictures, rng.normal(size=(N, 20)), sizes)
    found = Environments.fit(seen, Y, use_scene=True).assign(seen)
    table = count_groups(found, ENV, found.max() + 1, 2)
    assert table.max(axis=1).sum() >= 0.95 * N
    assert words in describe(found == table[:, 1].argmax(), seen.statistics, seen.edges)


def test_plain_backdrops_are_told_apart_though_the_tokens_show_only_the_class():
    colours = np.array([(255, 0, 0), (0, 255, 0)], np.uint8)
    pictures = [np.full((SIDE, SIDE, 3), colours[env]) for env in ENV]
    seen = looks(pictures, np.random.default_rng(0).normal(5 * Y[:, None], size=(N, 20)), np.full((N, 2), SIDE))
    found = Environments.fit(seen, Y, use_scene=True).assign(seen)
    assert found.max() == 1 and len(set(zip(found, ENV, strict=True))) == 2
    assert describe(found == found[ENV.argmax()], seen.statistics, seen.edges) == "vivid green"


@pytest.mark.parametrize("shape", [(48, 48, 3), (75, 131, 3), (28, 28, 1)])
def test_a_fill_keeps_nothing_of_the_hole_and_leaves_distant_pixels_alone(shape):
    scores = given_scores((0.3 * shape[1], 0.3 * shape[0], 0.7 * shape[1], 0.6 * shape[0]), "x", np.array(shape[:2]))
    picture = np.random.default_rng(0).integers(1000, 2000, shape).astype(np.uint16)
    picture[int(0.3 * shape[0]) : int(0.6 * shape[0]), int(0.3 * shape[1]) : int(0.7 * shape[1])] = 60_000
    result = filled(picture, hole(scores))
    assert result.dtype == np.uint16 and result.min() >= 1000 and result.max() < 2000
    np.testing.assert_array_equal(result[:2], picture[:2])
    assert beside(hole(scores)).any() and not (beside(hole(scores)) & hole(scores)).any()


def test_a_box_a_mask_and_its_file_say_the_same(tmp_path):
    mask, size = np.zeros((60, 120), np.uint8), np.array([60, 120])
    mask[10:30, 50:100] = 1
    Image.fromarray(mask).save(tmp_path / "mask.png")
    expected = np.zeros((GRID, GRID))
    expected[2:6, 5:10] = 1
    for region in (50, 10, 100, 30), mask, tmp_path / "mask.png":
        np.testing.assert_array_equal(given_scores(region, "x", size), expected)
    for region in (100, 10, 50, 30), (200, 0, 300, 10), (1, 2), tmp_path / "missing.png":
        with pytest.raises(InputError, match="of x"):
            given_scores(region, "x", size)


def test_textures_have_no_object_unless_one_is_given():
    """This one does use the backbone."""
    rng, n = np.random.default_rng(0), 16
    originals = from_arrays([texture(rng, 96) for _ in range(n)])
    images = Images(originals, np.arange(n), resizer(Preprocessing(resize=SIDE)))
    labelled = ImageSet(images=images, y=Y[:n], env=Y[:n], weight=np.ones(n), source=np.arange(n))
    assert not discover(labelled).separable
    given = discover(labelled, dict.fromkeys(images.names(), (0, 0, 32, 48)))
    assert given.separable and (given.survey(images).scores.sum(axis=(1, 2)) == 4 * 6).all()


def test_a_plain_backdrop_is_not_pasted_along_with_the_object():
    mask, background = np.pad(np.ones((32, 32), bool), 8), np.zeros((SIDE, SIDE, 3), np.uint8)
    varied = np.random.default_rng(0).integers(1, 200, background.shape, np.uint8)
    plain = np.full_like(background, (200, 0, 0))
    plain[20:28, 20:28] = 255
    np.testing.assert_array_equal(pasted(plain, mask, background), plain * (plain[..., 1:2] > 0))
    np.testing.assert_array_equal(pasted(varied, mask, background)[12:36, 12:36], varied[12:36, 12:36])
