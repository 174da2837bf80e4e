"""Every kind of index, reduced to one slice and one `take`."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .devices import to_host
from .dispatch import Array, Shape, call
from .primitives import cast, check_range, scatter, take

ALL = slice(None)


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
            _check_mask(item, shape[source : source + width])
            positions = np.nonzero(np.atleast_1d(to_host(item)))
            basic += [ALL] * width or [None]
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


def _check_mask(mask: Array, shape: Shape) -> None:
    if mask.shape != shape:
        raise IndexError(f"a mask of shape {mask.shape} cannot index axes of sizes {shape}")


def _flat_index(shape: Shape, axes: Shape, indices: Sequence[Array]) -> Array:
    """One index into `axes` merged into a single axis."""
    if len(axes) == 1:
        return indices[0]
    flat: Array = 0
    for axis, index in zip(axes, indices):
        size = shape[axis]
        index = check_range(index, -size, size, "index")
        index = index if index.dtype == np.int64 else cast(index, np.dtype(np.int64))
        flat = flat * size + (index + size * (index < 0))
    return flat


def _gathered(ndim: int, axes: Shape) -> tuple[Shape, int]:
    """An order of axes with `axes` side by side, and where they start. As in NumPy, axes that
    were apart go to the front."""
    if axes[-1] - axes[0] == len(axes) - 1:
        return tuple(range(ndim)), axes[0]
    return axes + tuple(axis for axis in range(ndim) if axis not in axes), 0


def select(x: Array, axes: Shape, indices: Sequence[Array]) -> Array:
    """Index each of `axes` by its array. The arrays broadcast against each other."""
    if len(axes) == 1:
        return take(x, indices[0], axes[0])
    index = _flat_index(x.shape, axes, indices)
    order, first = _gathered(x.ndim, axes)
    x, last = np.transpose(x, order), first + len(axes)
    merged = (*x.shape[:first], math.prod(x.shape[first:last]), *x.shape[last:])
    return take(x.reshape(merged), index, first)


def unselect(
    values: Array, shape: Shape, axes: Shape, indices: Sequence[Array], combine: str = "add"
) -> Array:
    """The reverse of `select`: zeros of `shape`, with the values added where they came from."""
    order, first = _gathered(len(shape), axes)
    size = math.prod(shape[axis] for axis in axes)
    out = scatter(values, _flat_index(shape, axes, indices), first, size, combine)
    out = out.reshape(tuple(shape[axis] for axis in order))
    return np.transpose(out, tuple(order.index(axis) for axis in range(len(shape))))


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
