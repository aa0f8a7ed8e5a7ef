"""The interpreter of exported programs writes in place only where that cannot be seen."""

import io

import torch
from torch import nn

from empirical.models.from_pt2 import read_program
from empirical.models.programs import Interpreter


class Tangled(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 3, 1)

    def forward(self, x):
        read_twice, returned, viewed = (self.conv(x) for _ in range(3))
        view = viewed.transpose(2, 3)
        residual = (self.conv(self.conv(x.relu()).relu()) + x).relu()
        widened = self.conv(x[..., :1]) + x
        return read_twice.relu() + read_twice, returned.relu(), returned, viewed.relu() + view, residual, widened


def test_it_gives_the_modules_values_and_gradients_and_leaves_the_input_alone():
    torch.manual_seed(0)
    model, x = Tangled(), torch.randn(2, 3, 4, 4, requires_grad=True)
    torch.export.save(torch.export.export(model, (x.detach(),)), file := io.BytesIO())
    before, expected = x.detach().clone(), list(model(x))
    with torch.profiler.profile() as profile:
        found = Interpreter(*read_program(file))(x)
    assert {"aten::relu_", "aten::add_"} <= {event.name for event in profile.events()}
    torch.testing.assert_close([x, *found], [before, *expected])
    torch.testing.assert_close(*(torch.autograd.grad(sum(each).sum(), x) for each in (found, expected)))
