"""Hooks, `autograd.grad`, `Function` and `checkpoint`."""

import gc
import weakref

import numpy as np
import pytest
from common import T, close

import tinygrad_lr as tl
from tinygrad_lr.autograd import Function, grad
from tinygrad_lr.utils.checkpoint import checkpoint


def test_grad_to_the_fifth_order():
    x = T(np.array(0.5))
    y = (2 * x).exp()
    for order in range(1, 6):
        (y,) = grad(y, x, create_graph=True)
        close(y, 2**order * np.e)
    assert x.grad is None


def test_grad_of_several_outputs_by_interior_and_unused_inputs():
    x, unused = T([1.0, 2.0]), T(1.0)
    h = x * 3
    y = (h * h).sum()
    by_h, by_x = grad([y, h, y], [h, x], [None, tl.ones(2), None], retain_graph=True)
    close(by_h, [13, 25])
    close(by_x, [39, 75])
    with pytest.raises(RuntimeError, match="input 1.*allow_unused"):
        grad(y, [x, unused], retain_graph=True)
    assert grad(y, [x, unused], allow_unused=True)[1] is None
    with pytest.raises(RuntimeError, match="second time"):
        grad(y, x)


def test_backward_of_several_outputs_and_with_a_graph():
    x = T(3.0)
    tl.autograd.backward([x * x, x**3], create_graph=True)
    close(x.grad, 33)
    close(grad(x.grad, x)[0], 20)


def test_hooks_see_the_whole_gradient_and_may_replace_it():
    x, seen = T([1.0, 2.0]), []
    h = x * 2
    h.register_hook(lambda g: seen.append(g.tolist()))
    h.register_hook(lambda g: g.clamp(max=6))
    handle = x.register_hook(lambda g: g * 10)
    h.retain_grad()
    (h * h + h).sum().backward(retain_graph=True)
    assert seen == [[5, 9]]
    close(h.grad, [5, 6])
    close(x.grad, [100, 120])
    handle.remove()
    close(grad(h.sum(), x)[0], [2, 2])


def test_a_hook_stays_with_the_value_from_before_a_write():
    x, seen = T([1.0]), []
    h = x * 1
    h.register_hook(lambda g: seen.append(g.item()))
    h *= 3
    h.sum().backward()
    assert seen == [3]


