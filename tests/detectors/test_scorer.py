"""A `Scorer` is calibrated, saved and loaded."""

import json

import numpy as np
import pytest
import torch
from detector_kit import STD, TAPS, batched, images, network
from safetensors.numpy import save_file
from torch.utils.data import DataLoader, TensorDataset

from empirical import InputError
from empirical.detectors import Detector, Scorer
from theory.conformal import calibrate

TRAIN, VAL, NEW = batched(images(90, 0)), images(300, 1), images(20, 2)[0]


class Mine(Detector):
    def fit(self, train):
        self.centre = train.features.mean(0)

    def score(self, out):
        return -(out.features - self.centre).norm(dim=1)


def test_the_threshold_is_by_group_and_source_even_if_the_loader_shuffles():
    (x, y, env), source = VAL, torch.arange(300) // 6
    scorer = Scorer("energy", network()).calibrate(DataLoader(TensorDataset(x, y, env, source), 64, shuffle=True), 0.9)
    expected = calibrate(scorer.score(x), 2 * y + env, source, 0.9)
    assert scorer.calibration.threshold == pytest.approx(expected.threshold, rel=1e-5)
    assert sorted(g.sources for g in scorer.calibration.groups) == sorted(g.sources for g in expected.groups)
    found = scorer.judge(x)
    assert np.array_equal(found.accepted, found.p_value > 1 - 0.9) and 0.9 <= found.accepted.mean() < 1
    assert Scorer("energy", network()).calibrate(x).calibration.groups == ()


@pytest.mark.parametrize("name", ["energy", "knn@k=3", "mahalanobis", "contrast"])
def test_a_loaded_scorer_judges_as_the_saved_one(name, tmp_path):
    saved = Scorer(name, network(), std=STD, taps=TAPS).fit(TRAIN, batched(images(30, 3))).calibrate(batched(VAL))
    saved.save(tmp_path / "scorer.safetensors")
    loaded = Scorer.load(tmp_path / "scorer.safetensors", network())
    assert loaded.calibration == saved.calibration and loaded.subject.std == STD
    np.testing.assert_allclose(loaded.judge(NEW), saved.judge(NEW), rtol=1e-6)


def test_fitting_again_drops_the_threshold():
    scorer = Scorer("knn", network()).fit(TRAIN).calibrate(batched(VAL)).fit(TRAIN)
    with pytest.raises(InputError, match="no threshold yet"):
        scorer.judge(NEW)


def test_loading_refuses_another_model_another_detector_and_other_files(tmp_path):
    file = tmp_path / "scorer.safetensors"
    (saved := Scorer(Mine(), network()).fit(TRAIN)).save(file)
    np.testing.assert_allclose(Scorer.load(file, network(), Mine()).score(NEW), saved.score(NEW), rtol=1e-6)
    for arguments, message in [
        ([network()], "saved from Mine. Give that as `detector`"),
        ([network(), "knn"], "not from knn"),
        ([network(seed=1), Mine()], "other weights"),
    ]:
        with pytest.raises(InputError, match=message):
            Scorer.load(file, *arguments)
    for notes, message in (None, "no saved scorer"), ({"scorer": json.dumps({"format": 2})}, "Upgrade"):
        save_file({"x": np.zeros(1)}, file, notes)
        with pytest.raises(InputError, match=message):
            Scorer.load(file, network())
