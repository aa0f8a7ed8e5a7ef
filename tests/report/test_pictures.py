from dataclasses import asdict, replace

import numpy as np
import pytest
from made_up_runs import write_run
from matplotlib.figure import Figure
from PIL import Image

from empirical.analysis.studies import compare
from empirical.report.pictures import GONE, PRIVATE, pictures
from empirical.settings import Settings
from empirical.tasks import load_task


def scored(folder, spec):
    """A ColorMNIST run on a real spurious set, in which each image outscores the last, and that set's pixels."""
    settings = Settings(spurious_ood=(spec,), nonspurious_ood=(), half="dev", data_dir=str(folder / "data"))
    (ood,) = load_task(settings).ood.values()
    run, n = write_run(folder / "run", half="dev"), len(ood.data)
    run.record["settings"], run.record["data"]["public"] = asdict(settings), True
    outputs = replace(
        run.outputs(run.evaluation["test"]), logits=np.zeros((n, 2)), source=np.arange(n), env=np.zeros(n, int)
    )
    run.evaluation["ood"]["backgrounds"] |= {"spec": ood.spec, "set": ood.data.fingerprint}
    run.write_outputs(ood.data.fingerprint, outputs)
    key = run.evaluation["detectors"]["energy"]["key"]
    run.write_scores(key, ood.data.fingerprint, 100.0 + np.arange(n))
    return run, ood.data.images.pixels()[:]


def shown(run, private_too=False):
    (item,) = pictures(compare([replace(run)])[0], private_too).items
    if isinstance(item, str):
        return item
    item.draw(figure := Figure())
    return np.array([axes.images[0].get_array() for axes in figure.axes])


@pytest.fixture
def own_images(tmp_path):
    (tmp_path / "own").mkdir()
    for index in range(12):
        Image.new("RGB", (28, 28), (20 * index, 0, 0)).save(tmp_path / "own" / f"{index}.png")
    return tmp_path / "own"


def test_public_pictures_are_the_highest_scoring_images(tmp_path):
    run, pixels = scored(tmp_path, "unseen-digits")
    np.testing.assert_array_equal(shown(run), pixels[:-21:-1])
    run.record["data"]["public"] = False
    assert shown(run) == PRIVATE


def test_a_folder_added_to_a_public_run_is_shown_only_on_request_and_while_unchanged(tmp_path, own_images):
    run, pixels = scored(tmp_path, str(own_images))
    assert shown(run) == PRIVATE
    np.testing.assert_array_equal(shown(run, private_too=True), pixels[::-1])
    for file in own_images.iterdir():
        Image.effect_noise((28, 28), 50).save(file)
    assert shown(run, private_too=True) == GONE
    own_images.rename(tmp_path / "moved")
    assert shown(run, private_too=True) == GONE
