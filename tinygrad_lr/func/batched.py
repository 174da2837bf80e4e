"""An array that stands for a whole batch, and what each primitive does with one.

The batch is a hidden first axis. Most primitives only need their axis arguments moved up by one.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import backend
from ..backend import Array, ForeignCall, Shape, call, primitives
from ..backend.dispatch import BROADCASTING, ArrayLike
from ..backend.indexing import ALL
from ..ops.linalg import as_rows


class Batched(ArrayLike):
    """Looks like one sample. `base[i]` is sample i; under nested vmaps it is batched in turn."""

    __slots__ = ("base", "batch", "batches", "depth", "shape", "dtype")

    def __init__(self, base: Array, batch: Any) -> None:
        self.base, self.batch, self.depth = base, batch, batch.depth
        self.batches = (*getattr(base, "batches", ()), batch)
        self.shape, self.dtype = base.shape[1:], base.dtype

    device = property(lambda self: backend.device_of(self.base))

    def __repr__(self) -> str:
        return f"a batch of {self.batch.size} arrays of shape {self.shape}"

    def concrete(self) -> Array:
        raise ForeignCall(
            "inside vmap a tensor stands for a whole batch, so it cannot become a Python value, "
            "decide an `if`, act as a mask, or be written into a tensor that is not batched: use "
            "tl.where, and build results with tl.stack or tl.zeros_like"
        )

    def __setitem__(self, key: Any, value: Array) -> None:
        if getattr(value, "depth", 0) > self.depth:
            value.concrete()  # raises: an inner vmap's batch does not fit in this array
        key = key if isinstance(key, tuple) else (key,)
        self.base[...] = self.aligned(backend.assign(self, value, key), self.ndim)

    def handle(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Array:
        if function in BROADCASTING or (isinstance(function, np.ufunc) and function not in RULES):
            rank = max(len(getattr(arg, "shape", ())) for arg in args)
            out = call(function, *[self.aligned(arg, rank) for arg in args])
        elif function in RULES:
            out = RULES[function](self, *args)
        else:
            raise ForeignCall(f"vmap has no rule for the primitive {function.__name__}")
        return Batched(out, self.batch)

    def mine(self, x: Any) -> bool:
        """Whether `x` is batched by the same vmap."""
        return isinstance(x, Batched) and x.batch is self.batch

    def aligned(self, x: Any, rank: int) -> Any:
        """`x` with the batch in front of `rank` axes, so that it broadcasts with the others."""
        if not self.mine(x):
            return x
        padding = (1,) * (rank - x.ndim)
        return x.base.reshape((self.batch.size, *padding, *x.shape)) if padding else x.base

    def spread(self, x: Array) -> Array:
        """`x` with the batch in front, repeated if it is the same for every sample."""
        return x.base if self.mine(x) else np.broadcast_to(x, (self.batch.size, *x.shape))


def _up(axes: Shape) -> Shape:
    return tuple(axis + 1 for axis in axes)


def _matmul(b: Batched, x: Array, y: Array) -> Array:
    if x.shape[-1] == y.shape[-2] == 1:  # outer products, as in the gradient for one sample
        return (x * y).base
    if not b.mine(y) and y.ndim == 2:  # one large product
        return (as_rows(x.base) @ y).reshape((*x.base.shape[:-1], y.shape[1]))
    rank = max(x.ndim, y.ndim)
    return b.aligned(x, rank) @ b.aligned(y, rank)


def _shifted(b: Batched, index: Batched, size: int) -> Array:
    """Each sample's index, moved to that sample's part of an axis that holds them all."""
    index = backend.check_range(index, -size, size, "index").base
    starts = backend.arange(b.batch.size, index).reshape((-1,) + (1,) * (index.ndim - 1)) * size
    return starts + index + size * (index < 0)


def _take(b: Batched, x: Array, index: Array, axis: int) -> Array:
    if not b.mine(index):
        return backend.take(x.base, index, axis + 1)
    if not b.mine(x):
        return np.moveaxis(backend.take(x, index.base, axis), axis, 0)
    shape = (*x.shape[:axis], b.batch.size * x.shape[axis], *x.shape[axis + 1 :])
    merged = np.moveaxis(x.base, 0, axis).reshape(shape)
    return np.moveaxis(backend.take(merged, _shifted(b, index, x.shape[axis]), axis), axis, 0)


def _scatter(b: Batched, values: Array, index: Array, axis: int, size: int, combine: str) -> Array:
    if not b.mine(index):
        return backend.scatter(values.base, index, axis + 1, size, combine)
    values, count = np.moveaxis(b.spread(values), 0, axis), b.batch.size
    merged = backend.scatter(values, _shifted(b, index, size), axis, count * size, combine)
    shape = (*merged.shape[:axis], count, size, *merged.shape[axis + 1 :])
    return np.moveaxis(merged.reshape(shape), axis, 0)


def _assign(b: Batched, x: Array, value: Array, key: tuple[Any, ...]) -> Array:
    rank = np.broadcast_to(False, x.shape)[key].ndim  # of x[key], without making it
    return backend.assign(b.spread(x), b.aligned(value, rank), (ALL, *key))


def _opaque(b: Batched, function: Callable[..., Any], *args: Any) -> Array:
    """Foreign code cannot be batched, so it runs once for each sample."""
    samples = [[arg.base[i] if b.mine(arg) else arg for arg in args] for i in range(b.batch.size)]
    return np.stack([backend.opaque(function, *sample) for sample in samples])


RULES: dict[Any, Callable[..., Array]] = {
    np.matmul: _matmul,
    np.reshape: lambda b, x, shape: x.base.reshape((b.batch.size, *shape)),
    np.transpose: lambda b, x, axes: np.transpose(x.base, (0, *_up(axes))),
    np.broadcast_to: lambda b, x, to: np.broadcast_to(b.aligned(x, len(to)), (b.batch.size, *to)),
    operator.getitem: lambda b, x, key: x.base[(ALL, *key)],
    backend.full: lambda b, x, shape, *rest: backend.full(x.base, (b.batch.size, *shape), *rest),
    backend.total: lambda b, x, axes, keepdims: backend.total(x.base, _up(axes), keepdims),
    primitives.reduce: lambda b, x, f, axes, keep: primitives.reduce(x.base, f, _up(axes), keep),
    primitives.along: lambda b, x, name, axis: primitives.along(x.base, name, axis + 1),
    backend.concatenate: lambda b, axis, *xs: backend.concatenate(axis + 1, *map(b.spread, xs)),
    backend.windows: lambda b, x, axis, *rest: backend.windows(x.base, axis + 1, *rest),
    backend.overlap: lambda b, x, axis, *rest: backend.overlap(x.base, axis + 1, *rest),
    backend.assign: _assign,
    backend.take: _take,
    backend.scatter: _scatter,
    backend.opaque: _opaque,
}
