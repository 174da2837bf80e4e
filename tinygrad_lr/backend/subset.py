"""The NumPy subset: the functions that op bodies may call, each rewritten into primitives.

Every elementwise ufunc is in the subset too. Whatever else a body calls counts as foreign code.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from . import primitives as p
from .devices import arange
from .dispatch import Array, Shape, Wrapper, call
from .einsum import einsum
from .indexing import getitem, on_axis, select
from .summation import total


def rewrites[Function: Callable[..., Any]](*functions: Any) -> Callable[[Function], Function]:
    """Declare how to compute `functions` on a wrapper."""

    def declare(rewrite: Function) -> Function:
        Wrapper.rewrites.update(dict.fromkeys(functions, rewrite))
        return rewrite

    return declare


def sorted_axes(axis: Any, ndim: int) -> Shape:
    """An `axis` argument as a sorted tuple of axes that are not negative."""
    return tuple(range(ndim) if axis is None else sorted(normalize_axis_tuple(axis, ndim)))


def _shape(shape: Any) -> Shape:
    return tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))


# Shapes


@rewrites(np.reshape)
def reshape(a: Array, shape: Any) -> Array:
    shape, size = _shape(shape), math.prod(a.shape)
    rest = -math.prod(shape)  # the product of the other sizes, if one of them is -1
    fitted = tuple(size // rest if n == -1 and rest > 0 else n for n in shape)
    if math.prod(fitted) != size or min(fitted, default=0) < 0:
        raise ValueError(f"cannot reshape {a.shape}, which has {size} elements, into {shape}")
    return call(np.reshape, a, fitted)


@rewrites(np.transpose)
def transpose(a: Array, axes: Any = None) -> Array:
    axes = range(a.ndim)[::-1] if axes is None else axes
    return call(np.transpose, a, normalize_axis_tuple(axes, a.ndim))


@rewrites(np.swapaxes)
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    order = list(range(a.ndim))
    first, second = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    order[first], order[second] = second, first
    return call(np.transpose, a, tuple(order))


@rewrites(np.moveaxis)
def moveaxis(a: Array, source: Any, destination: Any) -> Array:
    destination = normalize_axis_tuple(destination, a.ndim)
    source = normalize_axis_tuple(source, a.ndim)
    moved = dict(zip(destination, source, strict=True))
    others = (axis for axis in range(a.ndim) if axis not in source)
    return transpose(a, [moved[i] if i in moved else next(others) for i in range(a.ndim)])


@rewrites(np.expand_dims)
def expand_dims(a: Array, axis: Any) -> Array:
    ndim, sizes = a.ndim + len(_shape(axis)), iter(a.shape)
    new = normalize_axis_tuple(axis, ndim)
    return reshape(a, [1 if i in new else next(sizes) for i in range(ndim)])


@rewrites(np.squeeze)
def squeeze(a: Array, axis: Any = None) -> Array:
    axes = sorted_axes(axis, a.ndim)
    return reshape(a, [n for i, n in enumerate(a.shape) if n != 1 or i not in axes])


@rewrites(np.concatenate)
def concatenate(arrays: Sequence[Array], axis: int = 0) -> Array:
    return p.concatenate(normalize_axis_index(axis, arrays[0].ndim), *arrays)


@rewrites(np.stack)
def stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    return concatenate([expand_dims(a, axis) for a in arrays], axis)


@rewrites(np.flip)
def flip(m: Array, axis: Any = None) -> Array:
    axes = sorted_axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in axes else 1) for i in range(m.ndim))]


@rewrites(np.roll)
def roll(a: Array, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        return reshape(roll(reshape(a, -1), shift, 0), a.shape)
    for steps, along in np.broadcast(shift, axis):
        along = normalize_axis_index(along, a.ndim)
        cut = -int(steps) % max(a.shape[along], 1)
        a = concatenate([a[on_axis(along, slice(cut, None))], a[on_axis(along, slice(cut))]], along)
    return a


@rewrites(np.tile)
def tile(A: Array, reps: Any) -> Array:
    reps = (1,) * (A.ndim - len(_shape(reps))) + _shape(reps)
    sizes = (1,) * (len(reps) - A.ndim) + A.shape
    spaced = reshape(A, [n for size in sizes for n in (1, size)])
    repeated = np.broadcast_to(spaced, [n for pair in zip(reps, sizes) for n in pair])
    return reshape(p.copy(repeated), [count * size for count, size in zip(reps, sizes)])


@rewrites(np.pad)
def pad(array: Array, pad_width: Any, *, constant_values: float = 0) -> Array:
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    shape = tuple(before + n + after for n, (before, after) in zip(array.shape, widths))
    inside = tuple(slice(before, before + n) for n, (before, _) in zip(array.shape, widths))
    return p.assign(p.full(array, shape, constant_values, array.dtype), array, inside)


@rewrites(np.full_like)
def full_like(a: Array, fill_value: float, dtype: Any = None, *, shape: Any = None) -> Array:
    shape = a.shape if shape is None else _shape(shape)
    return p.full(a, shape, fill_value, a.dtype if dtype is None else np.dtype(dtype))


# Picking elements


@rewrites(np.take)
def take(a: Array, indices: Any, axis: int | None = None) -> Array:
    a, axis = (reshape(a, -1), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    return p.take(a, indices if hasattr(indices, "shape") else np.array(indices), axis)


@rewrites(np.take_along_axis)
def take_along_axis(arr: Array, indices: Array, axis: int = -1) -> Array:
    axis = normalize_axis_index(axis, arr.ndim)
    # Every other axis is indexed by its own positions, shaped to broadcast.
    shapes = [(n,) + (1,) * (arr.ndim - i - 1) for i, n in enumerate(arr.shape)]
    own = [arange(shape[0], arr).reshape(shape) for shape in shapes]
    return select(arr, tuple(range(arr.ndim)), [*own[:axis], indices, *own[axis + 1 :]])


def _above_diagonal(m: Array) -> Array:
    """How far each element of a matrix lies above the main diagonal."""
    if m.ndim < 2:
        raise ValueError(f"tril and triu take matrices, not shape {m.shape}")
    return arange(m.shape[-1], m) - arange(m.shape[-2], m)[:, None]


@rewrites(np.diagonal)
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    a = moveaxis(a, (axis1, axis2), (-2, -1))
    flat = reshape(a, (*a.shape[:-2], math.prod(a.shape[-2:])))
    return flat[..., diagonal_slice(a.shape[-2], a.shape[-1], offset)]


def diagonal_slice(rows: int, columns: int, offset: int) -> slice:
    """Where a diagonal lies in a flattened matrix."""
    row, column = max(-offset, 0), max(offset, 0)
    start, length = row * columns + column, max(min(rows - row, columns - column), 0)
    return slice(start, start + length * (columns + 1), columns + 1)


@rewrites(np.round)
def round(a: Array, decimals: int = 0) -> Array:
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale
    return rounded if rounded.dtype == a.dtype else p.cast(rounded, a.dtype)


@rewrites(np.clip)
def clip(a: Array, a_min: Any = None, a_max: Any = None) -> Array:
    a = a if a_min is None else np.maximum(a, a_min)
    return a if a_max is None else np.minimum(a, a_max)


# Reductions


@rewrites(np.sum)
def sum(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return total(a, sorted_axes(axis, a.ndim), keepdims)


@rewrites(np.mean)
def mean(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    if a.dtype == np.float16:  # the sum could overflow
        return p.cast(mean(p.cast(a, np.dtype(np.float32)), axis, keepdims=keepdims), a.dtype)
    return sum(a, axis, keepdims=keepdims) / _count(a, axis)


@rewrites(np.var)
def var(a: Array, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    squares = np.square(a - mean(a, axis, keepdims=True))
    return sum(squares, axis, keepdims=keepdims) / (_count(a, axis) - ddof)


@rewrites(np.std)
def std(a: Array, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    return np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims))


def _count(a: Array, axis: Any) -> int:
    return math.prod(a.shape[i] for i in sorted_axes(axis, a.ndim))


def _reduce(name: str, a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return p.reduce(a, name, sorted_axes(axis, a.ndim), keepdims)


def along(name: str, a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """One of the functions that work along a single axis, or on the flattened array."""
    if axis is None:
        out = p.along(reshape(a, -1), name, 0)
        return reshape(out, (1,) * a.ndim) if keepdims else out
    out = p.along(a, name, normalize_axis_index(axis, a.ndim))
    return expand_dims(out, axis) if keepdims else out


# Products


@rewrites(np.matmul)
def matmul(a: Array, b: Array) -> Array:
    if a.ndim == 1 and a.shape == b.shape and a.dtype.kind == "f":
        return sum(a * b)
    if b.ndim == 1:
        return matmul(a, b[:, None])[..., 0]
    return matmul(a[None], b)[..., 0, :] if a.ndim == 1 else call(np.matmul, a, b)


@rewrites(np.dot)
def dot(a: Array, b: Array) -> Array:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return a * b
    if b.ndim <= 2:
        return matmul(a, b)
    columns = reshape(moveaxis(b, -2, 0), (b.shape[-2], -1))
    return reshape(matmul(a, columns), a.shape[:-1] + b.shape[:-2] + b.shape[-1:])


@rewrites(np.linalg.solve)
def solve(a: Array, b: Array) -> Array:
    return solve(a, b[:, None])[..., 0] if b.ndim == 1 else p.solve(a, b)


_BY_NAME: dict[str, Callable[..., Any]] = {
    "einsum": einsum,
    "shape": lambda a: a.shape,
    "ndim": lambda a: a.ndim,
    "size": lambda a, axis=None: _count(a, axis),
    "copy": lambda a: p.copy(a),
    "astype": lambda x, dtype: p.cast(x, np.dtype(dtype)),
    "ravel": lambda a: reshape(a, -1),
    "broadcast_to": lambda array, shape: call(np.broadcast_to, array, _shape(shape)),
    "zeros_like": lambda a, dtype=None, *, shape=None: full_like(a, 0, dtype, shape=shape),
    "ones_like": lambda a, dtype=None, *, shape=None: full_like(a, 1, dtype, shape=shape),
    "where": lambda condition, x, y: call(np.where, condition, x, y),
    "tril": lambda m, k=0: np.where(_above_diagonal(m) <= k, m, m.dtype.type(0)),
    "triu": lambda m, k=0: np.where(_above_diagonal(m) >= k, m, m.dtype.type(0)),
    "trace": lambda a, offset=0, axis1=0, axis2=1: sum(diagonal(a, offset, axis1, axis2), -1),
    "outer": lambda a, b: reshape(a, (-1, 1)) * reshape(b, -1),
    "add.reduce": lambda a, axis=0, *, keepdims=False: sum(a, axis, keepdims=keepdims),
    "argsort": lambda a, axis=-1: along("argsort", a, axis),
    "sort": lambda a, axis=-1: take_along_axis(a, along("argsort", a, axis), axis),
    "cumsum": lambda a, axis=None: along("cumsum", a, axis),
    "argmax": functools.partial(along, "argmax"),
    "argmin": functools.partial(along, "argmin"),
    "linalg.inv": lambda a: p.inv(a),
    "linalg.cholesky": lambda a: p.cholesky(a),
    "linalg.det": lambda a: call(np.linalg.det, a),
    "linalg.slogdet": lambda a: (p.slogdet(a, 0), p.slogdet(a, 1)),
    "max": functools.partial(_reduce, "max"),
    "amax": functools.partial(_reduce, "max"),
    "min": functools.partial(_reduce, "min"),
    "amin": functools.partial(_reduce, "min"),
    "prod": functools.partial(_reduce, "prod"),
    "any": functools.partial(_reduce, "any"),
    "all": functools.partial(_reduce, "all"),
}
Wrapper.rewrites |= {operator.attrgetter(name)(np): x for name, x in _BY_NAME.items()}
Wrapper.rewrites[operator.getitem] = getitem
