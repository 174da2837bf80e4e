"""Ops with several outputs, a kept value or a joint rule work wherever other ops do."""

import numpy as np
import pytest
import scipy.linalg
from common import T, close

import tinygrad_lr as tl
from tinygrad_lr.func import grad, hessian, jvp, vmap
from tinygrad_lr.testing import check_op, gradcheck


@tl.op(domain=(0.5, 3), keeps="squared")
def polar(x, y):
    squared = x * x + y * y
    return np.sqrt(squared), np.arctan2(y, x), squared


@polar.derivative("x", "y")
def polar_grad(grad, x, y, squared):
    along, around = grad[0] / np.sqrt(squared), grad[1] / squared
    return along * x - around * y, along * y + around * x


def mixed(radius, angle):
    return (radius.sin() * angle * angle).sum()


def test_the_checker_passes_it():
    assert "second order" in check_op(polar, examples=15, strict=True).passed


@pytest.mark.parametrize(
    "use",
    [
        lambda f, x, y: grad(f, (0, 1))(x, y),
        lambda f, x, y: hessian(f, (0, 1))(x, y),
        lambda f, x, y: jvp(f, (x, y), (y, x)),
        lambda f, x, y: vmap(grad(f), (0, None))(x, y[0]),
        lambda f, x, y: grad(lambda y: vmap(f, (0, None))(x, y).sum())(y),
        lambda f, x, y: [fast(x * k, y) for fast in [tl.jit(grad(f))] for k in (1, 2, 3)],
    ],
)
def test_it_equals_the_same_from_plain_ops(use):
    x, y = tl.tensor([1.0, 2.0]).double(), tl.tensor([3.0, 0.5]).double()
    actual = use(lambda x, y: mixed(*polar(x, y)), x, y)
    expected = use(lambda x, y: mixed(tl.hypot(x, y), tl.atan2(y, x)), x, y)
    for a, b in zip(*map(tl.backend.trees.leaves, (actual, expected)), strict=True):
        close(a, b, rtol=1e-10)


def test_a_joint_rule_runs_once_in_each_pass():
    calls = []
    product = tl.op(lambda a, b: a * b)
    product.derivative("a", "b")(lambda grad, a, b: calls.append(1) or (grad * b, grad * a))
    a, b, seed = T([2.0]), T([3.0]), tl.ones(1)
    y = product(a, b)
    assert tl.autograd.grad(y, a, seed, retain_graph=True)[0] == 3
    assert tl.autograd.grad(y, b, seed.mul_(10), retain_graph=True)[0] == 20
    y.backward()
    assert (a.grad, b.grad, len(calls)) == (3, 2, 3)


def test_an_unused_output_gets_zeros_and_none_is_a_zero_gradient():
    both = tl.op(lambda a, b: (a * 2, b * 3, a > 0))
    both.derivative("a", "b")(lambda grad: (grad[0] * 2 + grad[1], None))
    a, b = T(1.0), T([1.0, 2.0])
    doubled, _, positive = both(a, b)
    doubled.backward()
    assert (a.grad, b.grad.tolist(), positive.requires_grad) == (4, [0, 0], False)


def test_a_second_derivative_passes_through_the_outputs_themselves():
    x = T(0.5)
    waves = tl.op(lambda x: (np.sin(x), np.cos(x)))
    waves.derivative("x")(lambda grad, out: grad[0] * out[1] - grad[1] * out[0])
    sine, cosine = waves(x)
    (slope,) = tl.autograd.grad(sine, x, create_graph=True)
    assert tl.autograd.grad(slope, cosine)[0] == 1


@pytest.mark.parametrize(
    "rule, message",
    [
        (lambda grad, a, b: (grad * b, grad * b), "the rule for 'b'"),
        (lambda grad, a, b: grad * b, "must return a tuple"),
        (lambda grad, a, b: (grad * b,), "2 gradients, not 1"),
    ],
)
def test_the_checker_names_a_wrong_joint_rule(rule, message):
    product = tl.op(lambda a, b: a * b)
    product.derivative("a", "b")(rule)
    with pytest.raises(AssertionError, match=message):
        check_op(product)


def test_a_foreign_forward_may_return_several_arrays():
    qr = tl.op(lambda a: scipy.linalg.qr(a, mode="economic"))
    qr.derivative("a")(tl.ops.factorisations.qr_grad)
    a = tl.randn(2, 4, 3).double()
    q, r = vmap(qr)(a)
    close(q @ r, a)
    assert gradcheck(grad(lambda a: qr(a)[0].sin().sum()), a[0])


def test_many_pieces_have_one_node_between_them():
    x = T(np.arange(6.0))
    pieces = x.unbind()
    (fork,) = {parent for piece in pieces for parent, _, _ in piece.grad_fn.edges}
    (pieces[1] * pieces[4]).backward()
    assert fork.op.name == "split" and x.grad.tolist() == [0, 4, 0, 0, 1, 0]


def test_repeated_values_have_a_gradient_where_their_vectors_are_unused():
    for values in (tl.linalg.eigvalsh, tl.linalg.svdvals):
        close(grad(lambda a, values=values: values(a).sum())(tl.eye(3)), np.eye(3))


def test_only_one_triangle_is_read():
    full = tl.tensor([[4.0, 1.0], [1.0, 3.0]])
    close(tl.linalg.cholesky(full.tril()), tl.linalg.cholesky(full))
    close(tl.linalg.eigh(full.triu(), "U").eigenvalues, tl.linalg.eigvalsh(full))
