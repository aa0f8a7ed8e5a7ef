"""Adding detectors to a run of release 0.1.0, which knew no patients and weighed every group alike."""

import json

import numpy as np
import pytest
import toy

import empirical
from empirical.data.groups import balanced_weights
from empirical.tasks import assembly, manifest
from theory.support.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def old_run(folder, splits):
    """On data with patients, and with a tiny group in the test set."""
    file = toy.write_manifest(folder, splits=splits)
    header, *rows = file.read_text().splitlines()
    tested = next(index for index, row in enumerate(rows) if ",test," in row)
    rows[tested] = rows[tested].replace("s0", "s2")
    file.write_text("\n".join([f"{header},patient", *(f"{row},{index // 2}" for index, row in enumerate(rows))]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(manifest, "SOURCE_COLUMNS", [])
        patch.setattr(assembly, "balanced_weights", lambda y, env, _: balanced_weights(y, env, tiny_too=True))
        run = empirical.run(toy.settings(file, epochs=1), folder / "runs")
    run.record_file.write_text(json.dumps({name: value for name, value in run.record.items() if name != "code"}))
    return empirical.open_runs(run.path)[0]


def test_unchanged_images_keep_their_stored_sources_and_weights(tmp_path):
    run = old_run(tmp_path, {"train": 80, "val": 60, "test": 100})
    with pytest.warns(UserWarning, match="keeps the sources and weights"):
        empirical.add_detectors([run], ["knn"])
    (after,) = empirical.open_runs(run.path)
    assert list(after.detectors) == ["energy", "knn"] and after.results[:2] == run.results
    toy.picture(np.random.default_rng(1), 0, 0).save(tmp_path / "0.png")
    with pytest.raises(InputError, match="either the data has changed"):
        empirical.add_detectors([after], ["msp"])


def test_a_validation_set_that_cut_through_patients_is_not_made_again(tmp_path):
    with pytest.raises(InputError, match=r"made by spood 0\.1\.0.*repeat the command that made it"):
        empirical.add_detectors([old_run(tmp_path, {"train": 160, "test": 100})], ["knn"])
