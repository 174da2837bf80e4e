"""Every kind of index, reduced to one slice and one `take`."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .bounds import bounded
from .devices import arange, to_host
from .dispatch import Array, Shape, call
from .primitives import cast, check_range, concatenate, keep, scatter, take
from .shortcuts import plain

ALL = slice(None)


def on_axis(axis: int, item: Any) -> tuple[Any, ...]:
    """The key that applies `item` to one axis: `x[on_axis(2, i)]` is `x[:, :, i]`."""
    return (ALL,) * axis + (item,)


def split_key(key: tuple[Any, ...], shape: Shape) -> tuple[tuple[Any, ...], dict[int, Array]]:
    """Split an index in two: a key of integers and slices, and the arrays that apply after it.

    The arrays are keyed by their axis in the sliced result, and masks become positions.
    """
    used = sum(_axes_used(item) for item in key)
    if used > len(shape) or sum(item is ... for item in key) > 1:
        raise IndexError(f"too many indices for a tensor of shape {shape}")
    basic: list[Any] = []
    arrays: dict[int, Array] = {}
    source = axis = 0  # how far we are in the input's axes, and in the result's
    for item in key:
        width = len(shape) - used if item is ... else _axes_used(item)
        if item is ...:
            basic += [ALL] * width
        elif not hasattr(item, "shape"):
            basic.append(item)
        elif item.dtype.kind == "b":
            sizes = shape[source : source + width]
            if item.shape != sizes:
                raise IndexError(f"a mask of shape {item.shape} cannot index axes of sizes {sizes}")
            positions = np.nonzero(np.atleast_1d(to_host(item)))
            basic += [ALL] * width if width else [None]  # a 0-d mask adds an axis
            arrays.update(enumerate(positions, axis))
        elif item.dtype.kind in "iu":
            basic.append(ALL)
            arrays[axis] = item
        else:
            raise IndexError(f"an index must hold integers or booleans, not {item.dtype}")
        source += width
        axis = sum(not isinstance(part, int) for part in basic)
    # The closing ... makes NumPy return a view, not a scalar, when no axis is left.
    return (*basic, ...), arrays


def _axes_used(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if hasattr(item, "shape") and item.dtype.kind == "b" else 1


def _int64(index: Array) -> Array:
    return index if index.dtype == np.int64 else cast(index, np.dtype(np.int64))


def _flat_index(shape: Shape, axes: Shape, indices: Sequence[Array]) -> Array:
    """One index into `axes` merged into a single axis. A lone index is that already."""
    if len(indices) == 1:
        return indices[0]
    flat = None
    for axis, index in zip(axes, indices):
        size = shape[axis]
        index = _int64(check_range(index, -size, size, "index")) % size
        flat = index if flat is None else flat * size + index
    return bounded(flat, 0, math.prod(shape[axis] for axis in axes) - 1)


def flat_places(shape: Shape, index: Array, axis: int) -> Array:
    """The flat position of each element that `index` picks along `axis`, as in `gather`."""
    strides = [math.prod(shape[i + 1 :]) for i in range(len(shape))]
    starts = 0
    for i, n in enumerate(index.shape):
        if i != axis and n != 1:
            positions = arange(n, index).reshape((n,) + (1,) * (len(shape) - i - 1))
            starts = starts + positions * strides[i]
    places = starts + (_int64(index) if strides[axis] == 1 else _int64(index) * strides[axis])
    return bounded(places, 0, math.prod(shape) - 1)


def _order(ndim: int, axes: Shape) -> Shape | None:
    """As in NumPy, indexed axes that lie apart go to the front. None if they lie side by side."""
    if axes[-1] - axes[0] == len(axes) - 1:
        return None
    return axes + tuple(axis for axis in range(ndim) if axis not in axes)


def _merged(x: Array, axes: Shape) -> tuple[Array, int]:
    """`x` with `axes` merged into one axis, and which that is."""
    if len(axes) == 1:
        return x, axes[0]
    order = _order(x.ndim, axes)
    x, first = (np.transpose(x, order), 0) if order else (x, axes[0])
    shape, last = x.shape, first + len(axes)
    return x.reshape((*shape[:first], math.prod(shape[first:last]), *shape[last:])), first


def _unmerged(x: Array, shape: Shape, axes: Shape) -> Array:
    """The reverse of `_merged`, for an array that had `shape`."""
    if order := _order(len(shape), axes):
        return np.moveaxis(x.reshape(tuple(shape[axis] for axis in order)), range(len(axes)), axes)
    return x if x.shape == shape else x.reshape(shape)


def select(x: Array, axes: Shape, indices: Sequence[Array]) -> Array:
    """Index each of `axes` by its array. The arrays broadcast against each other."""
    merged, axis = _merged(x, axes)
    return take(merged, _flat_index(x.shape, axes, indices), axis)


def unselect(values: Array, shape: Shape, axes: Shape, indices: Sequence[Array]) -> Array:
    """The reverse of `select`: zeros of `shape`, with the values added where they came from."""
    first = 0 if _order(len(shape), axes) else axes[0]
    size = math.prod(shape[i] for i in axes)
    out = scatter(values, _flat_index(shape, axes, indices), first, size, "add")
    return _unmerged(out, shape, axes)


def replace(x: Array, values: Array, axes: Shape, indices: Sequence[Array]) -> Array:
    """A copy of `x` with `values` where `select` would read. Of two for a place, the last wins."""
    index = _flat_index(x.shape, axes, indices)
    old, axis = _merged(x, axes)
    before, size, after = old.shape[:axis], old.shape[axis], old.shape[axis + 1 :]
    values = np.broadcast_to(values, before + index.shape + after)
    places = index.reshape(-1)
    new = values.reshape((*before, *places.shape, *after))
    if plain(old, new) and plain(places):
        written = old.copy()
        written[on_axis(axis, places)] = new
        return _unmerged(written, x.shape, axes)
    # Take from the old elements and the new, laid end to end: each place has its highest writer.
    turns = (arange(places.shape[0], x) + size).reshape(index.shape)
    writers = np.maximum(scatter(turns, index, 0, size, "maximum"), arange(size, x))
    sources = bounded(writers, 0, size + places.shape[0] - 1)
    return _unmerged(take(concatenate(axis, old, new), sources, axis), x.shape, axes)


def select_last(x: Array, axes: Shape, indices: Sequence[Array]) -> Array:
    """`select`, with 0 wherever a later index picks the same place again."""
    index, (merged, axis) = _flat_index(x.shape, axes, indices), _merged(x, axes)
    turns = arange(math.prod(index.shape), x).reshape(index.shape)
    last = take(scatter(turns, index, 0, merged.shape[axis], "maximum"), index, 0) == turns
    last = last.reshape(index.shape + (1,) * (merged.ndim - axis - 1))
    return keep(take(merged, index, axis), last)


def getitem(x: Array, key: Any) -> Array:
    """`x[key]` as NumPy means it."""
    key = key if isinstance(key, tuple) else (key,)
    key = tuple(int(item) if isinstance(item, np.integer) else item for item in key)
    if any(isinstance(item, list) or hasattr(item, "shape") for item in key):
        # Beside an array, NumPy counts an integer as an array too.
        key = tuple(np.array(item) if isinstance(item, (int, list)) else item for item in key)
    basic, arrays = split_key(key, x.shape)
    x = call(operator.getitem, x, basic)
    return select(x, tuple(arrays), list(arrays.values())) if arrays else x
