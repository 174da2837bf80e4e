"""The primitives that NumPy lacks, or that NumPy and CuPy spell differently.

Like every primitive they take positional arguments, with axes that are not negative, and they
never write to their inputs.
"""

import importlib
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .bounds import bounded, extremes
from .devices import CPU, CUDA, HOST, Device, device_of, module, to_host
from .dispatch import (
    BROADCASTING,
    EFFECTS,
    FALLIBLE,
    VIEWS,
    Array,
    Shape,
    Wrapper,
    primitive,
    reads_as,
    trait,
)


@reads_as("{0}")
@trait(BROADCASTING)
@primitive
def cast(x: Array, dtype: Any) -> Array:
    """A copy in another dtype."""
    return x.astype(dtype)


@trait(BROADCASTING)
@primitive
def copy(x: Array) -> Array:
    """A copy with its rows one after another in memory."""
    return x.copy()


@trait(BROADCASTING)
@primitive
def transfer(x: Array, device: Device) -> Array:
    """A copy on `device`."""
    return np.array(to_host(x)) if device == CPU else module(device).array(x)


@primitive
def full(like: Array, shape: Shape, value: float, dtype: Any) -> Array:
    """One value repeated, on the device of `like`."""
    library = module(device_of(like))
    return library.zeros(shape, dtype) if value == 0 else library.full(shape, value, dtype)


@reads_as("({0}) * ({1})")
def keep(x: Array, mask: Array) -> Array:
    """`x` where `mask` is true and 0 elsewhere. Unlike `x * mask`, it also blocks inf and NaN."""
    if type(x) is np.ndarray and x.size > 512 and not isinstance(mask, Wrapper):
        # np.where mispredicts a branch on every other element. Multiplying the bits has none.
        bits = x.view(f"i{x.itemsize}")
        # A gradient takes the memory order of the forward pass, since mixed orders are slow.
        out: Array = np.empty_like(mask, bits.dtype) if np.shape(mask) == x.shape else None
        return np.multiply(bits, mask, out).view(x.dtype)
    return np.where(mask, x, 0)


@primitive
def reduce(x: Array, name: str, axes: Shape, keepdims: bool) -> Array:
    """The "max", "min", "prod", "any" or "all" over `axes`."""
    if type(x) is np.ndarray and x.size > 256 and x.shape[-1] <= 32:
        turned = x.swapaxes(0, -1).copy().swapaxes(0, -1)  # NumPy pays a call for each short row
        out = getattr(turned, name)(axis=axes, keepdims=keepdims)
        return out.copy() if out.ndim > 1 and x.flags.c_contiguous else out
    if name == "max" and axes == (x.ndim - 1,) and _many_rows(x):  # and here a cheaper call
        tops = np.maximum.reduceat(x.reshape(-1), np.arange(0, x.size, x.shape[-1]))
        return tops.reshape(x.shape[:-1] + (1,) * keepdims)
    return getattr(x, name)(axis=axes, keepdims=keepdims)


def _many_rows(x: Array) -> bool:
    return type(x) is np.ndarray and x.flags.c_contiguous and x.size > 64 * x.shape[-1] > 0


@primitive
def along(x: Array, name: str, axis: int) -> Array:
    """The "argmax", "argmin", "cumsum" or stable "argsort" along one axis."""
    if name == "cumsum" and x.dtype.kind == "f":  # one long chain of roundings needs the width
        return _running_sum(x, axis).astype(x.dtype, "C", copy=False)
    if name in ("argmax", "argmin") and x.dtype.kind == "f" and not isinstance(x, HOST):
        nans = np.isnan(x)  # of several, CuPy picks any, and NumPy the first
        return np.where(nans.any(axis), nans.argmax(axis), getattr(x, name)(axis))
    if name != "argsort":
        return getattr(x, name)(axis)
    if type(x) is np.ndarray and x.dtype == np.float32 and 512 < x.size < 2**32:
        return np.moveaxis(_argsort_rows(np.moveaxis(x, axis, -1)), -1, axis)
    return np.argsort(x, axis=axis, kind="stable")


