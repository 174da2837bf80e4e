"""Largest, smallest and sorted. Each finds positions, then gathers, so gather's rule serves all."""

from typing import Any, NamedTuple

import numpy as np

from ..backend import Array, subset, to_host
from ..core.op import op
from ..core.tensor import Tensor, wrap
from .creation import tensor
from .dims import numpy_names, one_axis
from .indexing import gather
from .piecewise import maximum, minimum
from .reductions import amax, amin


class Found(NamedTuple):
    """Elements, and where they were."""

    values: Tensor
    indices: Tensor


@op
def _position(input: Array, name: str, dim: int | None, keepdim: bool) -> Array:
    return subset.along(name, input, dim, keepdims=keepdim)


@numpy_names
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first largest element along `dim`, or in the flattened tensor."""
    return _position(input, "argmax", dim, keepdim)


@numpy_names
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first smallest element along `dim`, or in the flattened tensor."""
    return _position(input, "argmin", dim, keepdim)


@numpy_names
def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The positions that would sort `dim`. Equal elements always keep their order."""
    if descending:
        backwards = _position(wrap(np.flip(input._array, dim)), "argsort", dim, False)
        return input.shape[dim] - 1 - wrap(np.flip(backwards._array, dim))
    return _position(input, "argsort", dim, False)


def _found(input: Tensor, dim: int, indices: Tensor, keepdim: bool) -> Found:
    values = gather(input, dim, indices)
    return Found(values, indices) if keepdim else Found(values.squeeze(dim), indices.squeeze(dim))


@numpy_names
def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """The largest element; with `dim`, (values, indices); with a second tensor, `maximum`."""
    if dim is None or isinstance(dim, Tensor):
        return amax(input) if dim is None else maximum(input, dim)
    return _found(input, dim, argmax(input, one_axis(dim, input.ndim), True), keepdim)


@numpy_names
def min(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """The smallest element; with `dim`, (values, indices); with a second tensor, `minimum`."""
    if dim is None or isinstance(dim, Tensor):
        return amin(input) if dim is None else minimum(input, dim)
    return _found(input, dim, argmin(input, one_axis(dim, input.ndim), True), keepdim)


@numpy_names
def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Found:
    """The elements in order along `dim`, and where they were."""
    return _found(input, dim, argsort(input, dim, descending), True)


@numpy_names
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Found:
    """The `k` largest elements along `dim`, in order, and where they were."""
    axis = one_axis(dim, input.ndim)
    if not 0 <= k <= input.shape[axis]:
        raise ValueError(f"topk cannot take {k} of the {input.shape[axis]} elements on dim {dim}")
    first = (slice(None),) * axis + (slice(k),)
    return _found(input, axis, wrap(argsort(input, axis, largest)._array[first]), True)


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The position of each nonzero element: one row each, or one tensor for each axis."""
    positions = tensor(np.argwhere(to_host(input)), device=input.device)
    return positions.unbind(1) if as_tuple else positions
