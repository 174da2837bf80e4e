"""Sums that stay accurate and quick where NumPy's own do not.

NumPy adds pairwise only along a contiguous last axis. Along any other it adds one row after
another, so 200,000 float32 values of 0.1 average to 0.0998, and it pays a call for every row.
"""

import functools
import math

import numpy as np

from .dispatch import Array, Shape, Wrapper, reads_as

BLOCK = 256  # values that may be added one after another in float32
ONES = {code: np.ones(BLOCK, code) for code in "fd"}


@reads_as("sum({0}, {1})")
def total(x: Array, axes: Shape, keepdims: bool) -> Array:
    """A primitive: the sum over `axes`, which are sorted and not negative."""
    if type(x) is np.ndarray and x.size <= 4 * BLOCK and x.itemsize > 2:
        return np.add.reduce(x, axes, None, None, keepdims)  # type: ignore[call-overload]
    if isinstance(x, Wrapper):
        return x.handle(total, (x, axes, keepdims))
    if not isinstance(x, np.ndarray):
        return _on_gpu(x, axes, keepdims)
    if x.dtype.char == "e":
        return total(x.astype(np.float32), axes, keepdims).astype(x.dtype)
    few_rows = axes == (0,) and len(x) <= BLOCK and x.size <= 32 * BLOCK  # as for a small bias
    if few_rows or x.size <= 4 * BLOCK or x.dtype.char not in "fd":
        return np.add.reduce(x, axes, keepdims=keepdims)
    # Visit the axes in the order they have in memory, so that a transposed array is no harder.
    order = sorted(range(x.ndim), key=lambda axis: -x.strides[axis])
    kept = [axis for axis in order if axis not in axes]
    stored, count = x.transpose(order), math.prod(x.shape[axis] for axis in axes)
    if stored.flags.c_contiguous and order[: len(kept)] == kept:
        sums = _add_columns(stored.reshape(-1, count))
    elif stored.flags.c_contiguous and order[len(axes) :] == kept:
        sums = _add_rows(stored.reshape(count, -1))
    else:
        exact = np.float64 if count > BLOCK else None
        return np.asarray(np.add.reduce(x, axes, exact, keepdims=keepdims), x.dtype)
    if kept != sorted(kept):
        sums = sums.reshape([x.shape[axis] for axis in kept]).transpose(np.argsort(kept))
    shape = [n if axis in kept else 1 for axis, n in enumerate(x.shape) if keepdims or axis in kept]
    return sums.reshape(shape)


def _on_gpu(x: Array, axes: Shape, keepdims: bool) -> Array:
    """One of CuPy's threads may add all the terms in sequence, so a long sum needs the width."""
    long = x.dtype.kind == "f" and math.prod(x.shape[axis] for axis in axes) > BLOCK
    sums = x.sum(axes, np.float64 if long else None, keepdims=keepdims)
    return sums.astype(x.dtype, copy=False) if long else sums


def _add_columns(rows: Array) -> Array:
    """Add along each row of a matrix. A product with ones is the quickest way, block by block."""
    ones, count = ONES[rows.dtype.char], rows.shape[1]
    if count <= BLOCK:
        return rows @ ones[:count]
    block = math.gcd(count, BLOCK)
    if block >= 32:
        rows = (rows.reshape(-1, block) @ ones[:block]).reshape(len(rows), -1)
    return np.add.reduce(rows, 1)


def _add_rows(rows: Array) -> Array:
    """Add the rows of a matrix block by block, each block as one product with ones."""
    ones, whole = ONES[rows.dtype.char], (len(rows) - 1) // BLOCK * BLOCK
    rest = ones[: len(rows) - whole] @ rows[whole:]
    if not whole:
        return rest
    return rest + _add_rows(ones @ rows[:whole].reshape(-1, BLOCK, rows.shape[1]))


@functools.lru_cache(1024)
def stretched_axes(small: Shape, large: Shape) -> Shape | None:
    """The axes along which `small` broadcasts to `large`, or None if it does not."""
    padded = (None,) * (len(large) - len(small)) + small
    if len(small) > len(large) or any(n not in (None, 1, m) for n, m in zip(padded, large)):
        return None
    return tuple(axis for axis, n in enumerate(padded) if n != large[axis])
