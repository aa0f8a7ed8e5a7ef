"""`detect` gives every file a verdict or a reason."""

import json
import shutil

import numpy as np
import pytest
import toy
from PIL import Image
from typer.testing import CliRunner

import empirical
from spood.app import app

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

REASONS = {"0-cut.png": "truncated", "deep.png": "16-bit levels", "notes.txt": "not a JPEG", "pages.tif": "2 pages"}


@pytest.fixture(scope="module")
def run(toy_manifest, tmp_path_factory):
    return empirical.run(toy.settings(toy_manifest, epochs=1), tmp_path_factory.mktemp("runs"))


@pytest.fixture
def mixed(toy_manifest, tmp_path):
    for name in "1.png", "2.png":
        shutil.copy(toy_manifest.with_name(name), tmp_path)
    (tmp_path / "0-cut.png").write_bytes((tmp_path / "1.png").read_bytes()[:200])
    Image.fromarray(np.full((8, 8), 3000, np.uint16)).save(tmp_path / "deep.png")
    (tmp_path / "notes.txt").write_text("hello")
    Image.new("RGB", (8, 8)).save(tmp_path / "pages.tif", save_all=True, append_images=[Image.new("RGB", (8, 8))])
    return tmp_path


def test_a_file_that_cannot_be_judged_stops_no_other(run, mixed):
    with pytest.warns(UserWarning, match="No verdict on 4 of 6 files"):
        found = empirical.detect(run, [mixed])
    assert found == empirical.detect(run, [mixed / "1.png", mixed / "2.png"]) and len(found) == 2
    assert [path.name for path in found.unjudged] == list(REASONS)
    assert all(REASONS[path.name] in reason for path, reason in found.unjudged.items())


def test_the_command_names_every_file(run, mixed):
    def detect(*words):
        return CliRunner().invoke(app, ["empirical", "detect", str(run.path), *map(str, words)])

    printed = json.loads(detect(mixed, "--json").stdout)
    assert sorted(row["path"] for row in printed["detections"] + printed["unjudged"]) == sorted(
        map(str, mixed.iterdir())
    )
    table = detect(mixed)
    assert table.exit_code == 0 and all(reason in " ".join(table.stdout.split()) for reason in ("truncated", "accept"))
    nothing = detect(mixed / "notes.txt", "--json")
    assert (nothing.exit_code, len(json.loads(nothing.stdout)["unjudged"])) == (1, 1)
