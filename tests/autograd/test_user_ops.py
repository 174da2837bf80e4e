"""What `@tl.op` promises to an op in a user's own file."""

import numpy as np
import pytest
import scipy.special
from common import T, close
from samples.ops import softplus

import tinygrad_lr as tl
from tinygrad_lr.func import grad, jvp, vmap
from tinygrad_lr.testing import check_op


@tl.op
def blend(a, b, share=0.25, *, gain=1.0):
    return gain * (a * a + share * b)


@blend.derivative("a")
def _(grad, a, gain):
    return grad * gain * 2 * a


@blend.derivative("b")
def _(grad, share, gain):
    return grad * gain * share


def test_six_lines_get_everything():
    report = check_op(softplus, strict=True, examples=15)
    assert {"first order", "second order", "forward mode", "vmap"} <= set(report.passed)
    s = scipy.special.expit(0.5)
    close(grad(grad(grad(softplus)))(tl.tensor(0.5)), s * (1 - s) * (1 - 2 * s))
    assert softplus(tl.tensor([1, 2])).dtype == tl.float32
    assert repr(softplus(T(1.0)).grad_fn) == "<softplus>"


def test_it_shows_in_explain_and_runs_under_jit():
    x = T([0.0, 2.0])
    assert "softplus" in str(tl.explain(softplus(x).sum()))
    fast = tl.jit(grad(lambda x: softplus(x).sum()))
    for values in ([0.0, 2.0], [1.0, -3.0], [4.0, 0.5]):
        close(fast(tl.tensor(values)), scipy.special.expit(values))
    assert "logaddexp" in fast.source


def test_several_inputs_broadcast_and_keep_their_dtypes():
    a, b = T([[1.0], [2.0]]), T([1.0, 2.0, 3.0], dtype=tl.float64)
    out = blend(a, b)
    out.sum().backward()
    assert (out.dtype, a.grad.dtype, b.grad.dtype) == (tl.float64, tl.float32, tl.float64)
    close(a.grad, [[6], [12]]), close(b.grad, [0.5] * 3)


def test_options_by_position_by_name_and_keyword_only():
    a, b = T(3.0), T(1.0)
    for out in (blend(a, b, 0.5, gain=2.0), blend(b=b, gain=2.0, a=a, share=0.5)):
        close(out, 19.0)
        close(tl.stack(tl.autograd.grad(out, (a, b))), [12, 1])
    close(grad(lambda a: blend(a, 4.0))(a.detach()), 6.0)  # a number where a tensor could be
    check_op(blend, share=0.3, gain=-2.0, strict=True, examples=15)
    with pytest.raises(TypeError, match=r"blend takes \(a, b, share, gain\)"):
        blend(a, b, gian=2.0)


def test_a_foreign_forward_has_every_order_if_its_rule_is_numpy():
    @tl.op
    def expit(x):
        return scipy.special.expit(np.asarray(x))

    expit.derivative("x")(lambda grad, out: grad * out * (1 - out))
    x = tl.tensor([0.5, -1.0])
    s = scipy.special.expit([0.5, -1.0])
    close(vmap(expit)(x), s)
    close(jvp(expit, (x,), (tl.ones(2),))[1], s * (1 - s))
    close(vmap(grad(grad(expit)))(x), s * (1 - s) * (1 - 2 * s))


def test_a_missing_rule_raises_only_when_it_is_needed():
    @tl.op
    def times(x, y):
        return x * y

    times.derivative("x")(lambda grad, y: grad * y)
    x = T(2.0)
    times(x, tl.tensor(3.0)).backward()
    close(x.grad, 3.0)
    with pytest.raises(NotImplementedError, match="times has no rule for 'y'"):
        times(x, T(3.0)).backward()


@pytest.mark.parametrize(
    "rule",
    [
        lambda grad: grad.T,
        lambda grad: np.sum(grad),
        lambda grad: grad[:1],
        lambda grad: grad.reshape(-1),
        lambda grad: np.stack([grad] * 5),
    ],
)
def test_a_wrong_shape_raises_with_the_name(rule):
    @tl.op
    def twice(x):
        return 2 * x

    twice.derivative("x")(rule)
    with pytest.raises(RuntimeError, match=r"'x' of <twice>.*has shape \(2, 3\)"):
        twice(tl.ones(2, 3, requires_grad=True)).sum().backward()


def test_mistakes_in_a_declaration_raise_at_once():
    with pytest.raises(TypeError, match="softplus has no input 'y'"):
        softplus.derivative("y")(lambda grad: grad)
    with pytest.raises(TypeError, match="asks for 'output'"):
        softplus.derivative("x")(lambda grad, output: grad)
    with pytest.raises(TypeError, match="must return one array"):
        tl.op(lambda x: [x, x])(tl.ones(2))


@pytest.mark.parametrize("forward", [lambda x: x, lambda x: x[::1]])
def test_an_identity_forward_shares_no_memory(forward):
    reverse = tl.op(forward)
    reverse.derivative("x")(lambda grad: -grad)
    x = T([1.0, 2.0])
    y = reverse(x)
    y.sum().backward()
    with tl.no_grad():
        y += 1
    close(x, [1, 2]), close(x.grad, [-1, -1])


def test_a_rule_keeps_only_what_it_names():
    @tl.op
    def total(x):
        return np.sum(x)

    total.derivative("x")(lambda grad, x_shape: np.broadcast_to(grad, x_shape))
    x = T([1.0, 2.0])
    kept, free = softplus(x).sum(), total(x)
    x.data[0] = 5
    free.backward()
    close(x.grad, [1, 1])
    with pytest.raises(RuntimeError, match="softplus.*saved 'x'"):
        kept.backward()


@pytest.mark.parametrize("measure", [lambda x: x.std(), lambda x: x.max(0), lambda x: x.size])
def test_an_array_method_in_a_rule_means_the_same_at_every_order(measure):
    scaled = tl.op(lambda x: x * 1)
    scaled.derivative("x")(lambda grad, x: grad * measure(x))
    x = T([1.0, 2.0, 4.0])
    (recorded,) = tl.autograd.grad(scaled(x).sum(), x, create_graph=True)
    close(recorded, np.full(3, measure(np.array([1.0, 2.0, 4.0]))))


@pytest.mark.parametrize("pick", [np.take, lambda x, index: x[index]])
def test_a_bad_index_in_an_op_raises_on_every_device(pick):
    @tl.op
    def picked(x, index):
        return pick(x, index) * 2

    x = tl.arange(3.0)
    assert picked(x, tl.tensor([2, -3])).tolist() == [4, 0]
    with pytest.raises(IndexError):
        picked(x, tl.tensor([3]))
