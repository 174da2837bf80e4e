"""A call of each function in the NumPy subset."""

import re

import numpy as np

from tinygrad_lr import backend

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
    np.repeat(m, 2); np.repeat(m, [1, 0, 2], axis=0); np.diff(x, 2); np.diff(m, axis=0)
    np.cumprod(m, 1); np.cumprod(v); np.split(m, 2, 1)[1]; np.split(v, [1, 3])[1]; np.diag(v, -1)
    np.diag(m, 1); np.tensordot(x, m); np.tensordot(x, m, ([2], [1])); np.cross(a, a[0])
    np.linalg.norm(m); np.linalg.norm(x, 1, -1, True); np.nan_to_num(m); np.atleast_1d(s)
    np.atleast_2d(v); np.vstack([m, v]); np.hstack([v, v]); np.hstack([a, m]); np.take(m, [0, 7])
    np.column_stack([v, m.T]); np.matrix_transpose(x); np.count_nonzero(m > 0, axis=1)
    np.inner(m, v); np.linalg.qr(m)[0]; np.linalg.eigh(a + a.T)[0]; np.linalg.svd(m)[1]
    np.hypot(m, v); np.arcsinh(m); np.exp2(m); np.deg2rad(m); np.trunc(m) * m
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
