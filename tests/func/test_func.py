"""The function transforms and their nestings, against torch.func."""

import itertools

import numpy as np
import pytest
from common import T, close

import tinygrad_lr as tl
from tinygrad_lr.backend.trees import leaves
from tinygrad_lr.func import functional_call, grad, jacrev, jvp, vjp, vmap

_draw = np.random.default_rng(0)
INPUTS = {"x": (3,), "v": (3,), "w": (2, 3), "X": (4, 3), "B": (5, 4, 3), "s": ()}
INPUTS = {name: _draw.normal(size=shape) for name, shape in INPUTS.items()}
INPUTS["k"] = np.array([2, 0, 1, 2])
PRELUDE = """
def scalar(x): return (w @ x).tanh().prod() + x.logsumexp(0) * x[0]
def vector(x): return (w @ x.sin()).softmax(0) * x[1:]
def two(w, x): return (w @ x).sin().sum()
def written(x):
    y = x * 2
    y[0] = x[1] ** 2
    y[1:] *= x[0]
    return y
def filled(x):
    y = torch.zeros_like(x)
    for i in range(1, 3):
        y[i] = y[i - 1].clone() + x[i].sin()
    return y
def quietly(f, *args):
    with torch.no_grad():
        return f(*args)
"""
LINES = """
grad(scalar)(x); grad_and_value(scalar)(x); grad(two, 1)(w, x); grad(two, (1, 0))(w, x)
grad(two, -1)(w, x); grad(lambda x: (scalar(x), {"a": x * 2}), has_aux=True)(x)
grad_and_value(lambda x: (x.sum(), x), has_aux=True)(x)
grad(lambda d: two(d["w"], d["x"][0]))({"w": w, "x": [x, v]})
grad(lambda x, k=1: x.sum() * k)(x, k=3); grad(lambda s: s)(s); grad(grad(lambda s: 5 * s))(s)
grad(grad(grad(torch.sin)))(s); grad(lambda x: v.sum())(x)
grad(lambda a: a * grad(lambda b: a + b)(a))(s); grad(lambda a: a * grad(lambda b: a * b * b)(a))(s)
grad(two)(x, x); grad(lambda x: (x * x.detach()).sum())(x); quietly(grad(scalar), x)
quietly(hessian(scalar), x); quietly(jacfwd(vector), x)
grad(lambda x: (quietly(torch.sin, x) * x).sum())(x); quietly(jvp, vector, (x,), (v,))
quietly(vmap(grad(scalar)), X); vjp(vector, x)[1](v[:2]); vjp(two, w, x)[1](s)
vjp(lambda x: (x * 2, {"a": x.sum()}), x)[1]((v, {"a": s}))
vjp(lambda x: (x.sin(), x.cos()), x, has_aux=True)[::2]; jvp(vector, (x,), (v,))
jvp(two, (w, x), (w * 2, v)); jvp(lambda x: (x, x.exp(), v), (x,), (v,))
jvp(lambda x: (x.sin(), x * 2), (x,), (v,), has_aux=True); jvp(grad(scalar), (x,), (v,))
jvp(lambda x: jvp(vector, (x,), (v,))[1], (x,), (v,)); grad(lambda v: jvp(scalar, (x,), (v,))[1])(v)
jvp(torch.floor, (x,), (v,)); jvp(lambda a: a * jvp(lambda b: a + b, (a,), (s,))[1], (s,), (s,))
jvp(lambda d: d["a"] * 2, ({"a": x},), ({"a": v},))
jacrev(lambda w, x: (w @ x, x.sum()), (0, 1))(w, x)
jacfwd(lambda w, x: {"a": w @ x, "b": x}, (0, 1))(w, x)
jacrev(lambda x: (x * x, x), has_aux=True)(x); jacfwd(lambda x: (x * x, x), has_aux=True)(x)
hessian(two, (0, 1))(w, x); jacrev(lambda x: v * 1)(x); jacfwd(lambda x: v * 1)(x)
jacrev(torch.sin)(s); jacfwd(torch.sin)(s); hessian(lambda x: x.sum())(x)
jacrev(lambda x: x[x > 0])(x); jacfwd(lambda x: x[k].sort().values)(x)
hessian(lambda x: x.max() ** 2)(x); jacrev(written)(x); jacfwd(written)(x); hessian(filled)(x)
vmap(written)(X); vmap(filled)(X); vmap(jacrev(written))(X); jacrev(vmap(written))(X)
vmap(vector)(X); vmap(vector, 1, 1)(X.T); vmap(vector, -1, -1)(X.T); vmap(two, (None, 0))(w, X)
vmap(vmap(vector), 1, 2)(B); vmap(lambda x: v)(X); vmap(lambda x: (x, v), out_dims=(1, None))(X)
vmap(lambda d: d["a"] * d["b"], ({"a": 0, "b": None},))({"a": X, "b": v})
vmap(lambda a: vmap(lambda b: a @ b)(w))(X); vmap(lambda a: vmap(lambda b: a)(w))(X)
vmap(lambda x, n: x * n, (0, None))(X, 2); vmap(lambda x, i: x[i])(X, k); vmap(lambda i: X[i])(k)
vmap(lambda x, i: x.gather(0, i[None]))(X, k); vmap(vector)(X[:0])
vmap(grad(lambda x, i: x.log_softmax(0).gather(0, i[None])[0]))(X, k)
vmap(grad(lambda X, i: X[i[None]].sum()), (None, 0))(X, k); vmap(grad(two), (None, 0))(w, X)
vmap(vmap(grad(two), (None, 0)), (None, 0))(w, B); vmap(lambda v: jvp(vector, (x,), (v,)))(X)
vmap(lambda u: vjp(vector, x)[1](u))(w.T)
grad(lambda w: vmap(grad(two), (None, 0))(w, X).square().sum())(w); vmap(lambda x: x.max(0))(X)
vmap(lambda x: x.topk(2))(X); vmap(lambda x: x.var())(X); vmap(lambda x: torch.cat([x, v]))(X)
vmap(lambda x: x.new_zeros(2) + x[0])(X); vmap(lambda x: x.diag())(X)
vmap(lambda x: x.masked_fill(x > 0, 1))(X); vmap(lambda x: x.clone().mul_(2))(X)
vmap(lambda x, i: x.scatter(0, i[None], 1.0))(X, k); vmap(lambda x: x.contiguous())(X.T)
"""
NESTED = [
    f"{'('.join(order)}(vector{')' * len(order)}({'xXB'[order.count('vmap')]})"
    for depth in (1, 2, 3)
    for order in itertools.product(["jacrev", "jacfwd", "vmap"], repeat=depth)
    if order.count("vmap") < 3
]
CODE = [part.strip() for part in LINES.replace("\n", ";").split(";") if part.strip()] + NESTED


