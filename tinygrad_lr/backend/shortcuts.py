"""Small formulas that have a quicker form on NumPy's own arrays.

An op calls these and stays one formula. Any other kind of array gets the textbook's form, which is
in the NumPy subset.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .devices import CPU, arange, device_of
from .dispatch import Array, Shape, reads_as
from .primitives import assign, full, keep
from .summation import total

PIECE = 1 << 15  # elements, of which several arrays fit in the second-level cache
SMALL_PRODUCT = 10**6  # multiplications, up to which BLAS does not repack its operands


def plain(a: Array, b: Array = None) -> bool:
    """Whether these are NumPy's own arrays: on the CPU, with nothing that follows their use."""
    return type(a) is np.ndarray and (b is None or type(b) is np.ndarray)


def in_pieces(formula: Callable[..., Array]) -> Callable[..., Array]:
    """Run a long elementwise formula on a piece at a time, so that its steps stay in the cache.

    Its arguments and its result have one shape and dtype.
    """

    @functools.wraps(formula)
    def run(*arrays: Array) -> Array:
        x = arrays[0]
        if not all(plain(a) and a.size > 2 * PIECE and a.flags.c_contiguous for a in arrays):
            return formula(*arrays)
        out = np.empty_like(x)
        for start in range(0, x.size, PIECE):
            target, *pieces = (a.reshape(-1)[start : start + PIECE] for a in (out, *arrays))
            target[...] = formula(*pieces)
        return out

    return run


@reads_as("({0}) @ ({1})")
def matmul(a: Array, b: Array) -> Array:
    """a @ b"""
    if a.ndim > 2 and b.ndim == 2:  # one large product is quicker than many small ones
        rows = a.reshape((math.prod(a.shape[:-1]), a.shape[-1]))
        return matmul(rows, b).reshape((*a.shape[:-1], b.shape[1]))
    if not type(a) is type(b) is np.ndarray:
        return a @ b
    if b.ndim > 2:  # as in attention: BLAS is slow on many small products with b transposed
        height = a.shape[-2] if a.ndim > 1 else 1
        small = height >= 16 and height * b.shape[-2] * b.shape[-1] <= SMALL_PRODUCT
        return a @ (b.copy() if small and b.strides[-2] == b.itemsize and all(b.strides) else b)
    # `dot` costs half as much on small arrays, and `@` is slow when each sum has one term.
    quicker = (a.size < 10_000 and b.size < 10_000) or len(b) == 1
    lone = a.size <= 1 or b.size <= 1  # there `dot` would lose a NaN times 0
    return a.dot(b) if quicker and not lone else a @ b


def plus_bias(fresh: Array, bias: Array) -> Array:
    """fresh + bias, if there is a bias. The sum may overwrite `fresh`, whose shape it must have."""
    if bias is None:
        return fresh
    if type(fresh) is type(bias) is np.ndarray and fresh.size > 4096:
        return np.add(fresh, bias, out=fresh)
    return fresh + bias


def placed(x: Array, shape: Shape, key: tuple[Any, ...], fill: float = 0) -> Array:
    """A new array that holds `x` at `key`, and `fill` everywhere else."""
    frame = full(x, shape, fill, x.dtype)
    if not plain(x):
        return assign(frame, x, key)
    frame[key] = x
    return frame


def extremes(x: Array, count: int, axis: int, largest: bool) -> Array:
    """Where the `count` largest or smallest along `axis` are, in the order that they stand.

    None if that would be no quicker, or if a tie or a NaN leaves it open.
    """
    length = x.shape[axis]
    if not (plain(x) and 0 < 8 * count <= length and x.size > 2048):
        return None
    rows, rank = np.moveaxis(x, axis, -1), length - count if largest else count - 1
    edge = np.partition(rows, rank)[..., rank, None]
    found = np.flatnonzero(~(rows < edge) if largest else rows <= edge)
    if found.size != edge.size * count or np.isnan(edge).any():
        return None
    return np.moveaxis(found.reshape((*rows.shape[:-1], count)) % length, -1, axis)


def at_least_zero(x: Array) -> Array:
    """max(x, 0)"""
    if plain(x) and x.size > 4096 and x.dtype.kind == "f":
        return x.clip(0, math.inf)  # against one number, maximum has no vector instructions
    return np.maximum(x, 0)


@reads_as("log1p(exp({0}))")
def log1p_exp(x: Array) -> Array:
    """log(1 + exp(x)), for x of 0 or less."""
    small = np.exp(x)
    if not (plain(x) and x.size > 1024 and x.dtype.char == "f"):
        return np.log1p(small)
    # Few processors have vector instructions for log1p. The second term makes up for the rounding.
    rounded = small + 1
    return np.log(rounded) + (small - (rounded - 1)) / rounded


@reads_as("sum(({0}) * ({1}), {2})")
def total_of_products(a: Array, b: Array, axes: Shape) -> Array:
    """total(a * b, axes, True), for arrays of one shape."""
    if plain(a, b) and a.size > 4096 and a.strides == b.strides and a.dtype.char in "fd":
        others = [axis for axis in range(a.ndim) if axis not in axes]
        order = others + sorted(axes, key=lambda axis: -a.strides[axis])
        count = math.prod(a.shape[axis] for axis in axes)
        if a.transpose(order).flags.c_contiguous and 8 <= count <= 1 << 17:  # longer ones drift
            sums = np.vecdot(*(x.transpose(order).reshape(-1, count) for x in (a, b)))
            return sums.reshape([1 if axis in axes else n for axis, n in enumerate(a.shape)])
    return total(a * b, axes, True)


def surely_within(x: Array, low: float, high: float) -> bool:
    """Whether a look at `x` shows it all in this range. Only NumPy's arrays are looked at."""
    if not (plain(x) and x.size):
        return False
    return low <= x.item(x.argmin()) and x.item(x.argmax()) <= high  # quicker than min and max


def divided(a: Array, b: Array, part: int) -> Array:
    """a // b (part 0) or a % b (part 1). CuPy's own round a / b first, so that 1 // 0.1 is 10."""
    floats = np.result_type(*[getattr(x, "dtype", x) for x in (a, b)]).kind == "f"
    if not floats or device_of(a) == device_of(b) == CPU:
        return a % b if part else a // b
    rest = np.fmod(a, b)
    wrong_side = (rest != 0) & ((rest < 0) != (b < 0))
    if part:
        return np.where(wrong_side, rest + b, rest)
    return np.where(np.isnan(rest) & (b == 0), a / b, np.rint((a - rest) / b) - wrong_side)


def matches(labels: Array, classes: int) -> Array:
    """One-hot rows of booleans."""
    return labels[..., None] == arange(classes, labels)


def at_labels(rows: Array, labels: Array) -> Array:
    """rows[i, labels[i]] for each row i."""
    if plain(rows, labels):
        return rows[np.arange(len(rows)), labels]
    return total(keep(rows, matches(labels, rows.shape[1])), (1,), False)


@reads_as("({0}) - one_hot({1})")
def minus_one_hot(rows: Array, labels: Array) -> Array:
    """rows - one_hot(labels)"""
    if not plain(rows, labels):
        return np.where(matches(labels, rows.shape[1]), rows - 1, rows)
    rows = rows.copy()
    rows[np.arange(len(rows)), labels] -= 1
    return rows


def reused(matrix: Array, steps: Array) -> Array:
    """`matrix`, laid out for a product with each of `steps`: BLAS is slower on a transposed one."""
    return np.ascontiguousarray(matrix) if plain(matrix) and steps.shape[0] > 4 else matrix
