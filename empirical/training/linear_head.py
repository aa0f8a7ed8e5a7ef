"""Training a linear head on fixed features, with the one trainer and any objective."""

import numpy as np
import torch
from torch import Tensor, nn

from empirical.data.image_sets import Rows
from empirical.models.classifier import Classifier, Network
from empirical.objectives.base import Batch, build_objective
from empirical.settings import Settings
from empirical.tasks.task import TaskData
from empirical.training.devices import Execution
from empirical.training.trainer import Trainer
from theory.support.errors import InputError

LENGTH = 16.0  # of a centred feature vector, on average, so that one learning rate suits every backbone
SAMPLED = 4096  # training images from which the features' centre and length are taken


def train_head(settings: Settings, task: TaskData) -> tuple[nn.Linear, Trainer]:
    """`task` gives features in place of pixels. The work is too small for a GPU to help."""
    assert task.train
    rescale = _Rescale(task.train.images.pixels())
    width = len(rescale.centre)
    layers: list[nn.Linear] = [nn.Linear(width, len(task.classes))]
    for parameter in layers[0].parameters():
        nn.init.zeros_(parameter)
    if shapes_features(settings.objective, task):
        layers.insert(0, nn.Linear(width, width, bias=False))
        nn.init.eye_(layers[0].weight)
    classifier = Classifier.of(nn.Sequential(nn.Flatten(), rescale, *layers), len(task.classes))
    trainer = Trainer(settings, task, Execution(torch.device("cpu"), fast=False), classifier)
    for _ in trainer.steps():
        pass
    return _as_one_layer(rescale, layers), trainer


def shapes_features(objective: str, task: TaskData) -> bool:
    """Does the loss read the features other than through the logits, as an adversary does?

    On fixed features that part of it would do nothing. Such an objective gets a linear map to shape, which is then
    multiplied into the head. One that alters the images is refused.
    """
    counts = task.train_counts if task.train_counts.any() else task.train_counts + 1  # no environment may be known
    y, env = torch.tensor(np.argwhere(counts)[:64]).repeat(4, 1).T
    x = torch.ones(len(y), 2, 1, 1, requires_grad=True)

    def refuse_other_images(_: nn.Module, inputs: tuple[Tensor]) -> None:
        if inputs[0] is not x:
            raise InputError(f"{objective} alters the images, so it cannot train on fixed features. Leave out --probe.")

    network = Network(nn.Flatten(), nn.Linear(2, len(counts)))
    network.body.register_forward_pre_hook(refuse_other_images)
    network.head.register_forward_pre_hook(lambda _, inputs: inputs[0].detach())
    build_objective(objective, counts, feature_dim=2).loss(network, Batch(x, y, env), torch.tensor(0.5)).backward()
    return x.grad is not None


class _Rescale(nn.Module):
    def __init__(self, features: np.ndarray | Rows) -> None:
        super().__init__()
        some = torch.tensor(features[:: -(-len(features) // SAMPLED)]).flatten(1)
        self.centre = some.mean(0)
        self.factor = LENGTH / (float((some - self.centre).square().sum(1).mean().sqrt()) or 1.0)

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.centre) * self.factor


@torch.no_grad()
def _as_one_layer(rescale: _Rescale, layers: list[nn.Linear]) -> nn.Linear:
    *shaped, head = layers
    weight = rescale.factor * (head.weight @ shaped[0].weight if shaped else head.weight)
    head.load_state_dict({"weight": weight, "bias": head.bias - weight @ rescale.centre})
    return head
