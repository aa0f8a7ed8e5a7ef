"""A user's project: a network, a transform, a detector and an objective, each with a helper module and a file."""

import json
from pathlib import Path

import numpy as np
import torch
import toy
from safetensors.numpy import save_file

from empirical import Settings

FILES = {
    "layers.py": "import torch\ndef bend(x):\n    return torch.tanh(1.0 * x)\n",
    "net.py": """
from pathlib import Path
from safetensors.torch import load_file
from torch import nn

class Net(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.hidden, self.head = nn.Linear(432, 8), nn.Linear(8, num_classes)
        self.gain = load_file(Path(__file__).parent / "assets" / ("gain" + ".safetensors"))["gain"]

    def forward(self, x):
        from layers import bend
        return self.head(bend(self.hidden(x.flatten(1))) * self.gain.to(x.device))
""",
    "shades/__init__.py": "",
    "shades/curve.py": "def curve(x):\n    return x ** 1.0\n",
    "prepare.py": """
import numpy as np
from shades.curve import curve

def prepare(image):
    return curve(np.asarray(image.resize((12, 12)), np.float32).transpose(2, 0, 1) / 255)
""",
    "norms.py": "def norm(z):\n    return (z - 1.0 / 8).abs().sum(1)\n",
    "mine.py": """
from pathlib import Path
import json
import norms
from empirical.detectors import Detector
from empirical.objectives.base import Objective, losses

def setting(name):
    return json.loads((Path(__file__).parent / f"{name}.json").read_text())

class Mine(Detector):
    def fit(self, train):
        self.centre = train.logits.mean(0) * setting("centre")

    def score(self, out):
        return norms.norm(out.logits - self.centre)

class Scaled(Objective):
    def loss(self, model, batch, progress):
        return setting("scale") * losses(model(batch.x).logits, batch.y).mean()
""",
}


class Project:
    def __init__(self, folder: Path):
        self.folder = folder
        toy.write_manifest(folder, splits={"train": 64, "val": 48, "test": 48})
        for name, text in FILES.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        (folder / "assets").mkdir()
        for name in ("gain", "centre", "scale", "weights"):
            self.edit(name, 1.0)

    def edit(self, what, value):
        """`value` has one digit on each side of its point, so that an edit leaves a file's size as it was."""
        if what in FILES:
            (self.folder / what).write_text(FILES[what].replace("1.0", f"{value:.1f}"))
        elif what == "gain":
            save_file({"gain": np.full(8, value, np.float32)}, self.folder / "assets" / "gain.safetensors")
        elif what == "weights":
            random = torch.Generator().manual_seed(round(10 * value))
            state = {"hidden.weight": 0.01 * torch.randn(8, 3, 12, 12, generator=random), "hidden.bias": torch.zeros(8)}
            state["hidden.weight"][0, :, 1:3] += 0.05  # the first class's bar, against the second's
            state["hidden.weight"][0, :, 3:5] -= 0.05
            head = {"head.weight": torch.eye(8)[:1] * torch.tensor([[1.0], [-1]]), "head.bias": torch.zeros(2)}
            torch.save(state | head | {"hidden.weight": state["hidden.weight"].flatten(1)}, self.folder / "weights.pt")
        elif what.endswith(".png"):
            label = int(what.removesuffix(".png")) % 2
            toy.picture(np.random.default_rng([7, round(10 * value), int(what[:-4])]), label, 0).save(
                self.folder / what
            )
        else:
            (self.folder / f"{what}.json").write_text(json.dumps(value))

    def settings(self, audit=False, **changes):
        own = {
            "dataset": f"{self.folder}/toy.csv",
            "arch": f"{self.folder}/net.py:Net",
            "transform": f"{self.folder}/prepare.py:prepare",
            "detectors": ("energy", f"{self.folder}/mine.py:Mine"),
            "device": "cpu",
        }
        if audit:
            own |= {"weights": f"{self.folder}/weights.pt", "classes": ("c0", "c1")}
        else:
            own |= {"weights": "none", "epochs": 1, "batch_size": 16, "objective": f"{self.folder}/mine.py:Scaled"}
        return Settings(**own | changes)
