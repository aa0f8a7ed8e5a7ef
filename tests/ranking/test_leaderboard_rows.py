import numpy as np
import pytest
from generated_data import colours, counts, picture, places

from empirical.ranking import rows
from empirical.ranking.cells import load_cells
from empirical.ranking.pasting import SHRUNK, SIDE
from empirical.settings import Settings
from theory.support.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:The val split has no image")

SPECIES = (("001.Crow", "002.Downy_Woodpecker"), ("003.Gull", "004.Horned_Grebe"))  # of each class: seen, unseen


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A bird's colour is (100 + class + 2 x unseen, habitat, row); a background's (255 x habitat, number, 0)."""
    top, lines = tmp_path_factory.mktemp("Pelican"), ["img_filename,y,split,place,place_filename"]
    birds = top / "waterbirds" / "waterbird_complete95_forest2water2"
    for split, unseen, y, place, _ in np.ndindex(3, 2, 2, 2, 10):
        name = f"{SPECIES[y][unseen]}/{len(lines)}.jpg"
        picture(birds / name, (100 + y + 2 * unseen, place, len(lines)))
        lines.append(f"{name},{y},{split},{place},/o/ocean/00000000.jpg")
    (birds / "metadata.csv").write_text("\n".join(lines))
    for habitat, number in np.ndindex(2, 25):
        picture(top / "scenery" / rows.HABITATS[habitat] / f"{number}.png", (255 * habitat, number, 0))
    return top


@pytest.fixture(autouse=True)
def small(monkeypatch):
    for name, value in {"POOL": 40, "TESTED": 24, "LARGEST_OOD": 40}.items():
        monkeypatch.setattr(rows, name, value)


def cell(dataset, data, backgrounds="scenery", **settings):
    (found,), _ = load_cells([Settings(dataset=dataset, data_dir=data, **settings)], backgrounds and data / backgrounds)
    return found


def centres(images):
    """The middle of a pasted picture always shows the part that was pasted."""
    return [tuple(colour) for colour in images.images.pixels()[:][:, SIDE // 2, SIDE // 2].tolist()]


def test_unseen_families_are_never_in_distribution(data):
    sets = cell("waterbirds-families", data, input_size=8).sets
    assert (np.add(counts(sets["train"]), counts(sets["val"])) == [[19, 1], [1, 19]]).all()
    assert counts(sets["test"]) == [[6, 6], [6, 6]]
    inside = np.concatenate([colours(sets[name]) for name in ("train", "val", "test")])
    assert set(inside[:, 0]) == {100, 101} and len(set(inside[:, 2])) == len(inside)
    unseen = {tuple(colour[:2]) for colour in colours(sets["OOD unseen-families"])}
    assert unseen == {(102, 0), (102, 1), (103, 0), (103, 1)}


def test_seeds_and_rows_share_one_pool(data):
    first, second = cell("waterbirds", data).sets, cell("waterbirds-families", data, seed=1).sets
    assert first["train"].fingerprint != second["train"].fingerprint
    assert first["train"].images.originals.fingerprint == second["val"].images.originals.fingerprint
    assert len(first["train"].images.originals) == 40
    assert first["test"].fingerprint == second["test"].fingerprint


def test_birds_and_backgrounds_are_pasted_alike_on_canvases_that_are_never_ood(data):
    centred, anywhere = cell("waterbirds", data).sets, cell("waterbirds-anywhere", data).sets
    assert centred["off-centre"].fingerprint == anywhere["test"].fingerprint
    canvases, corners = {}, set()
    for name in "train", "val", "test", "OOD backgrounds":
        assert centres(anywhere[name]) == centres(centred[name])
        for image, env in zip(anywhere[name].images.pixels()[:], anywhere[name].env, strict=True):
            is_pasted = (image == image[SIDE // 2, SIDE // 2]).all(axis=2)
            canvas = tuple(image[~is_pasted][0].tolist())
            assert is_pasted.sum() == SHRUNK**2 and canvas[0] == 255 * env
            canvases.setdefault(name, set()).add(canvas)
            corners.add(is_pasted.argmax())
    assert len(corners) > 80
    assert canvases["test"] <= canvases["OOD backgrounds"] and not canvases["train"] & canvases["OOD backgrounds"]
    assert not set().union(*canvases.values()) & set(centres(centred["OOD backgrounds"]))


def test_halves_share_no_bird_or_background_even_between_rows(data):
    dev, test = cell("waterbirds", data, half="dev").sets, cell("waterbirds-anywhere", data, half="test").sets
    for name in "test", "OOD backgrounds":
        assert not set(centres(dev[name])) & set(centres(test[name]))


def test_backgrounds_come_from_places_unless_a_folder_stands_in(data):
    _, skipped = load_cells([Settings(dataset="waterbirds", data_dir=data)], None)
    assert "Places365" in skipped["waterbirds"]
    assert cell("waterbirds", data).task.variant.endswith("backgrounds from the folder scenery")
    with pytest.raises(InputError, match="must have the folders land and water"):
        cell("waterbirds", data, "scenery/land")
    places(data / "places365", 12)
    found = cell("waterbirds", data, None)
    assert found.task.variant.endswith("from Places365") and (255, 0, 0) not in centres(found.sets["OOD backgrounds"])


def test_colormnist_shows_unseen_digits_on_all_four_colours(tmp_path, monkeypatch):
    monkeypatch.undo()
    task = cell("colormnist", tmp_path, None).task
    assert task.realised_r == pytest.approx(0.49, abs=0.002) and len(task.train) + len(task.val) == 1500
    assert counts(task.test, 2, 4) == [[125] * 4] * 2
    assert np.bincount(task.ood["unseen-digits"].data.env).min() > 200
