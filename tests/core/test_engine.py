"""Faults that autodiff engines have had, each with its right value."""

import gc
import threading
import weakref

import numpy as np
import pytest
from common import T, close

import tinygrad_lr as tl


def test_a_value_used_twice_adds_its_gradients():
    x = T(2.0)
    h = x * 3
    (h * h + h).backward()
    assert x.grad.item() == 39


def test_retain_graph_allows_one_more_pass():
    x = T(2.0)
    y = (x * 3) * x
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == 24
    with pytest.raises(RuntimeError, match="second time.*retain_graph"):
        y.backward()
    assert x.grad.item() == 24


def test_a_chain_of_a_million_additions(request):
    gc.disable()  # it would go through the chain again and again
    request.addfinalizer(gc.enable)
    x = T(1.0, device="cpu")
    y = x
    for _ in range(1_000_000):
        y = y + 1
    y.backward()
    del y
    assert x.grad.item() == 1


def test_a_graph_has_no_reference_cycles():
    gc.collect()
    gc.disable()
    try:
        x = T([1.0, 2.0])
        h = x.exp()
        h.retain_grad()
        view = h[:1]
        view *= 2
        y = (h * h).sum()
        y.backward(retain_graph=True)
        alive = [weakref.ref(value) for value in (x, h, view, y, h._array)]
        del x, h, view, y
        assert [reference() for reference in alive] == [None] * 5
    finally:
        gc.enable()


def test_gradients_share_no_memory():
    a, b, seed = T([1.0]), T([2.0]), tl.tensor([1.0])
    (a + b).backward(seed)
    a.grad.mul_(5)
    assert (b.grad.item(), seed.item()) == (1, 1)


def test_a_write_to_a_saved_value_names_the_write_and_the_op():
    x = T([2.0, 3.0])
    y = (x * x).sum()
    x.data[0] = 10
    with pytest.raises(RuntimeError, match=r"<mul>.*x \* x.*x\.data\[0\] = 10"):
        y.backward()
    assert x.grad is None


def test_an_optimizer_step_before_backward_is_caught():
    w = T([2.0])
    w.grad = tl.ones(1)
    y = (w * w).sum()
    tl.optim.SGD([w], lr=0.1).step()
    with pytest.raises(RuntimeError, match="step"):
        y.backward()


def test_a_write_to_an_array_that_went_in_changes_nothing():
    source, factor = np.array([2.0, 3.0]), np.array([4.0, 5.0])
    x = tl.from_numpy(source).requires_grad_()
    y = (x * x * factor).sum()
    source[0] = factor[0] = 10
    y.backward()
    close(x.grad, [16, 30])


def test_an_array_that_came_out_is_read_only():
    x = tl.tensor([1.0])
    for array in (x.numpy(), np.asarray(x)):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 5
    assert x.item() == 1


def test_a_write_to_a_view_reaches_its_base():
    x = T([1.0, 2.0, 3.0])
    h = x * 1
    v = h[:2]
    v *= 4
    h.sum().backward()
    close(h, [4, 8, 3])
    close(x.grad, [4, 4, 1])


def test_a_write_to_the_base_reaches_its_view():
    x = T([1.0, 2.0, 3.0])
    h = x * 1
    v = h[:2]
    h += x
    (v * v).sum().backward()
    close(v, [2, 4])
    close(x.grad, [8, 16, 0])


def test_a_recorded_write_leaves_saved_values_alone():
    x = T([2.0, 3.0])
    h = x * 1
    y = h * h
    h[0] = 0
    (y + h).sum().backward()
    close(x.grad, [4, 7])


def test_a_recorded_write_reaches_detached_tensors_both_ways():
    w = T([2.0, 3.0])
    h = w * 1
    d = h.detach()
    h *= h
    close(d, [4, 9])
    h.sum().backward()
    close(w.grad, [4, 6])
    w.data.add_(w, alpha=-0.5)
    close(w, [1, 1.5])


def test_a_write_to_a_view_that_had_to_be_a_copy_is_not_lost():
    x = tl.zeros(2, 3)
    flat = x.t().view(-1)
    flat[1] = 5
    x[0, 1] = 7
    close(x, [[0, 7, 0], [5, 0, 0]])
    close(flat, [0, 5, 7, 0, 0, 0])


def test_a_leaf_refuses_a_recorded_write():
    x = T([1.0, 2.0])
    with pytest.raises(RuntimeError, match="leaf.*no_grad"):
        x += 1
    with pytest.raises(RuntimeError, match="leaf"):
        x[0] = 1
    close(x, [1, 2])


