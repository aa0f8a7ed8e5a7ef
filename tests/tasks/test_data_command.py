import json

import generated_data
import pytest
from PIL import Image
from typer.testing import CliRunner

from spood.data import app
from theory.support.errors import InputError


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def data(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_show_counts_groups_and_draws_a_sheet():
    shown = json.loads(data("show", "colormnist", "--r", 0.35, "--json"))
    assert shown["splits"]["test"]["counts"] == [[980] * 4, [1135] * 4]
    assert [split["realised_r"] for split in shown["splits"].values()] == pytest.approx([0.35, 0.35, 0.25], abs=1e-3)
    assert shown["ood"]["noise"] == {"type": "nonspurious", "spec": "noise", "n": 2000, "native_size": [28, 28]}
    seen = {colour for _, colour in Image.open(shown["sheet"]).convert("RGB").getcolors(10**7)}
    assert {(255, 0, 0), (0, 255, 0), (128, 0, 255), (255, 0, 128)} <= seen


@pytest.mark.filterwarnings("ignore:The .* split has no image")
def test_show_takes_test_rows_alone_and_labels_stay_text(tmp_path):
    file = generated_data.manifest(tmp_path, [("test", r"$\frac{$", "[/bold]", 2), ("test", "b", "c", 1)])
    text = data("show", file, "--out", "sheets")
    assert r"$\frac{$" in text and "[/bold]" in text
    assert (tmp_path / "sheets" / "task.png").exists()


def test_show_names_the_default_sets_that_it_lacks(tmp_path):
    generated_data.celeba(tmp_path / "data" / "celeba", "kaggle")
    with pytest.warns(UserWarning, match="Not showing") as warned:
        shown = json.loads(data("show", "celeba", "--json"))
    assert list(shown["ood"]) == ["bald-men"] and len(warned) == 3
    with pytest.raises(InputError, match="prepare svhn"):
        data("show", "celeba", "--nonspurious-ood", "svhn")


def test_prepare_reports_what_is_there(tmp_path):
    assert "nothing to download" in data("prepare", "colormnist")
    generated_data.pictures(tmp_path / "data" / "iSUN" / "iSUN_patches", suffix="jpeg")
    report = json.loads(data("prepare", "isun", "--json"))
    assert report["ready"] and report["sources"][0]["status"] == "present"
    with pytest.raises(InputError, match="Unknown dataset 'mnist'"):
        data("prepare", "mnist")
