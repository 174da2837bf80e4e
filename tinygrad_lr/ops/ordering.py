"""Largest, smallest and sorted. Each finds positions, then indexes, so one rule serves all."""

from typing import Any, NamedTuple

import numpy as np

from ..backend import Array, bounded, flat_places, subset, to_host
from ..backend.shortcuts import extremes
from ..core.op import apply, op
from ..core.tensor import Tensor, wrap
from .creation import tensor
from .declare import method
from .dims import numpy_names, one_axis
from .indexing import _index
from .piecewise import maximum, minimum
from .reductions import amax, amin

__all__ = [
    "argmax", "argmin", "argsort", "bincount", "histogram", "max", "median", "min", "nonzero",
    "sort", "topk", "unique",
]  # fmt: skip


class Found(NamedTuple):
    """Elements, and where they were."""

    values: Tensor
    indices: Tensor


@op(expects="there is no element to pick")
def _position(input: Array, name: str, dim: int | None, keepdim: bool) -> Array:
    return subset.along(name, input, dim, keepdims=keepdim)


def _axis(input: Tensor, dim: int | None) -> int | None:
    axis = None if dim is None else one_axis(dim, input.ndim)
    return axis if input.ndim else None


@method
@numpy_names
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first largest element along `dim`, or in the flattened tensor."""
    return apply(_position, (input, "argmax", _axis(input, dim), keepdim))


@method
@numpy_names
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first smallest element along `dim`, or in the flattened tensor."""
    return apply(_position, (input, "argmin", _axis(input, dim), keepdim))


@method
@numpy_names
def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The positions that would sort `dim`. Equal elements always keep their order."""
    axis = one_axis(dim, input.ndim)
    if not input.ndim:
        return argmax(input)
    if not descending:
        return apply(_position, (input, "argsort", axis, False))
    # Sorting the flipped input and flipping the result back keeps equal elements in order.
    backwards = subset.along("argsort", np.flip(input._array, axis), axis)
    return wrap(input.shape[axis] - 1 - np.flip(backwards, axis))


def _found(input: Tensor, dim: int, indices: Tensor) -> Found:
    """The elements at `indices` along `dim`. The indices may lack that axis."""
    if (axis := _axis(input, dim)) is None:
        return Found(input.clone(), indices)
    index, shape = indices._array, indices.shape
    index = index if index.ndim == input.ndim else index.reshape((*shape[:axis], 1, *shape[axis:]))
    places = wrap(
        bounded(flat_places(input.shape, index, axis).reshape(shape), 0, input.numel() - 1)
    )
    return Found(apply(_index, (input, tuple(range(input.ndim)), places)), indices)


@method
@numpy_names
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    """The largest element; with `dim`, (values, indices); with a second tensor, `maximum`."""
    if other is not None or isinstance(dim, Tensor):
        return maximum(input, dim if other is None else other)
    if dim is None:
        return amax(input, None, keepdim)
    return _found(input, dim, argmax(input, dim, keepdim))


@method
@numpy_names
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    """The smallest element; with `dim`, (values, indices); with a second tensor, `minimum`."""
    if other is not None or isinstance(dim, Tensor):
        return minimum(input, dim if other is None else other)
    if dim is None:
        return amin(input, None, keepdim)
    return _found(input, dim, argmin(input, dim, keepdim))


@method
@numpy_names
def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Found:
    """The elements in order along `dim`, and where they were."""
    return _found(input, dim, argsort(input, dim, descending))


@method
@numpy_names
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Found:
    """The `k` largest elements along `dim`, in order, and where they were."""
    if input.ndim == 0 and k == 1:
        return sort(input, dim)
    if not 0 <= k <= input.size(dim):
        raise ValueError(f"topk cannot take {k} of the {input.size(dim)} elements on dim {dim}")
    found = extremes(input._array, k, one_axis(dim, input.ndim), largest)
    if found is None:
        return _found(input, dim, argsort(input, dim, largest).narrow(dim, 0, k).clone())
    values, indices = _found(input, dim, wrap(found))
    values, order = sort(values, dim, largest)
    return Found(values, indices.gather(dim, order))


@method
@numpy_names
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element, or the lower of two; with `dim`, (values, indices). A NaN wins."""
    if dim is None:
        return median(input.flatten(), 0).values
    middle = argsort(input, dim).narrow(dim, (input.size(dim) - 1) // 2, 1)
    largest = argmax(input, dim, keepdim=True)  # which is the first NaN, if there is one
    index = largest.where(input.isnan().any(dim, keepdim=True), middle)
    return _found(input, dim, index if keepdim else index.squeeze(dim))


# The size of these results depends on the values, so they are worked out on the host.


@method
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The position of each nonzero element: one row each, or one tensor for each axis."""
    values = np.atleast_1d(to_host(input)) if as_tuple else to_host(input)
    positions = tensor(np.argwhere(values), device=input.device)
    return positions.unbind(1) if as_tuple else positions


@method
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements or slices in order; if asked, which each input is, and their counts."""
    values, inverse, counts = np.unique(input.numpy(), False, True, True, dim, equal_nan=False)
    found = values, inverse.reshape(input.shape if dim is None else -1), counts
    wanted = (True, return_inverse, return_counts)
    parts = tuple(tensor(part, device=input.device) for part, yes in zip(found, wanted) if yes)
    return parts if len(parts) > 1 else parts[0]


@method
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2 ... occurs, or the sum of its weights."""
    size = int(input.numpy().max(initial=minlength - 1)) + 1
    if weights is None:
        weights = input.new_ones(input.shape, dtype=np.int64)
    elif weights.dtype != np.float32:
        weights = weights.double()
    positions = input.long() if input.dtype.kind == "u" else input
    return weights.new_zeros(size).index_add(0, positions, weights)


class Histogram(NamedTuple):
    """How much lies between each two edges."""

    hist: Tensor
    bin_edges: Tensor


@method
def histogram(
    input: Tensor,
    bins: Any = 100,
    *,
    range: Any = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """Counts in `bins`, a number of equal ones or their edges. It has no gradient."""
    if not input.is_floating_point():
        raise TypeError(f"histogram takes floats, not {input.dtype}: use bincount, or float()")
    bins, weights = (to_host(x) if isinstance(x, Tensor) else x for x in (bins, weight))
    options: dict[str, Any] = {"density": density, "weights": weights}
    with np.errstate(all="ignore"):  # the density of no numbers at all is NaN
        found = np.histogram(to_host(input), bins, range, **options)
    return Histogram(*(input.new_tensor(part) for part in found))
