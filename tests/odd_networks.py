"""Networks as people write them. All share `Net`'s weights, and those that can be read share its logits."""

import random
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

Both = namedtuple("Both", ["logits", "aux_logits"])


class Net(nn.Module):
    """For images of 12 x 12."""

    def __init__(self, num_classes=2):
        super().__init__()
        self.conv, self.bn = nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8)
        self.hidden, self.fc = nn.Linear(288, 16), nn.Linear(16, num_classes)

    def features(self, x):
        return self.hidden(self.bn(self.conv(x)).relu().flatten(1)).relu()

    def forward(self, x):
        features = self.features(x)
        return self.ending(self.fc(features), features)

    def ending(self, logits, features):
        return logits


def ending_in(function):
    return type("Ending", (Net,), {"ending": staticmethod(function)})


Softmax = ending_in(lambda z, _: z.softmax(1))
LogSoftmax = ending_in(lambda z, _: F.log_softmax(z, 1))
Sigmoid = ending_in(lambda z, _: z.sigmoid_())
ByHand = ending_in(lambda z, _: z.exp() / z.exp().sum(1, keepdim=True))
Squeezed = ending_in(lambda z, _: z.squeeze())
LogitsFirst = ending_in(lambda z, features: (z, features))
FeaturesFirst = ending_in(lambda z, features: [features, z])
Dict = ending_in(lambda z, features: {"embedding": features, "prediction": z.argmax(1), "out": z})
Object = ending_in(lambda z, features: SimpleNamespace(logits=z, hidden=features))
Named = ending_in(lambda z, _: Both(z, z.flip(1)))
WithProbabilities = ending_in(lambda z, _: (z.softmax(1), z))
SoftmaxAndFeatures = ending_in(lambda z, features: (z.softmax(1), features))


class Auxiliary(Net):
    """Its extra head is declared last and returned first, and runs only in training."""

    def __init__(self, num_classes=2):
        super().__init__(num_classes)
        self.aux = nn.Linear(16, num_classes)

    def ending(self, logits, features):
        return (self.aux(features), logits) if self.training else logits


class View(Net):
    def features(self, x):
        return self.hidden(self.bn(self.conv(x)).relu().view(len(x), -1)).relu()


class Dropout(Net):
    def features(self, x):
        return F.dropout(super().features(x), 0.5)


class Jittered(Net):
    """In training it draws from Python's and NumPy's generators."""

    def features(self, x):
        return super().features(x + random.random() * np.random.rand() if self.training else x)  # noqa: NPY002


class NoGrad(Net):
    @torch.no_grad()
    def features(self, x):
        return super().features(x)


class InferenceMode(Net):
    @torch.inference_mode()
    def features(self, x):
        return super().features(x)


class TwoArguments(Net):
    def forward(self, x, y):
        return super().forward(x)


def batch_statistics(num_classes=2):
    model = Net(num_classes)
    model.bn = nn.BatchNorm2d(8, track_running_stats=False)
    return model


def one_logit():
    return ending_in(lambda z, _: z[:, 0].sigmoid())(1)


def wrapped_head(num_classes):
    """Its head does not give the logits by itself."""
    return ending_in(lambda z, _: 3 * z + 1)(num_classes)


def configured(config, num_classes):
    return {"plain": Net}[config](num_classes)


def parallel(num_classes):
    return nn.DataParallel(Net(num_classes))


def compiled(num_classes):
    return torch.compile(Net(num_classes), backend="eager")


def arch(name):
    return f"{__file__}:{name}"


def like(reference, make):
    model = make(reference.fc.out_features)
    model.load_state_dict(reference.state_dict(), strict=False)
    return model
