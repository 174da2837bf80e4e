"""Ops that move elements around. Each rule moves the gradient back the same way."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import backend
from ..backend import Array, Shape, on_axis, subset
from ..core.op import apply, op
from ..core.tensor import Tensor
from ..views.links import make_view
from .arithmetic import clone
from .creation import shape_of
from .declare import answers, attribute, method, method_as, method_reshaping
from .dims import Dims, axes_of, numpy_names, one_axis

__all__ = [
    "broadcast_to", "expand", "flatten", "flip", "moveaxis", "movedim", "permute", "ravel",
    "repeat", "repeat_interleave", "reshape", "roll", "squeeze", "swapaxes", "t", "tile",
    "transpose", "unsqueeze", "view",
]  # fmt: skip


@op(integers=True, put_back=lambda whole, new, shape: new.reshape(whole.shape))
def _reshape(input: Array, shape: Shape) -> Array:
    return input.reshape(shape)


@_reshape.derivative("input")
def reshape_grad(grad: Array, input_shape: Shape) -> Array:
    return grad.reshape(input_shape)


@answers(np.reshape)
@method
def reshape(input: Tensor, *size: Any, shape: Any = None) -> Tensor:
    """The same elements in another shape, as a view if possible. One size may be -1."""
    return make_view(_reshape, input, shape_of(size, shape))


@method
def view(input: Tensor, *size: Any) -> Tensor:
    """`reshape`, with the promise that a write to the result reaches `input`."""
    if size and isinstance(size[0], np.dtype):
        raise TypeError("view cannot read a tensor's bytes as another dtype: convert with to()")
    return make_view(_reshape, input, shape_of(size), even_if_copied=True)


@method
def view_as(self: Tensor, other: Tensor) -> Tensor:
    """`view` in the shape of `other`."""
    return view(self, other.shape)


@method
def reshape_as(self: Tensor, other: Tensor) -> Tensor:
    """`reshape` to the shape of `other`."""
    return reshape(self, other.shape)


@method_as("ravel")
@method
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """The axes from `start_dim` to `end_dim` merged into one."""
    shape = input.shape
    start, end = one_axis(start_dim, len(shape)), one_axis(end_dim, len(shape)) + 1
    if start >= end:
        raise ValueError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    merged = (*shape[:start], math.prod(shape[start:end]), *shape[end:])
    return input if merged == shape else make_view(_reshape, input, merged)


@method_reshaping
@numpy_names
def squeeze(input: Tensor, dim: Dims = None) -> Tensor:
    """Without the axes of size 1, or only those of them in `dim`."""
    axes = () if isinstance(dim, Sequence) and not dim else axes_of(dim, input.ndim)
    shape = tuple(n for axis, n in enumerate(input.shape) if n != 1 or axis not in axes)
    return make_view(_reshape, input, shape, even_if_copied=True)


@method_reshaping
@numpy_names
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """With a new axis of size 1 at `dim`."""
    axis = one_axis(dim, input.ndim + 1)
    return view(input, (*input.shape[:axis], 1, *input.shape[axis:]))


@op(integers=True, put_back=lambda whole, new, axes: new.permute(inverse_order(axes)))
def _permute(input: Array, axes: Shape) -> Array:
    return np.transpose(input, axes)


@_permute.derivative("input")
def permute_grad(grad: Array, axes: Shape) -> Array:
    return np.transpose(grad, inverse_order(axes))


def inverse_order(axes: Shape) -> Shape:
    """The order of axes that undoes a transpose by `axes`."""
    return tuple(axes.index(axis) for axis in range(len(axes)))


@answers(np.transpose)
@method
def permute(input: Tensor, *order: Any, dims: Any = None) -> Tensor:
    """A view with the axes in another order."""
    axes = tuple(one_axis(dim, input.ndim) for dim in shape_of(order, dims))
    return make_view(_permute, input, axes, even_if_copied=True)


@method_as("swapaxes")
@method_reshaping
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two axes swapped."""
    first, second = one_axis(dim0, input.ndim), one_axis(dim1, input.ndim)
    swap = {first: second, second: first}
    return make_view(_permute, input, tuple(swap.get(axis, axis) for axis in range(input.ndim)))


