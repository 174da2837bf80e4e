"""Every function of the NumPy subset gives NumPy's result on tensors, and under vmap."""

import re

import numpy as np
import pytest
from common import T, close, host
from samples.numpy_calls import CALLS, WITH_HOST_ARRAYS, prepared

import tinygrad_lr as tl
from tinygrad_lr.backend import Wrapper


def test_the_list_covers_the_subset():
    tested = set(re.findall(r"\w+", " ".join(CALLS))) | {"getitem"}
    assert {function.__name__ for function in Wrapper.rewrites} <= tested


@pytest.mark.parametrize("call", CALLS)
def test_on_tensors(call):
    function, batches = prepared(call)
    arrays, steps = [b[0, ...] for b in batches], [b[1, ...] * 1e-6 for b in batches]
    tensors = [T(array) for array in arrays]
    result, expected = function(*tensors), np.asarray(function(*arrays))
    assert isinstance(result, tl.Tensor) and result.dtype == expected.dtype
    close(result, expected)
    if expected.dtype.kind == "f":  # the slope along one direction, by central differences
        ahead, behind = (function(*[a + k * d for a, d in zip(arrays, steps)]) for k in (1, -1))
        _, slope = tl.func.jvp(function, tuple(tensors), tuple(tl.tensor(d) for d in steps))
        close(slope * 1e6, (ahead - behind) * 5e5, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("call", CALLS)
def test_under_vmap(call):
    """On tensors, and on the arrays inside them as in an op's body. One input may be shared."""
    function, batches = prepared(call)

    def on_arrays(*tensors):
        return tl.core.tensor.wrap(function(*[x._array for x in tensors]))

    for shared in [None, *range(len(batches) if len(batches) > 1 else 0)]:
        dims = tuple(None if i == shared else 0 for i in range(len(batches)))
        given = [b[0, ...] if dim is None else b for b, dim in zip(batches, dims)]
        samples = [
            [b if dim is None else b[i, ...] for b, dim in zip(given, dims)] for i in range(3)
        ]
        expected = np.stack([function(*sample) for sample in samples])
        # NumPy does not ask an index how to index a plain array.
        plain_source = shared == 0 and re.match(r"np.take\(|[xm]\[", call)
        mixed = call in WITH_HOST_ARRAYS and tl.get_default_device() == "cuda"
        for f in [function] if plain_source or mixed else [function, on_arrays]:
            close(tl.vmap(f, dims)(*map(tl.tensor, given)), expected)


@pytest.mark.parametrize(
    "call",
    ["np.median(x)", "np.cbrt(x)", "np.sum(x, where=True)", "np.asarray(x)", "np.array([x, x])",
     "np.sin(x, out=np.ones(2))", "np.linalg.eig(np.outer(x, x))", "np.maximum.reduce(x)",
     "np.dstack([x, x])", "np.pad(x, 1, 'edge')", "np.modf(x)"],
)  # fmt: skip
def test_other_functions_run_but_never_drop_a_gradient(call):
    values = np.array([1.0, 2.5])
    with pytest.raises(RuntimeError, match="detach"):
        eval(call, {"np": np, "x": T(values)})
    result, expected = (eval(call, {"np": np, "x": x}) for x in (tl.tensor(values), values))
    close(*[host(r[0] if isinstance(r, tuple) else r) for r in (result, expected)])


def test_numpy_cannot_write_to_a_tensor():
    x = tl.ones(2)
    for write in (lambda: np.copyto(x, 0), lambda: np.add(x, 1, out=x), lambda: np.add.at(x, 0, 1)):
        with pytest.raises((ValueError, TypeError)):
            write()
    close(x, [1, 1])


def test_an_array_updated_in_place_by_a_tensor_stays_an_array():
    total = np.zeros(2)
    total += tl.ones(2)
    assert isinstance(total, np.ndarray) and total.tolist() == [1, 1]
