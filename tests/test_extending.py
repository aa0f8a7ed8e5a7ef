"""A new setting or source of models takes one declaration. Tasks, detectors and objectives have tests of their own."""

import shutil
import subprocess
import sys
from pathlib import Path

import toy

import empirical
from empirical.names import LOADERS

LOADER = """
from empirical.models.loader import Loader

class FromZoo(Loader):
    def claims(self):
        return self.arch.startswith("zoo/")

    def network(self, n_classes, device):
        import toy
        return toy.net(n_classes).to(device)
"""
USE_THE_SETTING = """
import typer.main
from empirical import Settings
from empirical.runs.plan import plan
from spood.app import app

options = typer.main.get_command(app).commands["empirical"].commands["run"].params
print([option.help for option in options if "--momentum" in option.opts])
print(plan(Settings(), "runs").name, plan(Settings(momentum=0.5), "runs").name != plan(Settings(), "runs").name)
"""


def test_a_new_source_of_models_is_one_file_and_one_line(toy_manifest, tmp_path, monkeypatch):
    (tmp_path / "from_zoo.py").write_text(LOADER)
    table = {"zoo": f"{tmp_path}/from_zoo.py:FromZoo"} | LOADERS
    monkeypatch.setattr("empirical.models.loader.LOADERS", table)
    run = empirical.run(toy.settings(toy_manifest, arch="zoo/tiny", epochs=1), tmp_path)
    assert len(empirical.detect(run, [toy_manifest.with_name("0.png")])) == 1


def test_a_new_setting_gets_an_option_and_a_key_and_renames_no_folder(tmp_path):
    copy = shutil.copytree(Path(empirical.__file__).parent, tmp_path / "empirical") / "settings.py"
    line = '    momentum: float = training(0.9, "Of SGD.")\n'
    copy.write_text(copy.read_text().replace("    epochs: int", f"{line}    epochs: int"))
    printed = subprocess.check_output([sys.executable, "-c", USE_THE_SETTING], cwd=tmp_path, text=True)
    assert printed.splitlines() == ["['Of SGD. Default: 0.9.']", "colormnist-r0.45-erm-seed0-3a01174202 True"]
