"""NumPy's quicker ways to the sums of a convolution give what PyTorch gives."""

import numpy as np
import pytest
from common import close

import tinygrad_lr as tl
from tinygrad_lr.backend import sliding


@pytest.mark.parametrize("seed", range(60))
def test_any_convolution_in_pieces_of_any_size(torch, monkeypatch, seed):
    random = np.random.default_rng(seed)

    def draw(high, count=None, low=1):
        return random.integers(low, high + 1, count).tolist()

    name, axes = [("conv1d", 1), ("conv2d", 2), ("conv2d", 2), ("conv_transpose2d", 2)][seed % 4]
    groups, channels, filters = draw(3) if seed % 5 == 0 else 1, draw(5), draw(4)
    size, dilation, padding = draw(4, axes), draw(2, axes), draw(3, axes, 0)
    stride = draw(3, axes) if seed % 3 == 0 else [1] * axes
    x = (draw(3), groups * channels, *draw(12, axes, 7))
    weight = (groups * filters, channels) if "transpose" not in name else (x[1], filters)
    arrays = [random.normal(size=s) for s in (x, (*weight, *size), groups * filters)]
    monkeypatch.setattr(sliding, "CACHED", draw(3000 if seed < 40 else 100))
    monkeypatch.setattr(sliding, "SMALL_PRODUCT", draw(3000))

    results = []
    for library in (tl, torch):
        inputs = [library.tensor(a, requires_grad=True) for a in arrays]
        convolve = getattr(library.nn.functional, name)
        out = convolve(*inputs, stride=stride, padding=padding, dilation=dilation, groups=groups)
        out.sin().sum().backward()
        results.append([out, *(each.grad for each in inputs)])
    for actual, expected in zip(*results):
        close(actual, expected, 1e-9, 1e-10)
