"""A compiled model gives eager's results, gradients and state, inside an ordinary loop."""

import copy
import functools
import gc
import pickle
import weakref

import numpy as np
import pytest
from common import T, close, host

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.compiler import EagerWarning

F = nn.functional
pytestmark = pytest.mark.filterwarnings("error::tinygrad_lr.compiler.EagerWarning")
compiled = functools.partial(tl.compile, backend="numpy")


def agree(program, wrap=compiled, rtol=1e-4, atol=1e-5):
    """`program(wrap)` yields tensors or None. They must not depend on whether `wrap` compiles."""
    runs = []
    for each in (lambda f: f, wrap):
        tl.manual_seed(0)
        runs.append([None if x is None else host(x).copy() for x in program(each)])
    for expected, got in zip(*runs, strict=True):
        assert (got is None) == (expected is None)
        if got is not None:
            assert got.dtype == expected.dtype
            close(got, expected, rtol, atol)


def mlp():
    layers = [nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.3), nn.Linear(8, 2)]
    return nn.Sequential(*layers)


def cnn():
    layers = [nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(36, 2))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.rnn, self.head = nn.Embedding(5, 4), nn.LSTM(4, 6), nn.Linear(6, 2)

    def forward(self, tokens):
        return self.head(self.rnn(self.embed(tokens.T))[0][-1])


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    ("build", "batch"),
    [
        (mlp, lambda: tl.randn(6, 3)),
        (cnn, lambda: tl.randn(6, 2, 6, 6)),
        (Tagger, lambda: tl.randint(5, (6, 7))),
    ],
    ids=["mlp", "cnn", "lstm"],
)
def test_an_ordinary_loop(build, batch, backend):
    def program(wrap):
        model = wrap(build())
        optimizer = tl.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
        for i in range(6):
            model.train()
            optimizer.zero_grad()
            loss = F.cross_entropy(model(batch()), tl.randint(2, (6,)))
            loss.backward()
            optimizer.step()
            yield loss
            if i % 2:
                with tl.no_grad():
                    yield model.eval()(batch())
        yield from model.state_dict().values()
        assert getattr(model, "traces", 2) == 2

    agree(program, functools.partial(tl.compile, backend=backend))


def test_a_replay_is_one_node():
    model, x = tl.compile(mlp(), backend="numpy", audit=False), tl.randn(4, 3)
    node = [model(x) for _ in range(2)][-1].grad_fn
    assert repr(node) == "<compiled Sequential>"
    assert {parent for parent, _, _ in node.edges} == {p._node for p in model.parameters()}


def test_several_calls_before_one_backward():
    def program(wrap):
        cell, h = wrap(nn.GRUCell(2, 3)), T(np.ones((4, 3), np.float32))
        for _ in range(3):
            state = h
            for _ in range(4):
                state = cell(tl.randn(4, 2), state)
            state.square().sum().backward()
            yield from (state, h.grad, *(p.grad for p in cell.parameters()))

    agree(program)


def test_what_only_an_unused_output_depends_on_gets_no_gradient():
    def program(wrap):
        trunk, heads = nn.Linear(2, 3), [nn.Linear(3, 1), nn.Linear(3, 1)]
        both = wrap(lambda x: {"out": [head(trunk(x).tanh()) for head in heads], "n": 3})
        leaves = [p for layer in (trunk, *heads) for p in layer.parameters()]
        for used in ([0], [0], [1], [0, 1], [1], [0]):
            out = both(tl.randn(4, 2))["out"]
            yield from tl.autograd.grad(sum(out[i].sum() for i in used), leaves, allow_unused=True)

    agree(program)


def test_outputs_with_separate_graphs_go_backward_separately():
    def program(wrap):
        a, b = T([1.0, 2.0]), T([3.0])
        losses = wrap(lambda: (a.square().sum(), b.exp().sum()))
        for _ in range(3):
            for loss in losses():
                loss.backward()
            yield from (a.grad, b.grad)

    agree(program)


