"""A task that a user writes, starting from the one in the manual."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import toy
from generated_data import picture

from empirical.settings import Settings
from empirical.tasks import load_task
from spood.app import main
from theory.support.errors import InputError

MANUAL = (Path(__file__).parents[2] / "docs" / "data.md").read_text(encoding="utf-8")
(BARS,) = [block for block in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL) if "class Bars" in block]
FILES = """
from empirical.tasks import Example, Task
class Files(Task):
    def examples(self):
        for n in range(80):
            split, attributes = ("train", "test")[n // 40], {"scanner": "ab"[n // 4 % 2]} if n != 79 else {}
            yield Example(f"images/{n}.png", split, n % 2, n // 2 % 2, attributes=attributes)
class Floats(Task):
    def examples(self):
        return [Example([[0.5]], split, label, "here") for split in ("train", "test") for label in "ab"]
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(BARS + FILES)


@pytest.fixture
def spood(monkeypatch, capsys):
    def call(*words):
        monkeypatch.setattr(sys, "argv", ["spood", *map(str, words), "--json"])
        with pytest.raises(SystemExit) as exit_:
            main()
        printed = capsys.readouterr()
        assert not exit_.value.code, printed.err
        return json.loads(printed.out)

    return call


def test_every_command_takes_it_from_any_folder(spood, tmp_path, monkeypatch):
    shown = spood("data", "show", "mine:Bars@agreement=0.7", "--input-size", 16)
    assert shown["dataset"] == "Bars" and shown["splits"]["train"]["realised_r"] == pytest.approx(0.7, abs=0.05)
    network = ["--arch", f"{toy.__file__}:pooled_net", "--input-size", 16, "--detectors", "msp"]
    given = ["--dataset", "mine.py:Bars@agreement=0.7", *network]
    spood("empirical", "run", *given, "--epochs", 1)
    spood("empirical", "sweep", *given, "--epochs", 1, "--seed", "0,1")
    first, _ = sorted((tmp_path / "runs").glob("Bars-erm-*"))
    told = ["--weights", next(first.glob("*.safetensors")), "--classes", "flat,upright", "--mean", 0.5, "--std", 0.2]
    assert "no-bar" in json.dumps(spood("empirical", "evaluate", *given, *told))
    monkeypatch.chdir(tmp_path / "runs")
    assert "energy" in json.dumps(spood("empirical", "score", first, "--detectors", "energy"))


def test_files_lie_beside_the_task_and_may_have_attributes(tmp_path, monkeypatch):
    for n in range(80):
        picture(tmp_path / "images" / f"{n}.png")
    monkeypatch.chdir(tmp_path / "images")
    task = load_task(Settings(dataset="../mine.py:Files", nonspurious_ood=()))
    assert (task.dataset, task.classes) == (f"{tmp_path}/mine.py:Files", ("0", "1"))
    assert task.attributes == {"scanner": ("a", "b")}
    np.testing.assert_array_equal(task.test.attributes["scanner"], [*np.arange(39) // 4 % 2, -1])


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ("mine.py:Floats", "array of float64"),
        ("mine.py:Task", "lists no images"),
        ("mine.py:Example", "is no task"),
        ("mine.py:Bars@size=3", "Its options: agreement"),
    ],
)
def test_mistakes_are_named(dataset, message):
    with pytest.raises(InputError, match=message):
        load_task(Settings(dataset=dataset))