def _running_sum(x: Array, axis: int) -> Array:
    if type(x) is not np.ndarray or x.size <= 512 * x.shape[axis]:
        return x.cumsum(axis, np.float64)
    rows = x.swapaxes(0, axis).astype(np.float64, "C")  # NumPy adds one number at a time
    for before, row in itertools.pairwise(rows):
        row += before
    return rows.swapaxes(0, axis)


def _argsort_rows(x: Array) -> Array:
    """NumPy's stable sort is slow. Its quick one will do on keys that end in their position."""
    x = np.add(x, 0, order="C")  # which makes -0.0 equal to 0.0
    x[np.isnan(x)] = np.nan  # and every NaN equal and last
    bits = x.view(np.int32)
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64)  # integers in the floats' order
    keys <<= 32
    keys |= np.arange(x.shape[-1])
    keys.sort()
    return keys & 0xFFFFFFFF


@primitive
def concatenate(axis: int, *arrays: Array) -> Array:
    """The arrays joined along `axis`."""
    return np.concatenate(arrays, axis)


@primitive
def assign(x: Array, value: Array, key: tuple[Any, ...]) -> Array:
    """A copy of `x` after `x[key] = value`, for a key of integers and slices."""
    out = np.array(x) if isinstance(x, HOST) else x.copy("K")
    out[key] = value
    return out


@trait(BROADCASTING)
@trait(FALLIBLE)
@primitive
def check_range(index: Array, low: int, high: int, what: str) -> Array:
    """`index`, once every element is known to be in low..high - 1."""
    if not index.size:
        return index
    ends = extremes(index)
    for extreme in ends:
        if not low <= extreme < high:
            raise IndexError(f"{what} {extreme} is out of range: expected {low} to {high - 1}")
    return bounded(index, *ends)


@trait(FALLIBLE)
@primitive
def take(x: Array, index: Array, axis: int) -> Array:
    """`x[index]` along one axis."""
    if not isinstance(x, HOST):  # CuPy would wrap a bad index around
        check_range(index, -x.shape[axis], x.shape[axis], "index")
    if x.flags.c_contiguous and x.size:
        return x.take(index, axis)
    return x[(slice(None),) * axis + (index,)].copy()


@trait(FALLIBLE)
@primitive
def scatter(values: Array, index: Array, axis: int, size: int, combine: str) -> Array:
    """The reverse of `take`: send values to their places in zeros, by "add" or "maximum"."""
    library = module(device_of(values))
    before, after = values.shape[:axis], values.shape[axis + index.ndim :]
    outer, inner = math.prod(before), math.prod(after)
    # ufunc.at is only quick on flat arrays, so work out the flat place of every value.
    places = library.asarray(check_range(index, -size, size, "index"), np.int64).reshape(-1, 1)
    if outer != 1:
        places = places % size + library.arange(outer).reshape(-1, 1, 1) * size
    if inner != 1:
        places = places * inner + library.arange(inner)
    wide = np.float32 if values.dtype.kind == "f" else np.int32  # CuPy adds no narrower integers
    out = library.zeros(outer * size * inner, wide if values.itemsize < 4 else values.dtype)
    getattr(library, combine).at(out, places.ravel(), values.ravel().astype(out.dtype, copy=False))
    return out.astype(values.dtype, copy=False).reshape(*before, size, *after)


