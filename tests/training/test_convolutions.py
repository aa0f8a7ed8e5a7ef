"""Rearranged convolutions against the library's own."""

from unittest.mock import patch

import pytest
import torch
from torch import nn

from empirical.models.small_maps import use_matrix_products
from empirical.training.convolutions import rearranged_convolutions


@pytest.mark.parametrize(
    ("size", "kernel", "stride", "padding", "is_rearranged"),
    [
        ((4, 4), 3, 1, 1, True),
        ((4, 4), 3, 2, 1, True),
        ((3, 5), (3, 2), 2, (1, 0), True),
        ((7, 7), 1, 2, 0, True),
        ((2, 2), 1, 2, 0, True),
        ((4, 4), 3, 1, 0, False),
        ((7, 7), 3, 2, 1, False),
    ],
)
def test_the_outputs_and_gradients_are_the_same_in_float32(size, kernel, stride, padding, is_rearranged):
    torch.manual_seed(0)
    conv, x = nn.Conv2d(6, 10, kernel, stride, padding, bias=False), torch.randn(5, 6, *size, requires_grad=True)

    def results():
        y = conv(x)
        return y, torch.autograd.grad(y.sin().mean(), [x, conv.weight])

    expected = results()
    with rearranged_convolutions(conv), patch.object(conv, "_conv_forward", wraps=conv._conv_forward) as library:
        torch.testing.assert_close(results(), expected)
    assert library.called != is_rearranged
    assert type(conv) is nn.Conv2d


def test_they_compile_into_one_graph():
    sizes = [(3, 1, 1), (3, 2, 1), (3, 1, 1), (1, 2, 0)]  # on maps 4, 4, 2 and 2 wide
    model, x = nn.Sequential(*(nn.Conv2d(64, 64, *size, bias=False) for size in sizes)), torch.randn(3, 64, 4, 4)
    expected = model(x)
    use_matrix_products(model, x)
    with rearranged_convolutions(model):
        torch.testing.assert_close(torch.compile(model, backend="eager", fullgraph=True, dynamic=False)(x), expected)