@method_reshaping
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix."""
    if input.ndim > 2:
        raise ValueError(f"t() takes a matrix, not shape {input.shape}: use transpose or permute")
    return transpose(input, 0, -1)


@attribute
def T(self: Tensor) -> Tensor:
    """A view with the axes in reverse order."""
    return permute(self, *range(self.ndim)[::-1])


@attribute
def mT(self: Tensor) -> Tensor:
    """A view with the last two axes swapped."""
    return transpose(self, -2, -1)


@method_as("movedim", "moveaxis")
def movedim(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    """A view with the axes `source` moved to `destination`."""
    return subset.moveaxis(input, source, destination)


@op(integers=True, view=True, expects="only an axis of size 1 can be expanded")
def _expand(input: Array, shape: Shape) -> Array:
    return np.broadcast_to(input, shape)


@_expand.derivative("input")
def expand_grad(grad: Array) -> Array:
    return grad  # the engine sums over broadcast axes


@answers(np.broadcast_to)
@method_as("broadcast_to")
@method
def expand(input: Tensor, *size: Any) -> Tensor:
    """A view that repeats axes of size 1 without copying. A size of -1 leaves an axis alone."""
    wanted = shape_of(size)
    old = (-1,) * (len(wanted) - input.ndim) + input.shape
    shape = tuple(m if n == -1 else n for n, m in zip(wanted, old))
    if min(shape, default=0) < 0 or len(wanted) < input.ndim:
        raise ValueError(f"cannot expand {input.shape} to {wanted}: each new axis needs a size")
    if math.prod(shape) == input.numel() and shape[len(shape) - input.ndim :] == input.shape:
        return view(input, shape)  # nothing repeats, so it can be written to
    return make_view(_expand, input, shape)


@method
def expand_as(self: Tensor, other: Tensor) -> Tensor:
    """`expand` to the shape of `other`."""
    return expand(self, other.shape)


@method
def repeat(input: Tensor, *repeats: Any) -> Tensor:
    """Copies of the whole tensor side by side, so many along each axis."""
    counts = shape_of(repeats)
    if len(counts) < input.ndim or min(counts, default=0) < 0:
        raise ValueError(f"repeat needs a count for each of the {input.ndim} axes, got {counts}")
    return subset.tile(input, counts)


@method
def tile(input: Tensor, *counts: Any, dims: Any = None) -> Tensor:
    """`repeat`, where the first axes need no count."""
    given = shape_of(counts, dims)
    return repeat(input, (1,) * (input.ndim - len(given)) + given)


@method
def repeat_interleave(input: Tensor, repeats: int | Tensor, dim: int | None = None) -> Tensor:
    """Each element `repeats` times in a row, along `dim` or in the flattened tensor."""
    input, axis = (flatten(input), 0) if dim is None else (input, one_axis(dim, input.ndim))
    sources = np.repeat(np.arange(input.shape[axis]), np.asarray(repeats))
    return input[on_axis(axis, sources)]


@op(integers=True)
def _flip(input: Array, axes: Shape) -> Array:
    return backend.copy(np.flip(input, axes))


@_flip.derivative("input")
def flip_grad(grad: Array, axes: Shape) -> Array:
    return np.flip(grad, axes)


@method
def flip(input: Tensor, *axes: Any, dims: Any = None) -> Tensor:
    """A copy, reversed along `dims`."""
    listed = shape_of(axes, dims)
    return apply(_flip, (input, axes_of(listed, input.ndim))) if listed else clone(input)


@method
def roll(input: Tensor, shifts: int | Sequence[int], dims: Dims = None) -> Tensor:
    """Shifted along `dims`. What falls off one end comes back at the other."""
    if np.size(shifts) != np.size(0 if dims is None else dims):
        raise ValueError(f"roll needs one shift for each dim, not {shifts} for {dims}")
    return subset.roll(input, shifts, dims)


@method
def contiguous(input: Tensor) -> Tensor:
    """The tensor itself if its rows lie one after another in memory, and otherwise a copy."""
    return input if is_contiguous(input) else clone(input)


@method
def is_contiguous(input: Tensor) -> bool:
    """Whether the rows lie one after another in memory."""
    array = input._array
    while isinstance(array, backend.Wrapper):
        array = array.base  # type: ignore[attr-defined]
    return bool(array.flags.c_contiguous)


swapaxes, moveaxis, broadcast_to, ravel = transpose, movedim, expand, flatten