def test_the_writes_that_course_code_makes():
    p = T([1.0, 2.0])
    p.data += 1
    p.data.add_(tl.ones(2), alpha=2)
    (p * p).sum().backward()
    with tl.no_grad():
        p -= 0.5 * p.grad
    p.grad.zero_()
    close(p, [0, 0])
    close(p.grad, [0, 0])
    assert p.is_leaf and p.requires_grad

    counts = tl.zeros(2, 2, dtype=tl.int32)
    for i in tl.tensor([0, 1, 1]):
        counts[i, 1] += 1
        counts[i][0] += 2
    close(counts, [[2, 1], [4, 2]])

    x, bias = T([[1.0, 2.0]]), T([1.0, 1.0])
    out = x * 2
    out += bias
    out[:, 0] += 1
    losses = tl.zeros(2)
    for i in range(2):
        losses[i] = out[0, i] ** 2
    losses.sum().backward()
    close(losses, [16, 25])
    close(x.grad, [[16, 20]])
    close(bias.grad, [8, 10])


def test_filling_rows_without_recording_copies_nothing():
    table = tl.zeros(100, 3)
    memory = table._array
    for i in range(100):
        table[i] = i
    assert table._array is memory
    close(table[:, 0], np.arange(100))


def test_grad_of_a_result_says_why_it_is_none():
    w = T([2.0]) * 0.5
    w.sum().backward()
    with pytest.warns(UserWarning, match="not a leaf.*mul.*retain_grad"):
        assert w.grad is None


def test_a_list_of_tensors_stays_in_the_graph():
    a, b = T(1.0), T(2.0)
    (tl.tensor([a, b]).sum() + tl.tensor([[3.0, b]]).sum()).backward()
    assert (a.grad.item(), b.grad.item()) == (1, 2)


def test_backward_needs_a_fitting_seed():
    y = T([1.0, 2.0]) * 2
    with pytest.raises(RuntimeError, match="scalar"):
        y.backward()
    with pytest.raises(RuntimeError, match=r"\(1,\).*\(2,\)"):
        y.backward(tl.ones(1))


def test_no_grad_belongs_to_one_thread():
    x, seen = T(1.0), []
    with tl.no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        assert not (x * 2).requires_grad
    assert seen == [True]


def test_numpy_on_the_left_gives_a_tensor():
    x = T([3.0, 4.0])
    ((np.array([1.0, 2.0]) * x).sum() + np.eye(2)[0] @ x + (np.float32(2) * x).sum()).backward()
    close(x.grad, [4, 4])


@pytest.mark.parametrize(
    "function",
    [lambda x: x * np.float64(0.5), lambda x: np.float64(0.5) * x, lambda x: x * tl.tensor([1, 2]),
     lambda x: x.mean(), lambda x: x.max(), lambda x: x * tl.tensor(2.0, dtype=tl.float64)],
)  # fmt: skip
def test_float32_stays_float32(function):
    x = T([1.0, 2.0])
    y = function(x)
    y.sum().backward()
    assert y.dtype == x.grad.dtype == tl.float32


def test_integers_cannot_require_grad_but_promote():
    with pytest.raises(RuntimeError, match="floating point"):
        T([1, 2])
    half = tl.tensor([3]) * 0.5
    assert (half.tolist(), half.dtype) == ([1.5], tl.float32)


def test_mse_loss_refuses_to_broadcast():
    with pytest.raises(ValueError, match=r"\(4, 1\).*\(4,\).*squeeze"):
        tl.nn.functional.mse_loss(tl.zeros(4, 1), tl.zeros(4))


def test_a_parameter_listed_twice_takes_one_step():
    w = T([1.0])
    w.sum().backward()
    tl.optim.SGD([w, w], lr=0.25).step()
    assert w.item() == 0.75


def test_hooks_survive_freezing():
    x = T([1.0])
    x.register_hook(lambda grad: grad * 10)
    x.requires_grad_(False).requires_grad_(True)
    x.sum().backward()
    assert x.grad.item() == 10
    del x.grad
    assert x.grad is None


def test_a_leaf_that_is_frozen_and_thawed_keeps_its_whole_gradient():
    w, seen = T(2.0), []
    w.register_hook(lambda grad: seen.append(grad.item()))
    first = w * 3
    w.requires_grad_(False).requires_grad_(True)
    second = w * 4
    w.detach_().requires_grad_()
    assert tl.autograd.grad(first + second + w, w)[0] == 8 and seen == [8]


def test_the_constructor_keeps_a_tensor_in_the_graph():
    x = T([1.0, 2.0], dtype=tl.float64)
    made = tl.Tensor(x)
    (made * made).sum().backward()
    assert made.dtype == tl.float32 and x.grad.tolist() == [2, 4]
