"""The leaderboard against a loop over pytorch-ood, on the sixteen detectors of features or logits that both have.

Both fit on one seed's 1,196 ColorMNIST images, score 2,000 more with ResNet-18 at 56 pixels, and give FPR95 and AUROC.
Imports count on neither side. The loop gets its network, a head and normalised images for free. spood's time includes
making all three, embedding 304 validation images, the intervals and the page.
"""

import inspect
import os
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torchvision
from pytorch_ood import detector as peer
from pytorch_ood.metrics import OODMetrics
from safetensors.torch import save_file
from torch import Tensor, nn

from benchmarks.timing import Row, timed
from empirical.names import DETECTORS
from empirical.ranking.cells import load_cells
from empirical.ranking.leaderboard import leaderboard
from empirical.settings import Settings
from empirical.training.inputs import Batches

PEERS = {"msp": "MaxSoftmax", "energy": "EnergyBased", "knn": "KNN", "mahalanobis@last": "Mahalanobis"}
PEERS |= {name: entry.partition(":")[2] for name, entry in DETECTORS.items() if ".borrowed:" in entry}
OPTIONS = {"vim": {"d": 256}, "dice": {"p": 0.7}}  # spood's defaults, where pytorch-ood has none

Loader = list[tuple[Tensor, Tensor]]


@torch.no_grad()
def loop(body: nn.Module, head: nn.Linear, train: Loader, scored: Loader) -> None:
    encoder, on_maps = nn.Sequential(body, nn.Flatten()), nn.Sequential(nn.Flatten(), head)
    parts = {"model": nn.Sequential(encoder, head), "encoder": encoder, "backbone": body}
    for name, class_name in PEERS.items():
        accepted = inspect.signature(cls := getattr(peer, class_name)).parameters
        given = parts | {"head": on_maps if "backbone" in accepted else head, "w": head.weight, "b": head.bias}
        detector = cls(**{key: value for key, value in given.items() if key in accepted}, **OPTIONS.get(name, {}))
        detector.to(head.weight.device)
        if detector.requires_fit:
            detector.fit(train)
        metrics = OODMetrics()
        for x, y in scored:
            metrics.update(detector(x), y)
        metrics.compute()


@torch.no_grad()
def loop_on_features(body: nn.Module, head: nn.Linear, *loaders: Loader) -> None:
    loop(nn.Identity(), head, *([(body(x), y) for x, y in loader] for loader in loaders))


def shared_detectors(device: str) -> Iterator[Row]:
    once, model = partial(timed, repeats=1, warm_up=False), torchvision.models.resnet18().eval()
    with tempfile.TemporaryDirectory() as out:
        os.environ["SPOOD_CACHE"] = out
        save_file(model.state_dict(), weights := f"{out}/backbone.safetensors")
        asked: dict[str, Any] = {"dataset": "colormnist", "arch": "resnet18", "weights": weights, "input_size": 56}
        asked |= {"nonspurious_ood": (), "device": device}
        ours = partial(leaderboard, **asked, detectors=list(PEERS), seed=0, out=out)
        cold, warm, another_seed = once(ours), once(ours), once(partial(ours, seed=1))
        assert not ours().ruled_out

        (cell,), _ = load_cells([Settings(**asked)], None)
        train, test, ood = (
            [(x, y) for x, y, _ in Batches(cell.sets[name], cell.task.preprocessing, torch.device(device))]
            for name in ("train", "test", "OOD unseen-digits")
        )
    body = nn.Sequential(*list(model.children())[:-1]).to(device, memory_format=torch.channels_last)
    head = nn.Linear(512, 2, device=device)
    with torch.no_grad():
        head.bias -= head(body(train[0][0]).flatten(1)).median(0).values  # so that both classes are predicted
    plain, by_hand = (once(partial(work, body, head, train, test + ood)) for work in (loop, loop_on_features))
    work = f"Leaderboard of {len(PEERS)} detectors"
    yield Row(f"{work}, empty cache", cold, "a loop over pytorch-ood", plain)
    yield Row(f"{work}, empty cache", cold, "that loop on features extracted once", by_hand)
    yield Row(f"{work}, another seed: features cached", another_seed, "the loop over pytorch-ood", plain)
    yield Row(f"{work}, again: scores cached", warm, "the same", plain)


BENCHMARKS = [shared_detectors]