class Cube(Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.save_for_backward(x)
        ctx.scale = scale
        return tl.from_numpy(x.cpu().numpy() ** 3 * scale).to(x.device)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad * 3 * x * x * ctx.scale, None


class ExpAndProduct(Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(a, b):
        return a.exp(), (a * b).sum(), a.argmax()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs, output[0])
        ctx.mark_non_differentiable(output[2])

    @staticmethod
    def backward(ctx, by_exp, by_product, by_position):
        a, b, exp = ctx.saved_tensors
        return by_exp * exp + by_product * b, by_product * a if ctx.needs_input_grad[1] else None


def test_a_function_has_second_derivatives():
    x = T([1.0, 2.0])
    (first,) = grad(Cube.apply(x, 2).sum(), x, create_graph=True)
    close(first, [6, 24])
    close(grad(first.sum(), x)[0], [12, 24])
    assert not Cube.apply(x.detach(), 2).requires_grad
    assert "Cube" in repr(Cube.apply(x, 2))


def test_a_function_with_several_outputs_under_the_transforms():
    def through(function):
        def f(a, b):
            exp, product, position = function(a, b)
            assert position.dtype == tl.long
            return (exp * exp).sum() * product

        return tl.func.vmap(tl.func.hessian(f, (0, 1)))(a, b)

    a, b = tl.randn(2, 4, 3, dtype=tl.double)
    for ours, plain in zip(through(ExpAndProduct.apply), through(ExpAndProduct.forward)):
        close(tl.stack(ours), tl.stack(plain))


def test_a_function_that_returns_its_input_or_edits_its_gradient():
    class Reverse(Function):
        @staticmethod
        def forward(ctx, x):
            return x

        @staticmethod
        def backward(ctx, grad):
            grad[0] = 0
            return grad.neg_()

    x = T([1.0, 2.0])
    (Reverse.apply(x) + x).sum().backward()
    close(x.grad, [1, 0])
    assert x.is_leaf


def test_a_function_checks_what_it_saved_and_what_backward_returns():
    x = T([1.0, 2.0])
    y = Cube.apply(x, 1)
    x.data += 1
    with pytest.raises(RuntimeError, match="Cube.*in-place"):
        y.sum().backward()
    for backward, message in [
        (lambda ctx, grad: grad, "1 gradients for 2"),
        (lambda ctx, grad: (tl.ones(3), None), r"Wrong.*shape \(3,\)"),
        (lambda ctx, grad: (np.ones(2), None), "Wrong.*Tensor"),
    ]:
        wrong = type("Wrong", (Cube,), {"backward": staticmethod(backward)})
        with pytest.raises((RuntimeError, TypeError), match=message):
            wrong.apply(x, 1).sum().backward()


def test_a_backward_in_numpy_refuses_forward_mode():
    class Double(Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: tl.tensor(grad.detach().numpy() * 2))

    x = tl.ones(2)
    close(tl.func.grad(lambda x: Double.apply(x).sum())(x), [2, 2])
    with pytest.raises(NotImplementedError, match="Double.backward.*first derivatives only"):
        tl.func.jvp(Double.apply, (x,), (x,))


def block(w):
    def run(x, scale=1):
        h = (x @ w).tanh() * (tl.rand(x.shape) < 0.7) * scale
        return h, h.sum(), "label"

    return run


@pytest.mark.parametrize("create_graph", [False, True])
def test_checkpoint_changes_neither_gradients_nor_the_random_stream(create_graph):
    def results(call):
        tl.manual_seed(1)
        w, x = (tl.randn(3, 3, dtype=tl.double, requires_grad=True) for _ in range(2))
        h, total, label = call(block(w * 2), x, scale=2)
        h, _, _ = call(lambda h: call(block(w), h), h)
        grads = grad(h.square().sum() * total, (w, x), create_graph=create_graph)
        if create_graph:
            grads += grad((grads[0] * grads[1]).sum(), (w, x))
        assert label == "label"
        return *grads, tl.rand(2)

    for ours, plain in zip(results(checkpoint), results(lambda f, *a, **k: f(*a, **k))):
        close(ours, plain)


def test_checkpoint_frees_what_is_inside_and_reaches_parameters():
    w, inside = T([1.0, 2.0]), []

    def f(x):
        h = x * w
        inside.append(weakref.ref(h._array))
        return h.sin().sum()

    gc.disable()
    try:
        y = checkpoint(f, tl.ones(2), use_reentrant=False)
        assert inside[0]() is None
    finally:
        gc.enable()
    y.backward()
    close(w.grad, np.cos([1, 2]))


def test_checkpoint_uses_its_arguments_as_they_were():
    x = T([1.0, 2.0])
    h = x * 1
    h += checkpoint(tl.sin, h)
    h.sum().backward()
    close(x.grad, 1 + np.cos([1, 2]))


def test_checkpoint_refuses_a_function_that_has_changed():
    w = T([1.0, 2.0])
    y = checkpoint(lambda x: (x * w).sin().sum(), T([1.0, 1.0]))
    w.data += 1
    with pytest.raises(RuntimeError, match="changed"):
        y.backward()


def test_checkpoint_notices_a_change_that_leaves_the_result_the_same():
    w, x = T([1.0, 2.0]), T([0.0, 0.0])
    y = checkpoint(lambda x: (x * w).sum(), x)
    w.data += 1
    with pytest.raises(RuntimeError, match="changed"):
        y.backward()


def test_checkpoint_under_the_transforms():
    def f(x):
        return (x.sin() * x.sum()).prod()

    x = tl.randn(4, 3, dtype=tl.double)
    for transform in (tl.func.grad, tl.func.hessian, tl.func.jacfwd):
        close(tl.vmap(transform(lambda x: checkpoint(f, x)))(x), tl.vmap(transform(f))(x))
    close(tl.func.grad(lambda x: tl.vmap(lambda r: checkpoint(f, r))(x).sum())(x),
          tl.vmap(tl.func.grad(f))(x))  # fmt: skip


def test_what_a_checkpointed_function_writes_moves_once():
    def run(call):
        tl.manual_seed(0)
        norm, count, x = tl.nn.BatchNorm1d(2), tl.ones(()), tl.randn(4, 2, requires_grad=True)

        def block(x):
            count.data.mul_(2)
            return {"out": norm(x).sin() * count.clone(), "input": x}

        call(block, x)["out"].sum().backward()
        return [count, x.grad, norm.weight.grad, *norm.buffers()]

    for actual, expected in zip(run(checkpoint), run(lambda f, x: f(x)), strict=True):
        close(actual, expected)


def test_what_a_checkpointed_module_assigns_moves_once():
    class Centre(tl.nn.Module):
        def forward(self, x):
            self.mean, self.calls = (self.mean + x.detach().mean()) / 2, self.calls + 1
            return (x - self.mean).square()

    centre, x = Centre(), T([4.0, 4.0])
    centre.mean, centre.calls = tl.zeros(()), 0
    checkpoint(centre, x).sum().backward()
    assert (centre.mean, centre.calls, x.grad.tolist()) == (2, 1, [4, 4])
