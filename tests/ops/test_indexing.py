"""Every kind of index, for reading and writing, against NumPy."""

import numpy as np
import pytest
from common import T, close, host
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tinygrad_lr as tl


@st.composite
def shapes_and_keys(draw):
    shape = draw(hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3))
    if draw(st.integers(0, 3)) == 0:
        key = draw(hnp.basic_indices(shape, allow_newaxis=True))
        return shape, key if isinstance(key, tuple) else (key,)
    key, axis, count = [], 0, draw(st.integers(1, 3))
    while axis < len(shape):
        size = shape[axis]
        kind = draw(
            st.sampled_from(["array", "slice", "list", "int", "mask", "new", "dots", "end"])
        )
        if kind == "end":
            break
        if kind in ("array", "list", "int") and size:
            sizes = draw(st.sampled_from([(count,), (1,), (2, 1), (2, count)]))
            index = draw(hnp.arrays(np.int64, sizes, elements=st.integers(-size, size - 1)))
            key.append({"array": index, "list": index.tolist(), "int": index.item(0)}[kind])
        elif kind == "mask":
            key.append(draw(hnp.arrays(bool, shape[axis : axis + draw(st.integers(1, 2))])))
            axis += key[-1].ndim - 1
        elif kind == "new":
            key.append(None)
            axis -= 1
        elif kind == "dots" and axis == 0 and len(shape) > 1:
            return shape, (..., np.zeros((count,) * bool(shape[-1]) or 0, int))
        else:
            key.append(draw(st.slices(size)))
        axis += 1
    return shape, tuple(key)


def integers_first(array, key):
    """PyTorch applies plain integers before index arrays, and NumPy counts them as arrays."""
    before, after = [], []
    for item in key:
        if item is ...:
            return array, key
        if isinstance(item, int):
            before.append(item)
            continue
        after.append(item)
        if item is not None:
            is_mask = isinstance(item, np.ndarray) and item.dtype == bool
            before += [slice(None)] * (item.ndim if is_mask else 1)
    return array[(*before, ...)], tuple(after)


def places(shape, key):
    """The flat position of each element that the key picks, or None if it is no valid key."""
    array, key = integers_first(np.arange(np.prod(shape, dtype=int)).reshape(shape), key)
    try:
        return np.asarray(array[key])
    except IndexError:
        return None


def with_tensors(key):
    return tuple(tl.tensor(item) if isinstance(item, np.ndarray) else item for item in key)


@settings(max_examples=300)
@given(shapes_and_keys(), st.booleans())
def test_reading(case, tensors):
    shape, key = case
    picked, key = places(shape, key), with_tensors(key) if tensors else key
    x = tl.randn(shape, dtype=tl.double, requires_grad=True)
    if picked is None:
        with pytest.raises((IndexError, ValueError)):
            x[key]
        return
    y, seed = x[key], tl.randn(picked.shape, dtype=tl.double)
    close(y, host(x).ravel()[picked])
    y.backward(seed)
    close(x.grad, np.bincount(picked.ravel(), host(seed).ravel(), x.numel()).reshape(shape))
    batch = tl.stack([x, -x]).detach()
    close(tl.vmap(lambda x: x[key])(batch), tl.stack([y, -y]))


@settings(max_examples=300)
@given(shapes_and_keys(), st.booleans(), st.integers(0, 4))
def test_writing(case, recorded, dropped):
    shape, key = case
    if (picked := places(shape, key)) is None:
        return
    x = tl.randn(shape, dtype=tl.double, requires_grad=recorded)
    value = tl.randn(picked.shape[dropped:], dtype=tl.double, requires_grad=recorded)
    # Number the elements of x and then of value, and see where each number ends up.
    source = np.arange(x.numel())
    numbers = x.numel() + np.arange(value.numel()).reshape(value.shape)
    source[picked.ravel()] = np.broadcast_to(numbers, picked.shape).ravel()
    y = x.clone()
    y[with_tensors(key)] = value
    close(y, np.concatenate([host(x).ravel(), host(value).ravel()])[source].reshape(shape))
    if recorded:
        seed = tl.randn(shape, dtype=tl.double)
        grads = tl.autograd.grad(y, (x, value), seed, materialize_grads=True)
        expected = np.bincount(source, host(seed).ravel(), x.numel() + value.numel())
        close(tl.cat([grad.flatten() for grad in grads]), expected)


def test_an_ellipsis_between_arrays_sends_their_axis_to_the_front():
    x, i = np.arange(24.0).reshape(2, 3, 4), [0, 1]
    close(tl.tensor(x)[:, i, None, i], x[:, i, None, i])
    close(tl.tensor(x)[i, ..., i], x[i, ..., i])


def test_an_index_that_changes_later_cannot_corrupt_the_gradient():
    x, index = T([1.0, 2.0]), np.array([0, 0])
    y = x[index].sum()
    index[:] = 1
    y.backward()
    close(x.grad, [2, 0])
    index = tl.tensor([0, 0])
    gathered, indexed, selected = x.gather(0, index), x[index], x.index_select(0, index)
    index += 1
    close(tl.autograd.grad(gathered.sum(), x)[0], [2, 0])
    for y in (indexed, selected):
        with pytest.raises(RuntimeError, match="in-place write"):
            y.sum().backward()


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize("key", [3, -4, [0, 3], ([0], [2]), (slice(None), [-3])])
def test_writing_out_of_range_raises_and_changes_nothing(key, recorded):
    x = tl.ones(3, 2, requires_grad=recorded) * 1
    with pytest.raises(IndexError):
        x[key] = 0
    close(x, np.ones((3, 2)))
