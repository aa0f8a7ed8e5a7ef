"""The paper's five detectors against pytorch-ood's: the same model, five taps, data and float32 arithmetic.

Both sides fit on the training set, then score the validation set (a threshold needs it) and the test set.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import timm
import torch
import torchvision
from torch import Tensor, nn
from transformers import ResNetConfig, ResNetForImageClassification

from benchmarks.timing import Row, timed
from empirical.detectors import Subject, build, fit, score
from empirical.models import resnets
from empirical.names import PAPER_DETECTORS

Batches = list[tuple[Tensor, Tensor]]
Sets = tuple[Batches, Batches, Batches]

STD = (0.229, 0.224, 0.225)
SHARES = (4, 1, 6)  # training, validation, and test with OOD: about a Waterbirds run's proportions
CASES = {  # architecture, pixels, classes, images in one share on a CPU and on a GPU, batch size
    "ResNet-18, 28 px": ("resnet18", 28, 2, 256, 4096, 1024),
    "ResNet-18, 224 px": ("resnet18", 224, 2, 8, 256, 64),
    "ResNet-50, 64 px, 10 classes": ("resnet50", 64, 10, 32, 1024, 256),
}
BACKBONES = [  # library and architecture, pixels, images on a CPU
    ("torchvision resnet18", 28, 8192),
    ("torchvision resnet18", 224, 192),
    ("torchvision resnet50", 64, 896),
    ("torchvision resnet50", 224, 96),
    ("timm resnet18", 96, 896),
    ("timm resnet50", 32, 2688),
    ("transformers resnet18", 48, 3072),
    ("transformers resnet50", 224, 96),
    ("timm vit_tiny_patch16_224", 224, 128),
]


def ours(names: Sequence[str], model: nn.Module, sets: Sets, taps: Sequence[str] | None = resnets.TAPS) -> None:
    train, val, test = sets
    subject, detectors = Subject(model, std=STD, taps=taps), {name: build(name) for name in names}
    if fit(detectors, subject, train, val) is None:
        score(detectors, subject, val)
    score(detectors, subject, test)


def theirs(name: str, model: Any, sets: Sets) -> None:
    from pytorch_ood import detector as peer

    train, val, test = sets
    stem = nn.Sequential(model.conv1, model.bn1, model.relu, model.maxpool)
    layers = [stem, model.layer1, model.layer2, model.layer3, model.layer4]
    head = nn.Sequential(model.avgpool, nn.Flatten(), model.fc)
    detector = {
        "msp": partial(peer.MaxSoftmax, model),
        "energy": partial(peer.EnergyBased, model),
        "odin": partial(peer.ODIN, model, norm_std=list(STD)),
        "mahalanobis": partial(peer.MultiMahalanobis, layers),
        "gram": partial(peer.Gram, head, layers, model.fc.out_features, list(range(1, 11))),
    }[name]().to(model.fc.weight.device)
    with Subject(model, fast=False).running():  # no gradients, and no TF32
        if detector.requires_fit:
            detector.fit(train)
        torch.cat([detector(x) for x, _ in val + test]).cpu()


def setting(case: str, device: str) -> tuple[nn.Module, Sets]:
    """A random network that predicts every class, and random images."""
    arch, size, classes, on_cpu, on_gpu, batch = CASES[case]
    torch.manual_seed(0)
    model = torchvision.models.get_model(arch, num_classes=classes).to(device)
    images = [torch.randn(n * (on_cpu if device == "cpu" else on_gpu), 3, size, size, device=device) for n in SHARES]
    torch.optim.swa_utils.update_bn(images[0].split(batch)[:1], model)
    with torch.no_grad():
        model.fc.bias -= model.eval()(images[0][:batch]).mean(0)
    labels = [torch.arange(len(x), device=device) % classes for x in images]
    train, val, test = (
        list(zip(x.split(batch), y.split(batch), strict=True)) for x, y in zip(images, labels, strict=True)
    )
    return model, (train, val, test)


def paper_detectors(device: str) -> Iterator[Row]:
    time = partial(timed, repeats=1 if device == "cpu" else 3)
    for case in CASES:
        model, sets = setting(case, device)
        peer = {name: time(partial(theirs, name, model, sets)) for name in PAPER_DETECTORS}
        groups = {
            "The paper's five detectors": PAPER_DETECTORS,
            "The four without odin": [name for name in PAPER_DETECTORS if name != "odin"],
        } | {f"{name} alone": [name] for name in ("odin", "mahalanobis", "gram")}
        for label, names in groups.items():
            seconds = time(partial(ours, names, model, sets))
            yield Row(f"{label}: {case}", seconds, "pytorch-ood", sum(peer[name] for name in names))
        yield Row(f"The five, gram on all its taps: {case}", time(partial(ours, PAPER_DETECTORS, model, sets, None)))


def logits_alone(device: str) -> Iterator[Row]:
    """`msp` costs the same as `energy`. Our time includes trying the network out and making its fast copy."""
    from pytorch_ood.detector import EnergyBased

    def own(model: nn.Module, batches: Sequence[Tensor]) -> None:
        score({"energy": build("energy")}, Subject(model), batches)

    def peer(model: nn.Module, batches: Sequence[Tensor]) -> None:
        detector = EnergyBased(lambda x: getattr(output := model(x), "logits", output))
        with Subject(model, fast=False).running():
            torch.cat([detector(x) for x in batches]).cpu()

    for name, size, n in BACKBONES:
        model = _backbone(name).to(device)
        batches = torch.randn(n * (1 if device == "cpu" else 16), 3, size, size, device=device).split(64 * 224 // size)
        once = partial(timed, repeats=1, warm_up=device != "cpu")
        seconds, against = (once(partial(side, model, batches)) for side in (own, peer))
        yield Row(f"energy alone: {name}, {size} px", seconds, "pytorch-ood", against)


def _backbone(name: str) -> nn.Module:
    library, arch = name.split()
    if library == "transformers":
        basic = {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
        return ResNetForImageClassification(ResNetConfig(num_labels=10, **basic if arch == "resnet18" else {}))
    return (timm.create_model if library == "timm" else torchvision.models.get_model)(arch, num_classes=10)


def on_one_map(device: str) -> Iterator[Row]:
    for name, case in product(["contrast", "presence"], list(CASES)[:2]):
        model, (train, _, test) = setting(case, device)
        subject, detectors = Subject(model), {name: build(name)}
        fit(detectors, subject, train)
        seconds, forward = (timed(partial(score, each, subject, test)) for each in (detectors, {}))
        yield Row(f"Scoring with {name}: {case}", seconds, "a forward pass", forward)


BENCHMARKS = [paper_detectors, logits_alone, on_one_map]