def test_higher_derivatives_and_transforms():
    def program(wrap):
        net = nn.Sequential(nn.Linear(1, 4), nn.Tanh(), nn.Linear(4, 1))
        f = wrap(lambda x: (net(x) * x.detach(), *(x * x).sin().chunk(2)))
        for _ in range(3):
            x = tl.randn(4, 1, requires_grad=True)
            x.register_hook(lambda grad: grad * 2)
            u, v, _ = f(x)
            (slope,) = tl.autograd.grad(u.sum() + v.square().sum(), x, create_graph=True)
            (curve,) = tl.autograd.grad(slope.sum(), x, create_graph=True)
            (curve + u).square().mean().backward()
            yield from (slope, curve, x.grad, *(p.grad for p in net.parameters()))
            yield tl.func.jacrev(lambda x: f(x)[0])(x.detach())
            yield tl.func.jvp(lambda x: f(x)[0], (x.detach(),), (tl.ones(4, 1),))[1]

    agree(program)


def test_a_derivative_taken_inside():
    def program(wrap):
        net = nn.Sequential(nn.Linear(1, 4), nn.Tanh(), nn.Linear(4, 1))

        @wrap
        def residual(x):
            u = net(x.requires_grad_())
            return tl.autograd.grad(u.sum(), x, create_graph=True)[0] - u

        for _ in range(3):
            residual(x := tl.randn(5, 1)).square().mean().backward()
            yield from (x.grad, *(p.grad for p in net.parameters()))

    agree(program)


def test_a_loss_that_the_model_keeps_stays_in_the_graph():
    class Regularised(nn.Linear):
        penalty = None

        def forward(self, x):
            self.penalty = super().forward(x).tanh().square().mean()
            return super().forward(x * 2)

    def program(wrap):
        model = wrap(Regularised(2, 2))
        for _ in range(5):
            (model(tl.randn(3, 2)).sum() + model.penalty).backward()
            yield from (model.penalty, model.weight.grad)

    agree(program)


def test_the_graph_is_freed_retained_and_guarded_as_usual():
    model, x = compiled(nn.Sequential(nn.Linear(2, 2), nn.Tanh())), T([[1.0, 2.0]])
    for _ in range(3):
        out = model(x)
        out.sum().backward(retain_graph=True)
        out.sum().backward()
        with pytest.raises(RuntimeError, match="second time"):
            out.sum().backward()
        for target in (lambda out: out, lambda out: x, lambda out: model[0].weight):
            out = model(x)
            target(out).data.mul_(0.5)
            with pytest.raises(RuntimeError, match="in-place"):
                out.sum().backward()
        out = model(x)
        model[0].bias.data.add_(0.1)  # which no rule needs
        out.sum().backward()


def test_a_write_after_the_call_reaches_no_copy():
    def program(wrap):
        w = T([1.0, 2.0])
        cloning, scaling = wrap(lambda x: w * x.clone()), wrap(lambda x: w * x)
        for i in range(3):
            x, array = tl.ones(2) + i, np.full(2, i, np.float32)
            out = cloning(x) + scaling(tl.from_numpy(array).to(w.device))
            x += 5
            array += 5
            out.sum().backward()
            yield w.grad

    agree(program)


def test_views_among_the_results_follow_writes():
    def program(wrap):
        w = T([1.0, 2.0, 3.0])
        f = wrap(lambda x: (y := w * x, y[1:]))
        for _ in range(3):
            whole, part = f(tl.randn(3))
            part *= 3
            whole.square().sum().backward()
            yield from (whole, w.grad)

    agree(program)


