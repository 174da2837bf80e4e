"""The checkers fail rules that only look right, and pass right ones that are hard to measure."""

import numpy as np
import pytest

import tinygrad_lr as tl
from tinygrad_lr.testing import check_op, gradcheck

LIMIT = 250.0


def declared(forward, **rules):
    op = tl.op(forward)
    for name, rule in rules.items():
        op.derivative(name)(rule)
    return op


def add_bias(bias_rule):
    return declared(lambda x, bias: x + bias, x=lambda grad: grad, bias=bias_rule)


class AddBias(tl.autograd.Function):
    forward = staticmethod(lambda ctx, x, bias: x + bias)
    backward = staticmethod(lambda ctx, grad: (grad, grad))


@pytest.mark.parametrize("f", [add_bias(lambda grad: grad), AddBias.apply])
def test_a_forgotten_sum_fails_only_when_strict(f):
    inputs = [tl.randn(4, 3), tl.randn(3)]
    assert gradcheck(f, inputs) and not gradcheck(f, inputs, strict=True, raise_exception=False)
    with pytest.raises(AssertionError, match=r"(?s)a sum is missing.*\(4, 3\).*axis=0"):
        gradcheck(f, inputs, strict=True)


def test_a_kept_axis_is_not_called_a_missing_sum():
    f = add_bias(lambda grad: np.sum(grad, axis=0, keepdims=True))
    with pytest.raises(AssertionError, match="an axis of length 1 is left over"):
        gradcheck(f, [tl.randn(4, 3), tl.randn(3)], strict=True)


def test_a_rule_that_sums_passes_beside_built_in_ones_that_do_not():
    right = add_bias(lambda grad: np.sum(grad, axis=0))
    assert gradcheck(lambda x, b: right(x, b) * b, [tl.randn(4, 3), tl.randn(3)], strict=True)
    check_op(right, shapes="(n,k),(k)", own_sums=True, examples=10)
    with pytest.raises(AssertionError, match="a sum is missing"):
        check_op(add_bias(lambda grad: grad), shapes="(n,k),(k)", own_sums=True)


@pytest.mark.parametrize(
    "forward, rule",
    [
        (lambda x: np.clip(x, 0, 6), lambda grad, x: grad * (x > 0)),
        (lambda x: np.maximum(x, -20), lambda grad: grad),
        (lambda x: np.minimum(x, LIMIT), lambda grad: grad),
        (lambda x, top=1000.0: np.minimum(x, top), lambda grad: grad),
        (lambda x: np.where(abs(x) < 1e-3, 0, x), lambda grad: grad),
        (lambda x: np.minimum(np.exp(x), 2 * 32 * 64), lambda grad, out: grad * out),
    ],
)
def test_a_rule_that_is_wrong_only_far_away_fails(forward, rule):
    with pytest.raises(AssertionError, match="fails on first order"):
        check_op(declared(forward, x=rule), examples=5)


@pytest.mark.parametrize(
    "forward, rule",
    [
        (lambda x: np.clip(x, 0, 6), lambda grad, x: grad * ((x > 0) & (x < 6))),
        (lambda x: np.sin(x**3), lambda grad, x: grad * 3 * x * x * np.cos(x**3)),
        (lambda x: np.log(1 - 1 / (1 + np.exp(-x))), lambda grad, x: -grad / (1 + np.exp(-x))),
        (lambda x: np.log(1 + np.exp(x)), lambda grad, x: grad * np.exp(x) / (1 + np.exp(x))),
        (lambda x: np.exp(x * x), lambda grad, x, out: grad * 2 * x * out),
        (lambda x: np.sqrt(x + 4), lambda grad, out: grad / (2 * out)),
        (lambda x: np.cosh(x) - np.sinh(x), lambda grad, x: -grad * np.exp(-x)),
        (lambda x: np.sqrt(x * x + 1e-3), lambda grad, x, out: grad * x / out),
    ],
)
def test_a_right_rule_raises_no_alarm_far_away(forward, rule):
    for seed in range(2):
        check_op(declared(forward, x=rule), examples=3, seed=seed)


def test_the_report_states_the_range_and_a_domain_bounds_it():
    line = declared(lambda x: x * 2, x=lambda grad: grad * 2)
    low, high = check_op(line, examples=5).ranges["x"]
    assert low < -15 and high > 15
    report = check_op(line, examples=5, domain=(1, 2))
    low, high = report.ranges["x"]
    assert 1 <= low < high <= 2 and f"x from {low:.3g} to {high:.3g}" in repr(report)
