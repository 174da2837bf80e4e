"""Every function of the NumPy subset gives NumPy's result on tensors, and under vmap."""

import re

import numpy as np
import pytest
from common import T, close, host

import tinygrad_lr as tl
from tinygrad_lr import backend
from tinygrad_lr.backend import Wrapper

SHAPES = {"x": (2, 3, 4), "m": (3, 4), "v": (4,), "s": (), "a": (3, 3), "big": (300, 2, 5)}
CALLS = [
    part.strip()
    for part in re.split(r"[;\n]", """
    np.reshape(x, (4, -1)); np.reshape(s, 1); x.reshape(6, 4); x.reshape(-1); np.ravel(m.T)
    np.transpose(x); np.transpose(x, (-1, 0, 1)); np.swapaxes(x, 0, -1)
    np.moveaxis(x, (0, 1), (-1, 0)); x.mT; np.copy(m); np.expand_dims(m, (0, -1))
    np.squeeze(m[None, :, None]); np.squeeze(m[None, :, None], 0); np.astype(m, np.float64)
    np.concatenate([m, m * 2], -1); np.concatenate([m, v[None]]); np.stack([m, -m], axis=-1)
    np.stack([s, s]); np.flip(x); np.flip(x, -1); np.roll(m, 5); np.roll(x, (1, -1), axis=(0, 2))
    np.tile(m, 2); np.tile(v, (2, 1, 3)); np.pad(m, 1)
    np.pad(m, ((0, 1), (2, 0)), constant_values=2.0); np.broadcast_to(v, (2, 4))
    np.broadcast_to(s, 3); np.full_like(m, 2.5); np.zeros_like(m, shape=(2,)) + s
    np.ones_like(m, dtype=bool); np.where(m > 0, m, v); np.where(m > 0, 0, s)
    np.take_along_axis(m, np.argsort(m), 1)
    np.take_along_axis(x, np.argmax(x, 1, keepdims=True), axis=1); np.take(m, np.argsort(v), 1)
    np.take(m, np.argmax(v), axis=-1); np.diagonal(m, 1); np.diagonal(x, -1, 2, 1); np.trace(m.T)
    np.trace(x, 1, 1, 2); np.tril(x); np.triu(m, 1); np.clip(m, -0.5, 0.5); np.clip(m, None, v)
    np.round(m, 1); np.round(m); np.sum(x); np.sum(x, axis=(0, -1), keepdims=True); np.sum(s)
    np.sum(m > 0, 0); np.add.reduce(x); np.mean(x, 1); np.sum(big, 0); np.sum(big, (1, 2))
    np.sum(big, 1); np.sum(big.T, -1, keepdims=True); np.mean(big[::2], (0, 2))
    np.var(x, 1, ddof=1); np.std(x); np.std(x, axis=0, keepdims=True); np.max(x); np.min(x, 1)
    np.amax(x, (0, 1), keepdims=True); np.amin(x, -1); np.max(big, -1); np.min(big, 0)
    np.max(big, 1, keepdims=True); np.prod(x, 1); np.prod(m); np.any(m > 1, 0); np.all(m > -1)
    np.argmax(x); np.argmin(x, 1); np.argmax(x, keepdims=True); np.argmax(big, -1); np.argsort(m, 0)
    np.sort(m); np.sort(x, axis=0); np.sort(big, 0); np.cumsum(m); np.cumsum(x, -2)
    np.cumsum(big, 0); m @ v; v @ m.T; v @ v; x @ m.T; a @ x; np.matmul(x, x.mT); np.dot(m, v)
    np.dot(x, m.T); np.dot(a, x); np.dot(s, m); np.outer(m, v); np.einsum("bij,kj->bki", x, m)
    np.einsum("ii", a); np.linalg.solve(a, m); np.linalg.solve(a, m[:, 0]); np.linalg.solve(a, x)
    np.linalg.inv(a); np.linalg.det(a); np.linalg.slogdet(a)[0] * np.linalg.slogdet(a)[1]
    np.linalg.cholesky(a @ a.T); m * np.size(x, 1) + np.ndim(x) + np.shape(x)[0]; np.sin(m)
    np.arctan2(m, v); np.maximum(m, 0); np.logaddexp(0, m); np.abs(m) ** 1.5; 2 ** m; -m; +m
    m % 0.7; np.floor(m) * m; np.isnan(m); (m > 0) & ~(v > 0); np.square(s); x[1, ::-1, None]
    x[..., np.argsort(v)]; m[np.argsort(m[:, 0]), np.argsort(v)[:3] % 4]; m[[0, 2]]
    m[np.array([True, False, True])]; m[np.argmax(m[:, 0])]; np.arange(4.0) * m; np.ones((2, 3)) @ m
    m @ np.ones(4); backend.erf(m); backend.keep(big, big > 0); backend.assign(m, v, (1, ...))
    backend.assign(m, s, (slice(1, 3), ...)); backend.scatter(m, np.argsort(v) // 2, 1, 3, "add")
    backend.windows(x, 1, (2, 2), (1, 2), (1, 1)); backend.cofactor(a)
    backend.overlap(x[..., :2], 1, (4,), (1,), (1,)); backend.total(big, (0, 2), False)
    """)
    if part.strip()
]  # fmt: skip
# CuPy refuses these, so an op whose body makes such a call goes by way of the host.
WITH_HOST_ARRAYS = ["np.arange(4.0) * m", "np.ones((2, 3)) @ m", "m @ np.ones(4)"]


def prepared(call):
    names = [name for name in SHAPES if re.search(rf"(?<![\w\".]){name}\b", call)]
    function = eval(f"lambda {', '.join(names)}: {call}", {"np": np, "backend": backend})
    draw = np.random.default_rng(0)
    return function, [draw.normal(size=(3, *SHAPES[name])) for name in names]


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
    ["np.median(x)", "np.hypot(x, 1)", "np.sum(x, where=True)", "np.asarray(x)", "np.array([x, x])",
     "np.sin(x, out=np.ones(2))", "np.linalg.eigh(np.outer(x, x))", "np.maximum.reduce(x)",
     "np.hstack([x, x])", "np.pad(x, 1, 'edge')", "np.modf(x)"],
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