def test_it_acts_as_the_module():
    original = mlp()
    model = compiled(original)
    parent = nn.Sequential(model, nn.ReLU())
    assert isinstance(model, nn.Sequential) and repr(model) == repr(original)
    assert list(model.state_dict()) == list(original.state_dict())
    assert list(parent.state_dict()) == [f"0.{key}" for key in original.state_dict()]
    assert len(model) == 5 and model[0] is original[0] and model.eval() is model
    model.note = "shared"
    assert (original.training, original.note) == (False, "shared")
    x = tl.randn(4, 3)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), compiled(model)):
        close([twin(x) for _ in range(2)][-1], original(x))
        assert twin.traces == 1
    twin = copy.deepcopy(model)
    twin.load_state_dict(mlp().state_dict())
    close(model(x), original(x))
    assert not tl.allclose(twin(x), model(x))
    with pytest.raises(AttributeError, match="absent"):
        _ = model.absent


def test_pytorchs_options():
    model = nn.Tanh()
    assert tl.compile(model, disable=True) is model
    assert (
        tl.compile(backend="inductor", mode="max-autotune", dynamic=False)(model)._orig_mod is model
    )


def test_a_scan_keeps_every_turn_in_the_graph():
    w, rows = T([1.0, 2.0]), tl.randn(9, 2)
    tl.compile(lambda x: (w * x).exp()).scan(rows).sum().backward()
    close(w.grad, (rows * (w * rows).exp()).sum(0))


def test_hooks_and_lazy_layers():
    def program(wrap):
        model, seen = wrap(nn.Sequential(nn.LazyLinear(2), nn.Tanh())), {}
        model.register_forward_hook(lambda module, args, out: out * 2)
        model[0].register_forward_hook(lambda module, args, out: seen.update(first=out))
        for _ in range(5):
            (model(tl.randn(3, 4)).sum() + seen["first"].square().sum()).backward()
            yield from (seen["first"], model[0].weight.grad)

    agree(program)


def test_it_runs_inside_jit_and_explain():
    def program(wrap):
        model = wrap(mlp())
        step = lambda x: tl.autograd.grad(model(x).square().sum(), model[0].weight)[0]  # noqa: E731
        step = tl.jit(step, backend="numpy") if wrap is compiled else step
        yield from (step(tl.randn(4, 3)) for _ in range(3))

    agree(program)
    model, x = compiled(mlp()), tl.randn(4, 3)
    assert "linear" in str(tl.explain(lambda: model(x).sum()))
    loss = [model(x).sum() for _ in range(2)][-1]
    assert str(tl.explain(loss))


def test_a_new_rule_is_followed(monkeypatch):
    monkeypatch.setattr(tl.tanh, "rules", dict(tl.tanh.rules))
    f, x, scale = compiled(tl.tanh), T(1.0), 3.0
    for _ in range(3):
        f(x).backward()
    tl.tanh.derivative("input")(lambda grad, out: grad * scale)
    for scale in (3.0, 3.0, 3.0, 4.0):
        assert tl.autograd.grad(f(x), x)[0].item() == scale


class Doubling(tl.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, grad: grad * 2)


def hooked(x):
    y = x * 1
    y.register_hook(lambda grad: grad * 2)
    return y


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x * 2 if x > 0 else x, "value in Python"),
        (Doubling.apply, "Doubling keeps Python objects"),
        (hooked, "hook"),
    ],
)
def test_what_it_cannot_compile_runs_eagerly(function, reason):
    f, x = compiled(function), T(1.0)
    with pytest.warns(EagerWarning, match=f"tl.compile runs .* {reason}"):
        for _ in range(3):
            f(x).backward()
    assert x.grad.item() == 6 and reason in f.eager_reason


def test_saved_values_are_freed_with_the_graph():
    f, w = tl.compile(lambda w: w.exp().sum(), backend="numpy", audit=False), T(np.ones(9))
    gc.disable()
    try:
        for _ in range(3):
            loss = f(w)
        saved = weakref.ref(loss.grad_fn.saved()["values"][0])
        loss.backward()
        loss = f(w)
        loss.backward()
        assert saved() is None
    finally:
        gc.enable()
