"""gradcheck passes right gradients, and says what is wrong with the others."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
from common import T, close

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.testing import GradcheckError, gradcheck


def cube_with(rule):
    @tl.op
    def cube(x):
        return x**3

    cube.derivative("x")(rule)
    return cube


def failure(f, inputs, **options):
    with pytest.raises(GradcheckError) as caught:
        gradcheck(f, inputs, **options)
    return str(caught.value)


MISTAKES = {
    "wrong sign": lambda grad, x: -grad * 3 * x**2,
    "0.3333 times the true one": lambda grad, x: grad * x**2,
    "the incoming gradient is ignored": lambda grad, x: 3 * x**2,
    "a transposed result": lambda grad, x: (grad * 3 * x**2).T,
    "the gradient is zero": lambda grad: grad * 0,
    "NaN or infinite": lambda grad, x: grad * np.sqrt(-x * x),
    "none of the usual mistakes": lambda grad, x: grad * 3 * x,
}


@pytest.mark.parametrize(("diagnosis", "rule"), MISTAKES.items(), ids=MISTAKES)
def test_it_names_the_op_and_the_mistake_inside_a_float32_model(diagnosis, rule):
    cube, first, second = cube_with(rule), nn.Linear(2, 3), nn.Linear(3, 1)
    line = inspect.currentframe().f_lineno + 3

    def loss(x):
        hidden = cube(first(x).tanh())
        return second(hidden).square().mean()

    message = failure(loss, tl.randn(3, 2))
    assert diagnosis in message
    assert f"the rule for 'x' of cube, at {__file__}:{rule.__code__.co_firstlineno} " in message
    assert f"called at {__file__}:{line} (`hidden = cube(first(x).tanh())`)" in message
    assert gradcheck(loss, tl.randn(3, 2), raise_exception=False) is False


def test_it_shows_the_worst_element():
    cube = cube_with(lambda grad, x: grad * 3 * np.minimum(x, 2) ** 2)
    message = failure(cube, T([[1.0, 2.1], [5.0, 0.5]]))
    assert "worst element: [1, 0], at the value 5 (2 of 4 disagree)" in message


def test_one_number_is_not_taken_for_a_constant_factor():
    assert "none of the usual" in failure(cube_with(lambda grad, x: grad * 3 * x), T(2.0))
    assert "0.5 times" in failure(cube_with(lambda grad, x: grad * 1.5 * x * x), T(2.0))


def test_a_rule_that_is_right_only_for_positive_gradients_fails_on_one_number():
    cube = cube_with(lambda grad, x: abs(grad) * 3 * x**2)
    assert not gradcheck(cube, T(2.0), raise_exception=False)


def test_a_transposed_jacobian():
    @tl.op
    def running(x):
        return np.cumsum(x)

    running.derivative("x")(lambda grad: np.cumsum(grad))
    assert "transposed Jacobian" in failure(running, tl.randn(4))


def test_a_kink_is_told_from_a_fault_and_does_not_hide_one():
    x = T([1.0, 0.0, -1.0])
    message = failure(lambda x: (x.relu() * 2).sum(), x)
    assert "a kink at the test point" in message and "of relu" in message
    assert "worst element: [1]" in message
    assert gradcheck(tl.relu, x + 0.1)
    cube = cube_with(MISTAKES["wrong sign"])
    assert "wrong sign" in failure(lambda x: cube(x.relu() + 1), x)


def test_it_finds_the_op_inside_vmap_and_checkpoint():
    cube = cube_with(MISTAKES["wrong sign"])
    assert "of cube" in failure(tl.vmap(lambda row: cube(row).sum()), tl.randn(3, 2))
    assert "of cube" in failure(lambda x: tl.utils.checkpoint.checkpoint(cube, x), tl.randn(3))


def test_it_points_at_what_it_cannot_run_alone():
    class Doubled(tl.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, grad: grad)

    message = failure(Doubled.apply, tl.randn(3))
    assert "0.5 times" in message and "suspect: the backward of Doubled" in message
    message = failure(lambda x: x * x.detach(), tl.randn(3))
    assert f"detach() or .data cuts the gradient at {__file__}" in message
    assert "the gradient is zero" in failure(
        lambda x: tl.tensor(x.tolist(), dtype=x.dtype), T([1.0])
    )


def test_it_says_when_differences_cannot_be_trusted():
    rng = np.random.default_rng(0)
    assert "two results" in failure(lambda x: x * rng.random(), T([1.0]))
    assert "inside the domain" in failure(tl.log, T([-1.0]))
    assert "lost in rounding" in failure(lambda x: x + 1e12, T([1.0]))
    assert gradcheck(lambda x: x + 1e12, T([1.0]), eps=1.0)


def test_tolerances_have_pytorchs_meaning():
    cube, x = cube_with(lambda grad, x: grad * 3.03 * x**2), T([1.0, 2.0])
    assert "1.01 times" in failure(cube, x)
    assert gradcheck(cube, x, rtol=0.011)
    assert gradcheck(cube, x, rtol=0, atol=1)
    with pytest.raises(TypeError, match="fast_mode"):
        gradcheck(cube, x, fast_mode=True)


@pytest.mark.parametrize("passes", [True, False])
def test_inputs_are_left_as_they_were(passes):
    x, plain = T([1.0, 2.0]), tl.tensor([3.0, 4.0])
    interior, view = x * 2, plain[:1]
    x.grad = grad = tl.ones(2)

    def f(x, plain, interior):
        plain += 1
        return x * plain * (interior if passes else interior.detach())

    state = tl.default_generator.get_state()
    assert gradcheck(f, (x, plain, interior), raise_exception=False) is passes
    assert x.grad is grad and x.dtype == plain.dtype == tl.float32 and not plain.requires_grad
    assert tl.default_generator.get_state() == state
    close(x, [1, 2]), close(plain, [3, 4]), close(grad, [1, 1])
    plain[0] = 7
    close(view, [7])
    interior.sum().backward()
    close(x.grad, [3, 3])


def test_the_parameters_of_a_model_can_be_the_inputs():
    model = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.3), nn.Tanh(), nn.Linear(4, 2))
    x, labels = tl.randn(5, 3), tl.tensor([0, 1, 1, 0, 1])

    def loss(*_):
        return nn.functional.cross_entropy(model(x), labels)

    assert gradcheck(loss, model.parameters(), atol=1e-8, rtol=1e-6)
    cube = cube_with(MISTAKES["wrong sign"])
    assert "wrong sign" in failure(lambda *_: cube(loss()), model.parameters())
    assert all(p.grad is None and p.dtype == tl.float32 for p in model.parameters())


def test_float32_on_the_way_does_not_spoil_it():
    weights = tl.randn(3)

    def filled(x):
        out = tl.zeros(2)
        out[0], out[1] = x.sin(), x * x
        return out

    for f in (lambda x: (x * weights).exp(), lambda x: x.float().sin(), filled):
        assert gradcheck(f, T(0.7), atol=1e-8, rtol=1e-7)
    assert gradcheck(tl.exp, tl.randn(3).half(), atol=1e-8, rtol=1e-7)


def test_any_arguments_and_results():
    x, y = tl.randn(3, 2), tl.randn(2)

    def f(pair, dim, index):
        return {"best": (pair[0] * pair[1]).max(dim), "rest": [pair[0][index], None]}

    assert gradcheck(f, ([x, y], 1, tl.tensor([0, 0, 2])))
    assert gradcheck(tl.mul, (x, x))
    assert gradcheck(lambda x: x.masked_fill(x > 0, -tl.inf), x)
    assert gradcheck(tl.exp, tl.zeros(0, 2))
    assert gradcheck(tl.func.grad(lambda x: x.sin().prod()), y)
    with tl.no_grad():
        assert gradcheck(tl.exp, x)
    assert gradcheck(lambda a, b: a * b.detach(), (T(1.0), tl.tensor(2.0)))
    assert "input 1" in failure(lambda a, b: a * b.detach(), (x, y))


def test_nothing_to_check_is_an_error():
    with pytest.raises(ValueError, match="floating tensor"):
        gradcheck(tl.neg, tl.tensor([1]))
    with pytest.raises(TypeError, match="must return a floating tensor"):
        gradcheck(tl.argmax, tl.randn(3))


def test_it_is_also_in_autograd():
    from tinygrad_lr.autograd import gradcheck as same

    assert same is gradcheck


def test_only_check_op_needs_hypothesis():
    program = """
import sys
sys.modules["hypothesis"] = None
import tinygrad_lr as tl
tl.set_default_device("cpu")
print(tl.testing.gradcheck(tl.exp, tl.ones(2)))
tl.testing.check_op(tl.exp)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "True\n" and "pip install hypothesis" in done.stderr
