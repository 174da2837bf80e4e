"""More of the NumPy subset: the functions that are a line or two of those in `subset.py`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from . import factors
from .dispatch import Array, ForeignCall, Wrapper
from .indexing import on_axis
from .subset import rewrites, sorted_axes


def _at_least(ndim: int, a: Array) -> Array:
    return np.reshape(a, (1,) * (ndim - a.ndim) + a.shape)


@rewrites(np.repeat)
def repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    a, axis = (np.ravel(a), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    return np.take(a, np.repeat(np.arange(a.shape[axis]), np.asarray(repeats)), axis)


@rewrites(np.diff)
def diff(a: Array, n: int = 1, axis: int = -1) -> Array:
    if n < 0:
        raise ValueError(f"diff needs an order n of 0 or more, not {n}")
    axis = normalize_axis_index(axis, a.ndim)
    for _ in range(n):
        later, earlier = a[on_axis(axis, slice(1, None))], a[on_axis(axis, slice(-1))]
        a = later != earlier if a.dtype == np.bool_ else later - earlier
    return a


@rewrites(np.cumprod)
def cumprod(a: Array, axis: int | None = None) -> Array:
    """Each round doubles how far back the product reaches. Dividing would fail at a zero."""
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    out, reach = a.swapaxes(axis, -1) * 1, 1
    while reach < out.shape[-1]:
        out = np.concatenate([out[..., :reach], out[..., reach:] * out[..., :-reach]], -1)
        reach *= 2
    return np.swapaxes(out, axis, -1)


@rewrites(np.split)
def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    axis = normalize_axis_index(axis, ary.ndim)
    parts = np.split(np.arange(ary.shape[axis]), indices_or_sections)
    return [
        ary[on_axis(axis, slice(int(x[0]), int(x[-1]) + 1) if x.size else slice(0))] for x in parts
    ]


@rewrites(np.diag)
def diag(v: Array, k: int = 0) -> Array:
    if v.ndim != 1:
        return np.diagonal(v, k)
    square = np.tril(np.triu(np.broadcast_to(v, v.shape * 2)))
    return np.pad(square, ((max(-k, 0), max(k, 0)), (max(k, 0), max(-k, 0))))


@rewrites(np.tensordot)
def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    ours, theirs = (range(a.ndim - axes, a.ndim), range(axes)) if isinstance(axes, int) else axes
    ours, theirs = normalize_axis_tuple(ours, a.ndim), normalize_axis_tuple(theirs, b.ndim)
    a, b = np.moveaxis(a, ours, range(-len(ours), 0)), np.moveaxis(b, theirs, range(len(theirs)))
    rows, inner, columns = (
        a.shape[: a.ndim - len(ours)],
        b.shape[: len(theirs)],
        b.shape[len(theirs) :],
    )
    if a.shape[len(rows) :] != inner:
        raise ValueError(f"tensordot cannot pair axes of sizes {a.shape[len(rows) :]} and {inner}")
    left = np.reshape(a, (math.prod(rows), math.prod(inner)))
    return np.reshape(left @ np.reshape(b, (math.prod(inner), math.prod(columns))), rows + columns)


@rewrites(np.cross)
def cross(a: Array, b: Array, *, axis: int = -1) -> Array:
    if not a.shape[axis] == b.shape[axis] == 3:
        raise ValueError(f"cross takes vectors of 3 along axis {axis}, not {a.shape}, {b.shape}")
    return np.roll(a * np.roll(b, -1, axis) - np.roll(a, -1, axis) * b, -1, axis)


@rewrites(np.linalg.norm)
def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    if ord not in (None, "fro") and (len(sorted_axes(axis, x.ndim)) != 1 or not 0 < ord < math.inf):
        raise ForeignCall(f"of the norms, those of order {ord} are outside the NumPy subset")
    p = 2 if ord in (None, "fro") else ord
    return (abs(x) ** p).sum(axis, keepdims=keepdims) ** (1 / p)


@rewrites(np.nan_to_num)
def nan_to_num(x: Array, *, nan: float = 0, posinf: Any = None, neginf: Any = None) -> Array:
    if x.dtype.kind != "f":
        return np.copy(x)
    top = float(np.finfo(x.dtype).max)
    out = np.where(x == math.inf, top if posinf is None else posinf, x)
    out = np.where(x == -math.inf, -top if neginf is None else neginf, out)
    return np.where(np.isnan(x), nan, out)


def _columns(tup: Sequence[Array]) -> list[Array]:
    return [x if x.ndim > 1 else np.reshape(x, (-1, 1)) for x in tup]


Wrapper.rewrites |= {
    np.atleast_1d: lambda a: _at_least(1, a),
    np.atleast_2d: lambda a: _at_least(2, a),
    np.vstack: lambda tup: np.concatenate([_at_least(2, x) for x in tup]),
    np.hstack: lambda tup: np.concatenate([_at_least(1, x) for x in tup], int(tup[0].ndim > 1)),
    np.column_stack: lambda tup: np.concatenate(_columns(tup), 1),
    np.matrix_transpose: lambda x: np.swapaxes(x, -1, -2),
    np.count_nonzero: lambda a, axis=None, *, keepdims=False: np.sum(
        a != 0, axis, keepdims=keepdims
    ),
    np.inner: lambda a, b: tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else a * b,
    np.linalg.qr: lambda a: factors.qr(a),
    np.linalg.eigh: lambda a: factors.eigh(a),
    np.linalg.svd: lambda a, full_matrices=True: factors.svd(a, full_matrices),
}