def run(code, library, tracked):
    names = {n: library.tensor(a, requires_grad=tracked and n != "k") for n, a in INPUTS.items()}
    inputs = [x for x in names.values() if x.requires_grad]
    names |= {"torch": library, **vars(library.func)}
    exec(PRELUDE, names)
    results = [y for part in leaves(eval(code, names)) for y in leaves(part)]
    loss = sum(y.sin().sum() for y in results if y.requires_grad)
    if not library.is_tensor(loss):
        return results, [library.zeros_like(x) for x in inputs]
    assert tracked
    return results, library.autograd.grad(loss, inputs, materialize_grads=True)


@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize("code", CODE)
def test_agrees_with_torch_func(code, tracked, torch):
    """With `tracked`, ordinary autograd also differentiates through the transform."""
    ours, theirs = run(code, tl, tracked), run(code, torch, tracked)
    for a, b in zip(leaves(ours), leaves(theirs), strict=True):
        close(a, b, atol=1e-10)


def test_randomness_under_vmap():
    x = tl.zeros(4, 3)
    with pytest.raises(RuntimeError, match="randomness"):
        vmap(lambda x: x + tl.rand(3))(x)
    same, different = (vmap(tl.rand_like, randomness=kind)(x) for kind in ("same", "different"))
    assert (same == same[0]).all() and len(set(different.flatten().tolist())) == 12
    orders = vmap(lambda _: tl.randperm(9), randomness="different")(x)
    close(orders.sort().values, np.tile(np.arange(9), (4, 1)))
    assert tl.rand(2).shape == (2,)


