"""With many classes, `gram` keeps its ranges in half the room."""

import numpy as np
import pytest
import torch
from detector_kit import CLASSES, batched, fitted, images, scores, subject_of, trained

from empirical.detectors import build, fit, gram


def test_rounded_ranges_take_half_the_room_and_hardly_move_the_scores(monkeypatch):
    subject, x = subject_of(trained()), 1.5 * images(60, seed=2)[0]
    full = fitted("gram", subject)["gram"]
    monkeypatch.setattr(gram, "MOST_CLASSES_IN_FULL", CLASSES - 1)
    rounded = fitted("gram", subject)["gram"]
    assert all(2 * rounded.ranges[tap].nbytes == bounds.nbytes for tap, bounds in full.ranges.items())
    expected, got = (scores({"gram": each}, subject, x) for each in (full, rounded))
    np.testing.assert_allclose(got, expected, rtol=0.02)
    for detector, values in (full, expected), (rounded, got):  # a stored one keeps the precision that it had
        np.testing.assert_array_equal(scores({"gram": build("gram").load_state(detector.state())}, subject, x), values)


def test_rounded_ranges_cover_classes_that_are_never_predicted_or_never_seen(monkeypatch):
    model, (x, y, _) = trained(), images(120, seed=0)
    model.fc.bias.data[0] = 1e3
    full, rounded = build("gram"), build("gram")
    for detector, most in (full, CLASSES), (rounded, CLASSES - 1):
        monkeypatch.setattr(gram, "MOST_CLASSES_IN_FULL", most)
        with pytest.warns(UserWarning, match="predicted as class 1;"):
            fit({"gram": detector}, subject_of(model), [(x[y < 2], y[y < 2])], batched(images(60, seed=1)))
    for tap, bounds in full.ranges.items():
        assert bounds.isfinite().all()
        assert torch.equal(rounded.ranges[tap].view(torch.bfloat16), bounds.bfloat16())
