"""Memory that is shared with NumPy, through long chains of views, or by way of a copy."""

import tracemalloc

import numpy as np
import pytest
from common import T, close

import tinygrad_lr as tl
from tinygrad_lr.core import memory
from tinygrad_lr.utils.checkpoint import checkpoint
from tinygrad_lr.views.links import LONGEST


class Square(tl.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        ctx.save_for_backward(x)
        return x * w

    @staticmethod
    def backward(ctx, grad):
        return None, grad * ctx.saved_tensors[0]


def test_from_numpy_follows_the_array_and_the_array_follows_it():
    array = np.arange(4.0)
    whole, reversed_part = tl.from_numpy(array), tl.as_tensor(array[:0:-2], device="cpu")
    array += 1
    whole[3] = 9
    assert (whole.tolist(), reversed_part.tolist(), array[3]) == ([1, 2, 3, 9], [9, 2], 9)


def test_a_read_only_array_is_copied():
    array = np.broadcast_to(1.0, 2)
    assert tl.from_numpy(array).add_(1).tolist() == [2, 2] and array[0] == 1


@pytest.mark.parametrize(
    "product",
    [
        lambda x, w: x * w,
        lambda x, w: x.view(1, 2).detach() @ w,
        lambda x, w: tl.stack([x, w]).prod(0),
        lambda x, w: tl.vmap(tl.mul)(x, w),
        lambda x, w: checkpoint(tl.mul, x, w),
        Square.apply,
    ],
)
def test_a_write_to_the_array_never_changes_a_gradient(product):
    array, w = np.array([2.0, 3.0]), T(np.ones(2), device="cpu")
    loss = product(tl.from_numpy(array), w).sum()
    array[:] = 100
    loss.backward()
    assert w.grad.tolist() == [2, 3]


def test_nor_does_one_to_a_leaf_or_an_index():
    array, index = np.array([2.0, 3.0]), np.array([0, 0])
    x = tl.from_numpy(array).requires_grad_()
    loss = (x * x).sum() + x[tl.from_numpy(index)].sum()
    array[:], index[:] = 100, 1
    loss.backward()
    assert x.grad.tolist() == [6, 6]


STEPS = [
    lambda x: x.view(6),
    lambda x: x.view(2, 3).t().t()[None].flatten(),
    lambda x: x.view(2, 3).t().view(6),
    lambda x: x.unsqueeze_(0).squeeze_(0),
    lambda x: x.split(6)[0],
]


@pytest.mark.parametrize("step", STEPS)
def test_a_chain_of_views_takes_constant_memory(step):
    def held_after(count, x):
        for _ in range(count):
            x = step(x)
            x += 1
        return tracemalloc.get_traced_memory()[0], x

    base = tl.zeros(6)
    tracemalloc.start()
    try:
        early, x = held_after(100, base[:])
        late, x = held_after(400, x)
    finally:
        tracemalloc.stop()
    assert late - early < 60_000 and len(x._alias.path) <= LONGEST
    assert base.tolist() == [500] * 6


def test_a_recorded_write_reaches_the_base_through_a_long_chain():
    x = T(np.arange(40.0))
    base = view = x * 1
    for _ in range(37):
        view = view[1:]
    view *= view.clone()
    base[-1] += 1
    close(view, [37**2, 38**2, 39**2 + 1])
    (base.sum() + view[0]).backward()
    close(x.grad, [1] * 37 + [4 * 37, 2 * 38, 2 * 39])


def test_a_view_that_had_to_be_a_copy_follows_every_kind_of_write():
    w = T([[1.0, 2.0], [3.0, 4.0]])
    flat = w.t().view(4).detach()
    w.data += 1
    close(flat, [2, 4, 3, 5])
    flat[1] = 0
    close(w, [[2, 3], [0, 5]])
    w.sum().backward()
    grads = w.grad.t().view(4)
    w.sum().backward()
    tl.optim.SGD([w], lr=1).step()
    assert (grads.tolist(), flat.tolist()) == ([2] * 4, [0, -2, 1, 3])
    count = len(memory.followers)
    del flat, grads
    assert len(memory.followers) == count - 2