def test_misuse_raises():
    x, w = tl.ones(4, 3), T(1.0)
    for message, call in {
        "whole batch": lambda: vmap(lambda x: x if x.sum() > 0 else -x)(x),
        "not batched": lambda: vmap(lambda x: tl.zeros(3).add_(x))(x),
        "act as a mask": lambda: vmap(lambda x: x[x > 0])(x),
        r"\[3, 4\]": lambda: vmap(tl.add)(x, x.T),
        "None in in_dims": lambda: vmap(tl.add)(x, 1),
        "0-d": lambda: grad(tl.sin)(x),
        "floating": lambda: grad(tl.sum)(x.long()),
        "argnums": lambda: grad(tl.sum, 1)(x),
        "tuples": lambda: jvp(tl.sin, x, x),
        r"shape \(3,\)": lambda: jvp(tl.sin, (x,), (x[0],)),
        "has_aux": lambda: grad(tl.sum, has_aux=True)(x),
        "func.grad": lambda: vmap(lambda x: (x * w).sum().backward())(x),
    }.items():
        with pytest.raises((RuntimeError, TypeError, ValueError, IndexError), match=message):
            call()


def test_a_recorded_write_of_a_batch_into_one_tensor_raises():
    def f(row):
        out = tl.zeros(3)
        out[0] = row.sum()
        return out

    with pytest.raises(RuntimeError, match="not batched"):
        vmap(f)(tl.ones(4, 3, requires_grad=True))


def test_a_write_inside_vmap_reaches_the_argument():
    x = tl.ones(2, 3)
    vmap(lambda column: column.mul_(2), 1)(x)
    close(x, np.full((2, 3), 2))
    w = T([1.0, 2.0])
    h = w * 1
    with pytest.raises(RuntimeError, match="argument inside vmap"):
        vmap(lambda element: element.mul_(2))(h)
    close(h, w)


def test_a_pullback_is_not_fooled_by_a_later_write():
    x = tl.tensor([1.0, 2.0])
    _, pullback = vjp(lambda x: x * x, x)
    x += 1
    with pytest.raises(RuntimeError, match="in-place write"):
        pullback(tl.ones(2))


def test_per_sample_gradients_of_a_module():
    model = tl.nn.Sequential(tl.nn.Linear(3, 5), tl.nn.Tanh(), tl.nn.Linear(5, 2))
    x, y = tl.randn(6, 3), tl.randint(2, (6,))
    parameters = {name: p.detach() for name, p in model.named_parameters()}

    def loss(parameters, row, label):
        return tl.nn.functional.cross_entropy(
            functional_call(model, parameters, row[None]), label[None]
        )

    each = vmap(grad(loss), (None, 0, 0))(parameters, x, y)
    for i in range(6):
        model.zero_grad()
        tl.nn.functional.cross_entropy(model(x[i : i + 1]), y[i : i + 1]).backward()
        for name, p in model.named_parameters():
            close(each[name][i], p.grad, atol=1e-6)


def test_functional_call_keeps_ties_and_restores_the_module():
    model = tl.nn.Sequential(tl.nn.Linear(2, 2, bias=False), tl.nn.Linear(2, 2, bias=False))
    model[1].weight = original = model[0].weight
    w, x = tl.randn(2, 2), tl.randn(2)
    close(jacrev(lambda x: functional_call(model, {"0.weight": w}, (x,)))(x), w @ w)
    with pytest.raises(RuntimeError):
        functional_call(model, {"0.weight": w}, tl.ones(3))
    with pytest.raises(KeyError, match="0.wieght"):
        functional_call(model, {"0.wieght": w}, x)
    assert model[0].weight is original and model[1].weight is original


def _hidden(x):
    with tl.no_grad():
        return x * 2


def _hidden_write(x):
    y = tl.zeros(2)
    with tl.no_grad():
        y[0] = x[0]
    return y + x


@pytest.mark.parametrize("f", [_hidden, lambda x: _hidden(x.sin()).exp() + x, _hidden_write])
def test_forward_mode_raises_where_no_grad_hides_the_derivative(f):
    for transform in (lambda x: jvp(f, (x,), (x,)), tl.func.jacfwd(f)):
        with pytest.raises(RuntimeError, match="under no_grad"):
            transform(tl.ones(2))


def test_forward_mode_allows_no_grad_that_hides_nothing():
    x, w, norm = tl.ones(2), T(3.0), tl.nn.BatchNorm1d(1)
    f = lambda x: (_hidden(x), norm(x[:, None]), x * _hidden(w) * _hidden(x.detach()))[2]  # noqa: E731
    close(jvp(f, (x,), (x,))[1], [12, 12])


def test_a_write_inside_two_vmaps():
    def doubled(x):
        y = x.clone()
        y *= 2
        y[0] = 1
        return y

    close(vmap(vmap(doubled))(tl.ones(2, 3, 2)), np.broadcast_to([1, 2], (2, 3, 2)))
