"""A guard against its bare network in the same runtime. The target is 1.15 times its time: a speed-up of 0.87."""

import statistics
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchvision
from safetensors.torch import save_file
from torch.fx.experimental.optimization import fuse

import empirical
from benchmarks.made_up import write_manifest
from benchmarks.timing import Row, timed
from empirical.detectors import build
from empirical.models.from_onnx import onnx_session
from empirical.store.folder import read_arrays, write_arrays

SIDE, BATCH = 224, 16
TRAINING_IMAGES, BANK = 100, 4795  # the latter is the size of Waterbirds' training set


def _against_its_network(detector: str, device: str, probe: bool = True) -> Iterator[Row]:
    """ResNet-18. The bare network is given its input normalised, and in torch channels-last and folded."""
    model = torchvision.models.resnet18(num_classes=2).eval()
    with tempfile.TemporaryDirectory() as out, warnings.catch_warnings(action="ignore"):
        save_file(model.state_dict(), weights := Path(out) / "backbone.safetensors")
        manifest = write_manifest(Path(out) / "data", TRAINING_IMAGES, (SIDE, SIDE), others=20)
        chosen = {"weights": weights, "detectors": (detector,), "input_size": SIDE, "epochs": 1, "device": device}
        run = empirical.run(empirical.Settings(dataset=str(manifest), probe=probe, **chosen), out=out)
        if detector == "knn":
            _enlarge_bank(run.fitted_file(run.detectors["knn"].key))
        guard = empirical.export(run, detector, Path(out) / "guard").to(device)
        example = (torch.randn(2, 3, SIDE, SIDE),)
        torch.onnx.export(
            model, example, Path(out) / "bare.onnx", dynamic_shapes=[{0: "n"}], external_data=False, verbose=False
        )
        guarded, bare = (onnx_session((Path(out) / file).read_bytes()) for file in ("guard/guard.onnx", "bare.onnx"))
    folded = fuse(model).to(device, memory_format=torch.channels_last).requires_grad_(False)
    guard_with = f"A guard with {detector}" + ("" if probe else " on a fine-tuned network")
    for n, images in (1, "one image"), (BATCH, f"{BATCH} images"):
        pixels, x = torch.randint(256, (n, SIDE, SIDE, 3), dtype=torch.uint8), torch.randn(n, 3, SIDE, SIDE)
        in_onnx = partial(guarded.run, None, {"images": pixels.numpy()}), partial(bare.run, None, {"x": x.numpy()})
        x = x.to(device, memory_format=torch.channels_last)
        for runtime, pair in (
            ("ONNX Runtime", in_onnx),
            ("torch", (partial(guard, pixels.to(device)), partial(folded, x))),
        ):
            ours, theirs = _in_turns(*pair, turns=31 if n == 1 else 5)
            yield Row(f"{guard_with} in {runtime}, {images}", ours, "its bare network", theirs)


def _enlarge_bank(file: Path) -> None:
    """knn's cost grows with the training set. Negated features are never the nearest, so the scores stay the same."""
    fitted: Any = build("knn").load_state(read_arrays(file))
    fitted.bank = torch.cat([fitted.bank, -fitted.bank[torch.arange(BANK - TRAINING_IMAGES) % TRAINING_IMAGES]])
    write_arrays(file, fitted.state())


def _in_turns(*works: Callable[[], object], turns: int) -> list[float]:
    """Median seconds of each. They alternate, so that a change in the machine's load meets all alike."""
    seconds = [[timed(work, 1, warm_up=not turn) for work in works] for turn in range(turns)]
    return [statistics.median(each) for each in zip(*seconds, strict=True)]


def energy(device: str) -> Iterator[Row]:
    return _against_its_network("energy", device)


def knn(device: str) -> Iterator[Row]:
    return _against_its_network("knn", device)


def mahalanobis_plus(device: str) -> Iterator[Row]:
    return _against_its_network("mahalanobis++", device)


def contrast(device: str) -> Iterator[Row]:
    return _against_its_network("contrast", device)


def presence(device: str) -> Iterator[Row]:
    return _against_its_network("presence", device)


def two_backbones(device: str) -> Iterator[Row]:
    """`contrast` reads the pretrained backbone, which is then a second network."""
    return _against_its_network("contrast", device, probe=False)


BENCHMARKS = [energy, mahalanobis_plus, knn, contrast, presence, two_backbones]
