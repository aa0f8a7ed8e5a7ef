"""A network that learns ColorMNIST in seconds on one core."""

from torch import nn


def small_cnn(num_classes: int) -> nn.Module:
    def halving(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]

    body = [*halving(3, 16), *halving(16, 32), *halving(32, 64), nn.Flatten(), nn.Linear(64 * 4 * 4, 64), nn.ReLU()]
    return nn.Sequential(*body, nn.Linear(64, num_classes))
