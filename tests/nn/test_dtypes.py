"""Layers and losses keep integers exact, and take the sums of float16 in float32."""

import math

import numpy as np
import pytest
from common import T, close, host

import tinygrad_lr as tl
from tinygrad_lr.nn import functional as F

BIG = 2**24 + 1  # the first integer that float32 lacks


@pytest.mark.parametrize(
    "call",
    [
        *("linear(x, w[0, 0], w[0, 0, 0])", "conv1d(x[0], w[..., 0], w[0, 0, 0], padding=1)"),
        *("conv2d(x, w, w[0, 0, 0], 2, 1)", "conv_transpose2d(x, w, w[0, 0, 0], 2)"),
        *("max_pool2d(-x, 2, 1, 1)", "max_pool2d((x % 200).byte(), 2, 1, 1)"),
    ],
)
def test_integers_stay_integers(torch, call):
    x, w = BIG + 2 * np.arange(81).reshape(3, 3, 3, 3), np.arange(81).reshape(3, 3, 3, 3) % 5
    ours, theirs = (
        host(eval(call, vars(lib.nn.functional) | {"x": lib.tensor(x), "w": lib.tensor(w)}))
        for lib in (tl, torch)
    )
    np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize(
    "call",
    [
        *("avg_pool2d(x, 2)", "adaptive_avg_pool2d(x, 1)", "max_pool2d(x > 0, 2)"),
        *("conv2d(x > 0, x > 0)", "conv_transpose2d(x > 0, x > 0)", "linear(x > 0, x[0, 0] > 0)"),
    ],
)
def test_what_has_no_exact_answer_is_refused(call):
    with pytest.raises(TypeError, match=r"convert with \.float\(\)"):
        eval(call, vars(F) | {"x": tl.full((1, 1, 2, 2), BIG)})


@pytest.mark.parametrize("options", [(2, 2, 1), (3, 2, 1), (3, 1, 1, 2), (2, 2, 0, 1, True)])
def test_padding_never_takes_the_gradient_of_minus_infinity(options):
    x = T(np.full((2, 1, 5, 5), -math.inf))
    out = F.max_pool2d(x, *options)
    out.backward(tl.ones_like(out))
    assert x.grad.sum().item() == out.numel()


@pytest.mark.parametrize(
    "call",
    [
        *("layer_norm(x, (48, 32))", "batch_norm(x, None, None, training=True)"),
        *("batch_norm(x, y[0, :, 0, 0], y[0, :, 0, 0].abs())", "normalize(x * 900, dim=-1)"),
        *("mse_loss(x, y)", "l1_loss(x * 9, y)", "smooth_l1_loss(x * 9, y, beta=1e-4)"),
        "binary_cross_entropy((x / 9).sigmoid(), (y > 0).to(x.dtype))",
        "binary_cross_entropy_with_logits(x * 9, (y > 0).to(x.dtype))",
        *("cross_entropy(x * 9, y.argmax(1))", "cross_entropy(x * 9, y.softmax(1))"),
        "cross_entropy(x * 9, y.argmax(1), y[0, :, 0, 0].abs() * 99, label_smoothing=0.1)",
        *("nll_loss(x.abs() * 9, y.argmax(1))", "avg_pool2d(x.abs() * 9, (48, 32))"),
        *("adaptive_avg_pool2d(x.abs() * 99, 1)", "max_pool2d(x, 9, 1, 4)"),
        *("conv2d(x, y[:1, :, :9, :9] / 64)", "conv_transpose2d(x, y[:2, :1, :9, :9] / 64)"),
    ],
)
def test_float16_is_float32_rounded_once(call):
    name, _, arguments = call.partition("(")
    x, y = tl.tensor(10 * np.random.default_rng(0).normal(size=(2, 4, 2, 48, 32))).half()
    args, options = eval(f"(lambda *a, **k: (a, k))({arguments}", {"x": x, "y": y})
    results = []
    for dtype in (tl.float16, tl.float32):
        floats = [isinstance(a, tl.Tensor) and a.is_floating_point() for a in args]
        first, *rest = (a.to(dtype).clone() if cast else a for a, cast in zip(args, floats))
        out = getattr(F, name)(first.requires_grad_(), *rest, **options)
        out.backward(tl.full_like(out, 0.3125))
        assert out.dtype == first.grad.dtype == dtype
        results.append((out.half(), first.grad.half()))
    for actual, expected in zip(*results):
        assert actual.isfinite().all()
        close(actual, expected, 2e-3, 1e-3 * expected.abs().max().item())
