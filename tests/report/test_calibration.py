import numpy as np
import pytest
import toy

import empirical
from empirical.analysis.calibration import enough_sources, sources_needed
from theory.metrics import threshold
from theory.support.errors import InputError


def test_the_number_needed_is_the_least_that_keeps_95_percent_of_new_images():
    """Scores are uniform, so a threshold t keeps a share 1 - t."""
    rng = np.random.default_rng(0)
    needed = sources_needed()
    kept = [1 - np.mean([threshold(scores) for scores in rng.random((3000, n))]) for n in (needed - 3, needed)]
    assert kept == pytest.approx([16 / 17, 0.95], abs=0.003)


def test_validation_images_are_counted_by_source():
    assert enough_sources(np.arange(19))
    assert not enough_sources(np.arange(180) // 10)


def test_four_validation_images_give_no_threshold_and_detect_says_how_many_it_takes(tmp_path):
    manifest = toy.write_manifest(tmp_path / "data", splits={"train": 40, "val": 4, "test": 20})
    run = empirical.run(toy.settings(manifest, epochs=1), tmp_path / "runs")
    assert run.detectors["energy"].threshold is None
    with pytest.raises(InputError, match=r"at least 19 validation images.* it has 4"):
        empirical.detect(run, [tmp_path / "data" / "0.png"])
