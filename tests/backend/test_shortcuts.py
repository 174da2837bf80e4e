"""The quicker forms that large NumPy arrays take give what PyTorch gives."""

import math

import numpy as np
import pytest
from common import close

import tinygrad_lr as tl
from tinygrad_lr.backend import shortcuts


@pytest.mark.parametrize(
    "line",
    [
        *("x.relu()", "F.gelu(x)", "F.gelu(x, approximate='tanh')", "F.gelu(x.mT)"),
        *("x.softmax(2)", "x.softmax(0)", "x.mT.softmax(1)", "x.amax(2)", "x.sum(2)"),
        *("x.flatten(1).sum(1)", "x.cumsum(0)", "x.cumsum(2)", "x[1:, ::3]", "x % (x.cos() + 2)"),
        *("x.topk(3)[0]", "x.topk(4, 1, False)[0]", "x.mT.topk(2, 1)[0]", "x.flip(0, 2)"),
        *("F.layer_norm(x, (96,), x[0, 0], x[1, 1])", "F.layer_norm(x.mT, (96, 41))"),
        "F.batch_norm(x.permute(2, 0, 1), None, None, x[:, 0, 0], x[:, 1, 1], True)",
        *("x @ x.mT / 99", "x[0, :, :1] @ x[1, :1]", "F.scaled_dot_product_attention(x, x, x)"),
        *("F.max_pool2d(x.view(3, 19, 41, 32), 2)", "F.avg_pool2d(x[:, None], 2, 3)"),
        "F.linear(x, x[0], x[1, :, 0])",
        "F.binary_cross_entropy_with_logits(x, x.cos() ** 2, reduction='none')",
        "F.cross_entropy(x, x.cos().argmax(1), x[0, :, 0].detach().abs(), ignore_index=3)",
    ],
)
def test_large_arrays(torch, line):
    results, array = [], 3 * np.random.default_rng(0).normal(size=(19, 41, 96))
    for library in (tl, torch):
        x = library.tensor(array, requires_grad=True)
        out = eval(line, {"x": x, "F": library.nn.functional})
        out.sin().sum().backward()
        results.append((out, x.grad))
    for actual, expected in zip(*results):
        close(actual, expected, 1e-8, 1e-9)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("special", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("count", [1, 3, 5, 899])
def test_topk_is_the_start_of_a_stable_sort(largest, special, count):
    array = np.random.default_rng(0).normal(size=(3, 900))
    array[0, :count] = special
    x = tl.tensor(array)
    close(x.topk(3, largest=largest).indices, x.argsort(1, largest)[:, :3])
    assert x.amax(1)[0].isnan() == math.isnan(special)


def test_log1p_exp_keeps_its_digits_on_large_arrays():
    x = np.append(-np.geomspace(1e-8, 80, 5000), [0, -np.inf, np.nan]).astype(np.float32)
    found = shortcuts.log1p_exp(x)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, np.log1p(np.exp(x.astype(np.float64))), rtol=4e-7)