@trait(VIEWS)
@primitive
def windows(x: Array, axis: int, size: Shape, stride: Shape, dilation: Shape) -> Array:
    """A view of every sliding window over the axes that start at `axis`.

    Those axes give way to the offset inside a window, then the position of the window:
    `windows(x, 0, (k,), (s,), (d,))[i, p] == x[p * s + i * d]`.
    """
    end = axis + len(size)
    lengths, steps = x.shape[axis:end], x.strides[axis:end]
    counts = [(n - d * (k - 1) - 1) // s + 1 for n, k, s, d in zip(lengths, size, stride, dilation)]
    if min(counts) < 1:
        raise ValueError(f"a window of {size} with dilation {dilation} does not fit in {lengths}")
    inside = [step * d for step, d in zip(steps, dilation)]
    between = [step * s for step, s in zip(steps, stride)]
    return module(device_of(x)).lib.stride_tricks.as_strided(
        x,
        (*x.shape[:axis], *size, *counts, *x.shape[end:]),
        (*x.strides[:axis], *inside, *between, *x.strides[end:]),
    )


@primitive
def overlap(values: Array, axis: int, lengths: Shape, stride: Shape, dilation: Shape) -> Array:
    """The reverse of `windows`: add each window back in its place, in axes of `lengths`."""
    size = values.shape[axis : axis + len(lengths)]
    shape = (*values.shape[:axis], *lengths, *values.shape[axis + 2 * len(lengths) :])
    out = full(values, shape, 0, values.dtype)
    places = windows(out, axis, size, stride, dilation)
    if all(d * (k - 1) < s for k, s, d in zip(size, stride, dilation)):  # no two windows meet
        short = has_short_runs(places) and values.strides[-1] == values.itemsize
        target, source = (whole_runs(places), whole_runs(values)) if short else (places, values)
        target[...] = source
        return out
    for offset in np.ndindex(*size):  # the windows never collide at one offset
        key = (slice(None),) * axis + offset
        place = places[key]
        place += values[key]
    return out


def has_short_runs(x: Array) -> bool:
    """Whether `x` lies in memory in short runs along its last axis. NumPy pays a call for each."""
    if type(x) is not np.ndarray or x.size <= 1024 or x.ndim < 2 or not 1 < x.shape[-1] <= 32:
        return False
    return x.strides[-1] == x.itemsize and x.strides[-2] != x.shape[-1] * x.itemsize


def whole_runs(x: Array) -> Array:
    """A view in which each such run is one element, for copying."""
    return x.view(f"V{x.shape[-1] * x.itemsize}")


def _factorising(function: Callable[..., Array], *matrices: Array) -> Array:
    """Unless told to, CuPy neither broadcasts batches nor raises when there is no answer."""
    if isinstance(matrices[0], HOST):
        return function(*matrices)
    batch = np.broadcast_shapes(*[x.shape[:-2] for x in matrices])
    with importlib.import_module("cupyx").errstate(linalg="raise"):
        return function(*[np.broadcast_to(x, batch + x.shape[-2:]) for x in matrices])


@trait(BROADCASTING)
@trait(FALLIBLE)
@primitive
def solve(a: Array, b: Array) -> Array:
    """The matrix x with a @ x = b."""
    return _factorising(np.linalg.solve, a, b)


@trait(BROADCASTING)
@trait(FALLIBLE)
@primitive
def inv(a: Array) -> Array:
    """The inverse of a matrix."""
    return _factorising(np.linalg.inv, a)


@trait(BROADCASTING)
@trait(FALLIBLE)
@primitive
def cholesky(a: Array) -> Array:
    """The lower triangular x with x @ x.T = a."""
    return _factorising(np.linalg.cholesky, a)


@trait(BROADCASTING)
@primitive
def slogdet(x: Array, part: int) -> Array:
    """The sign of the determinant (part 0), or the log of its size (part 1)."""
    return np.linalg.slogdet(x)[part]


@trait(BROADCASTING)
@primitive
def cofactor(x: Array) -> Array:
    """det(x) * inv(x).T. Where x is singular it still exists, and the SVD finds it."""
    determinant = np.linalg.det(x)[..., None, None]
    if device_of(x) == CPU and (abs(determinant) >= np.finfo(x.dtype).tiny).all():
        return determinant * np.linalg.inv(x).mT
    u, singular, vt = np.linalg.svd(x)
    diagonal = module(device_of(x)).eye(x.shape[-1], dtype=bool)
    others = np.prod(np.where(diagonal, 1, singular[..., None, :]), axis=-1)
    sign = np.sign(np.linalg.det(u @ vt))
    return (u * (sign[..., None] * others)[..., None, :]) @ vt


@trait(FALLIBLE)
@trait(EFFECTS)
@primitive
def opaque(function: Callable[..., Any], *args: Any) -> Array:
    """Call foreign code, which only knows NumPy arrays, by way of the host."""
    on_gpu = [hasattr(arg, "shape") and device_of(arg) == CUDA for arg in args]
    out = np.array(function(*[to_host(arg) if gpu else arg for arg, gpu in zip(args, on_gpu)]))
    return transfer(out, CUDA) if any(on_gpu) else out
