"""What release 0.1.0 promised: the names that its docs show, and the folders that its commands find again."""

import pkgutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from empirical import Settings
from empirical.runs.plan import plan

DOCUMENTED = {
    "empirical": "Settings run evaluate add_detectors detect grid sweep open_runs",
    "empirical.settings": "Settings",
    "empirical.tasks": "load_task",
    "empirical.names": "DETECTORS OBJECTIVES",
    "empirical.detectors": "Detector Scorer Subject Pass Outputs build fit score",
    "empirical.objectives.base": "Objective losses mean_by members",
    "empirical.report.reliance": "reliance",
    "empirical.report.link": "link beta_of_agreement",
    "empirical.report.difference": "paired_difference",
    "empirical.report.tables": "compare",
    "empirical.report.page": "write_report",
    "theory.model": "GaussianModel default_model load_model",
    "theory.shortcut": "confident_environment find_shortcut",
    "theory.solve": "solve",
    "theory.sweep": "shortcut_curve sweep_beta",
    "theory.verify": "verify",
    "theory.metrics": "ood_metrics",
    "theory.bootstrap": "bootstrap interval",
}
NETWORK = (
    "from torch import nn\ndef net(num_classes): return nn.Sequential(nn.Flatten(), nn.Linear(192, num_classes))\n"
)
TRANSFORM = (
    "import numpy as np\ndef scale(image): return np.asarray(image.resize((8, 8), 0)).transpose(2, 0, 1) / 256\n"
)
OBJECTIVE = "from empirical.objectives.erm import ERM\nclass Mine(ERM): pass\n"
TOLD = {"dataset": "scans.csv", "weights": "model.pt", "classes": ("a", "b")}
SIZED = {"input_size": 8, "mean": (0.5,), "std": (0.25,)}


@pytest.mark.parametrize("name", [f"{module}:{name}" for module, names in DOCUMENTED.items() for name in names.split()])
def test_a_documented_name_can_be_imported(name):
    assert pkgutil.resolve_name(name) is not None


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's folder. PPM files have the same bytes whatever library writes them."""
    monkeypatch.chdir(tmp_path)
    rows = ["path,split,label,env"]
    for index, split in enumerate(["train"] * 80 + ["val"] * 80 + ["test"] * 80):
        Image.fromarray(np.random.RandomState(index).randint(256, size=(8, 8, 3), dtype=np.uint8)).save(f"{index}.ppm")
        rows.append(f"{index}.ppm,{split},{'ab'[index % 2]},site{index // 2 % 2}")
    files = {"scans.csv": "\n".join(rows), "net.py": NETWORK, "scale.py": TRANSFORM, "mine.py": OBJECTIVE}
    for name, text in (files | {"model.pt": "planning only hashes this"}).items():
        Path(name).write_bytes(text.encode())


@pytest.mark.parametrize(
    ("settings", "folder"),
    [
        ({}, "colormnist-r0.45-erm-seed0-3a01174202"),
        (
            {"r": 0.499, "seed": 3, "epochs": 5, "fast": False, "compile": False},
            "colormnist-r0.499-erm-seed3-3c8ba5f658",
        ),
        ({"protocol": "released", "objective": "irm@weight=10"}, "colormnist-r0.45-irm-seed0-a7d8d2eeb5"),
        ({"objective": "irm", "batch_size": 32}, "colormnist-r0.45-irm-seed0-0359527cb0"),
        ({"objective": "ascood", "arch": "resnet50", "id_digits": (4, 7)}, "colormnist-r0.45-ascood-seed0-aa45a50c4c"),
        ({"objective": "mine.py:Mine", "arch": "net.py:net", "lr": 0.1}, "colormnist-r0.45-Mine-seed0-c600f3ec7f"),
        ({"arch": "timm:resnet18", "input_size": 32}, "colormnist-r0.45-erm-seed0-79d9c13372"),
        (
            {"dataset": "scans.csv", "arch": "net.py:net", "weights": "none", "transform": "scale.py:scale"},
            "scans-erm-seed0-f8a2eba558",
        ),
        ({"dataset": "scans.csv", "flip": True, **SIZED}, "scans-erm-seed0-77feeb6ba6"),
        ({**TOLD, **SIZED}, "scans-audit-7067539ea4"),
        ({**TOLD, "arch": "net.py:net", "transform": "scale.py:scale", "head": "1"}, "scans-audit-4f5e1a4031"),
    ],
)
def test_a_command_finds_the_folder_that_the_first_release_gave_it(project, settings, folder):
    assert plan(Settings(**settings), "runs", audit="classes" in settings).name == folder
