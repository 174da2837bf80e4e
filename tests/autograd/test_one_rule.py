"""One rule body serves every order, forward mode, vmap and a tracer."""

import numpy as np
import pytest
import scipy.special
from common import T, close
from samples.ops import softplus

import tinygrad_lr as tl
from tinygrad_lr.backend.dispatch import ArrayLike
from tinygrad_lr.core.tensor import wrap
from tinygrad_lr.func import grad, hessian, jacfwd, jacrev, jvp, vmap


@tl.op
def straight_through(x):
    return np.round(x)


@straight_through.derivative("x")
def _(grad):
    return grad


@tl.op
def foreign(x):
    return scipy.special.gammaln(np.asarray(x))


@foreign.derivative("x")
def _(grad, x):
    return grad * scipy.special.digamma(x)


POINTS = np.array([0.3, 1.2, 2.7])
S = scipy.special.expit(POINTS)
CASES = {
    "softplus": (softplus, S, S * (1 - S)),
    "straight-through": (lambda x: straight_through(x) ** 2, 2 * POINTS.round(), np.full(3, 2.0)),
    "built-in": (lambda x: x.sin() * x, np.sin(POINTS) + POINTS * np.cos(POINTS),
                 2 * np.cos(POINTS) - POINTS * np.sin(POINTS)),
}  # fmt: skip


@pytest.mark.parametrize(("f", "first", "second"), CASES.values(), ids=CASES)
def test_every_way_to_differentiate(f, first, second):
    x = T(POINTS)
    f(x).sum().backward()
    close(x.grad, first)
    x = x.detach()
    close(grad(lambda x: vmap(f)(x).sum())(x), first)
    close(vmap(grad(f))(x), first)
    close(jvp(f, (x,), (tl.ones_like(x),))[1], first)
    close(jacfwd(vmap(f))(x), np.diag(first))
    close(vmap(grad(grad(f)))(x), second)
    close(hessian(lambda x: vmap(f)(x).sum())(x), np.diag(second))
    close(grad(lambda x: vmap(grad(f))(x).sum())(x), second)
    assert not vmap(grad(f))(x).requires_grad


def test_a_shared_input_is_summed_outside_vmap_and_not_inside():
    w, x = tl.tensor([1.0, 2.0]), tl.randn(5, 2)

    def loss(w, row):
        return (softplus(w) * row).sum() ** 2

    each = tl.stack([grad(loss)(w, row) for row in x])
    curvature = sum(hessian(loss)(w, row) for row in x)

    def total(w):
        return vmap(loss, (None, 0))(w, x).sum()

    close(vmap(grad(loss), (None, 0))(w, x), each)
    close(grad(total)(w), each.sum(0), atol=1e-5)
    close(hessian(total)(w), curvature, atol=1e-5)
    close(jacrev(lambda w: vmap(grad(loss), (None, 0))(w, x).sum(0))(w), curvature, atol=1e-5)


def test_foreign_code_is_first_order_only():
    x, slope = tl.tensor(POINTS), scipy.special.digamma(POINTS)
    close(vmap(grad(foreign))(x), slope)
    close(jacrev(vmap(foreign))(x), np.diag(slope))
    with pytest.raises(NotImplementedError, match="foreign.*first derivatives only"):
        grad(grad(foreign))(x[0])


class Listed(ArrayLike):
    """The smallest tracer: it notes each primitive's name and computes as usual."""

    depth, device = 0, "cpu"

    def __init__(self, base, names):
        self.base, self.names, self.shape, self.dtype = base, names, base.shape, base.dtype

    def copy(self):
        return np.copy(self)

    def handle(self, function, args):
        self.names.append(function.__name__)
        return Listed(function(*[getattr(arg, "base", arg) for arg in args]), self.names)


def test_a_tracer_sees_the_forward_and_the_rule():
    names = []
    x = wrap(Listed(POINTS, names)).requires_grad_()
    straight_through(softplus(x)).backward(wrap(Listed(np.ones(3), names)))
    assert names[0] == "logaddexp" and names[-4:] == ["subtract", "exp", "multiply", "copy"]
    close(x.grad._array.base, S)
