"""Ops that move elements around. Each rule moves the gradient back the same way."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import backend
from ..backend import Array, Shape, on_axis, subset
from ..core.op import apply, op
from ..core.tensor import Tensor
from .arithmetic import clone
from .creation import shape_of
from .dims import Dims, axes_of, numpy_names, one_axis
from .indexing import _slice
from .views import make_view


@op(integers=True)
def _reshape(input: Array, shape: Shape) -> Array:
    return input.reshape(shape)


@_reshape.derivative("input")
def _(grad: Array, input_shape: Shape) -> Array:
    return grad.reshape(input_shape)


def reshape(input: Tensor, *size: Any, shape: Any = None) -> Tensor:
    """The same elements in another shape, as a view if possible. One size may be -1."""
    return make_view(_reshape, input, shape_of(size, shape))


def view(input: Tensor, *size: Any) -> Tensor:
    """`reshape`, with the promise that a write to the result reaches `input`."""
    return make_view(_reshape, input, shape_of(size), even_if_copied=True)


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """The axes from `start_dim` to `end_dim` merged into one."""
    shape = input.shape
    start, end = one_axis(start_dim, len(shape)), one_axis(end_dim, len(shape)) + 1
    if start >= end:
        raise ValueError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    merged = (*shape[:start], math.prod(shape[start:end]), *shape[end:])
    return input if merged == shape else make_view(_reshape, input, merged)


@numpy_names
def squeeze(input: Tensor, dim: Dims = None) -> Tensor:
    """Without the axes of size 1, or only those of them in `dim`."""
    axes = () if isinstance(dim, Sequence) and not dim else axes_of(dim, input.ndim)
    shape = tuple(n for axis, n in enumerate(input.shape) if n != 1 or axis not in axes)
    return make_view(_reshape, input, shape, even_if_copied=True)


@numpy_names
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """With a new axis of size 1 at `dim`."""
    axis = one_axis(dim, input.ndim + 1)
    return view(input, (*input.shape[:axis], 1, *input.shape[axis:]))


@op(integers=True)
def _permute(input: Array, axes: Shape) -> Array:
    return np.transpose(input, axes)


@_permute.derivative("input")
def _(grad: Array, axes: Shape) -> Array:
    return np.transpose(grad, inverse_order(axes))


def inverse_order(axes: Shape) -> Shape:
    """The order of axes that undoes a transpose by `axes`."""
    return tuple(axes.index(axis) for axis in range(len(axes)))


def permute(input: Tensor, *order: Any, dims: Any = None) -> Tensor:
    """A view with the axes in another order."""
    axes = tuple(one_axis(dim, input.ndim) for dim in shape_of(order, dims))
    return make_view(_permute, input, axes, even_if_copied=True)


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two axes swapped."""
    first, second = one_axis(dim0, input.ndim), one_axis(dim1, input.ndim)
    swap = {first: second, second: first}
    return make_view(_permute, input, tuple(swap.get(axis, axis) for axis in range(input.ndim)))


def t(input: Tensor) -> Tensor:
    """The transpose of a matrix."""
    if input.ndim > 2:
        raise ValueError(f"t() takes a matrix, not shape {input.shape}: use transpose or permute")
    return transpose(input, 0, -1)


def movedim(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    """A view with the axes `source` moved to `destination`."""
    return subset.moveaxis(input, source, destination)


@op(integers=True, expects="only an axis of size 1 can be expanded")
def _expand(input: Array, shape: Shape) -> Array:
    return np.broadcast_to(input, shape)


@_expand.derivative("input")
def _(grad: Array) -> Array:
    return grad  # the engine sums over broadcast axes


def expand(input: Tensor, *size: Any) -> Tensor:
    """A view that repeats axes of size 1 without copying. A size of -1 leaves an axis alone."""
    wanted = shape_of(size)
    old = (-1,) * (len(wanted) - input.ndim) + input.shape
    shape = tuple(m if n == -1 else n for n, m in zip(wanted, old))
    if math.prod(shape) == input.numel() and shape[len(shape) - input.ndim :] == input.shape:
        return view(input, shape)  # nothing repeats, so it can be written to
    return make_view(_expand, input, shape)


def repeat(input: Tensor, *repeats: Any) -> Tensor:
    """Copies of the whole tensor side by side, so many along each axis."""
    counts = shape_of(repeats)
    if len(counts) < input.ndim or min(counts, default=0) < 0:
        raise ValueError(f"repeat needs a count for each of the {input.ndim} axes, got {counts}")
    return subset.tile(input, counts)


def repeat_interleave(input: Tensor, repeats: int | Tensor, dim: int | None = None) -> Tensor:
    """Each element `repeats` times in a row, along `dim` or in the flattened tensor."""
    input, axis = (flatten(input), 0) if dim is None else (input, one_axis(dim, input.ndim))
    sources = np.repeat(np.arange(input.shape[axis]), np.asarray(repeats))
    return input[on_axis(axis, sources)]


@op(integers=True, expects="every axis but the one being joined must have the same size")
def _cat(axis: int, edges: Shape, *tensors: Array) -> Array:
    return backend.concatenate(axis, *tensors)


@_cat.derivative("tensors")
def _(grad: Array, axis: int, edges: Shape, position: int) -> Array:
    return grad[(slice(None),) * axis + (slice(edges[position], edges[position + 1]),)]


@numpy_names
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """The tensors joined along an axis that they have."""
    _check_tensors("cat", tensors)
    if others := [x for x in tensors if x.shape != (0,)]:  # tensor([]) joins with anything
        empty = [others[0].narrow(dim, 0, 0).to(x.dtype) for x in tensors if x.shape == (0,)]
        tensors = others + empty
    if len({x.ndim for x in tensors}) > 1 or tensors[0].ndim == 0:
        shapes = sorted({x.shape for x in tensors})
        raise ValueError(f"cat needs equal numbers of axes, at least 1, not {shapes}: try stack")
    axis = one_axis(dim, tensors[0].ndim)
    edges = (0, *itertools.accumulate(x.shape[axis] for x in tensors))
    return apply(_cat, (axis, edges, *tensors))


@op(integers=True)
def _stack(axis: int, *tensors: Array) -> Array:
    return np.stack(tensors, axis)


@_stack.derivative("tensors")
def _(grad: Array, axis: int, position: int) -> Array:
    return grad[(slice(None),) * axis + (position,)]


@numpy_names
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Tensors of one shape, joined along a new axis."""
    _check_tensors("stack", tensors)
    if len(shapes := {x.shape for x in tensors}) > 1:
        raise ValueError(f"stack needs tensors of one shape, not {sorted(shapes)}")
    return apply(_stack, (one_axis(dim, tensors[0].ndim + 1), *tensors))


def _check_tensors(name: str, tensors: Any) -> None:
    if not isinstance(tensors, (list, tuple)) or {isinstance(x, Tensor) for x in tensors} != {True}:
        raise TypeError(f"{name} takes a list of one or more tensors, as in {name}([a, b])")


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` slices along `dim`, from `start` on."""
    size = input.size(dim)
    first = start + size if start < 0 else start
    if not 0 <= first <= first + length <= size:
        raise IndexError(f"dim {dim} has size {size}, so it has no {length} slices from {start}")
    return _piece(input, one_axis(dim, input.ndim), slice(first, first + length))


def _piece(input: Tensor, axis: int, item: int | slice) -> Tensor:
    return make_view(_slice, input, (*[slice(None)] * axis, item, ...))


def _pieces(input: Tensor, axis: int, sizes: list[int], keepdim: bool) -> list[Tensor]:
    """Each piece's gradient is as large as what it was cut from. So that n pieces do not cost n
    times the whole, a large tensor is cut into a few groups first, and those are cut again."""
    if len(sizes) > 8 and input.requires_grad and input.numel() > 16384:
        step = len(sizes) // 4 + 1
        groups = [sizes[i : i + step] for i in range(0, len(sizes), step)]
        parts = _pieces(input, axis, [sum(group) for group in groups], True)
        pieces = []
        for part, group in zip(parts, groups):
            pieces += _pieces(part, axis, group, keepdim)
        return pieces
    edges = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [_piece(input, axis, slice(a, b) if keepdim else a) for a, b in edges]


def split(input: Tensor, split_size_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of consecutive pieces along `dim`, of one size or of the sizes listed."""
    length, sizes = input.size(dim), split_size_or_sections
    if not isinstance(sizes, Sequence):
        sizes = [min(sizes, length - i) for i in range(0, length or 1, max(sizes, 1))]
    if sum(sizes) != length or min(sizes, default=0) < 0:
        raise ValueError(f"cannot split a length of {length} by {split_size_or_sections}")
    return tuple(_pieces(input, one_axis(dim, input.ndim), [int(n) for n in sizes], True))


@numpy_names
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """`split` into at most `chunks` pieces."""
    if chunks < 1:
        raise ValueError(f"chunk needs at least 1 chunk, not {chunks}")
    return split(input, math.ceil(input.size(dim) / chunks) or [0] * chunks, dim)


@numpy_names
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each slice along `dim`."""
    return tuple(_pieces(input, one_axis(dim, input.ndim), [1] * input.size(dim), False))


def flip(input: Tensor, *axes: Any, dims: Any = None) -> Tensor:
    """A copy, reversed along `dims`."""
    return clone(subset.flip(input, shape_of(axes, dims)) if input.ndim else input)


def roll(input: Tensor, shifts: int | Sequence[int], dims: Dims = None) -> Tensor:
    """Shifted along `dims`. What falls off one end comes back at the other."""
    if np.size(shifts) != np.size(0 if dims is None else dims):
        raise ValueError(f"roll needs one shift for each dim, not {shifts} for {dims}")
    return subset.roll(input, shifts, dims)


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: Any = None) -> Tensor:
    """With (before, after) more elements on the last axis, then on the one before, and so on.

    They are `value`, or come from `input` by "reflect", "replicate" or "circular". A negative
    amount cuts elements off.
    """
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise ValueError(f"pad takes a pair for each of up to {input.ndim} axes, not {pad}")
    given = list(zip(pad[::2], pad[1::2]))  # last axis first
    pairs = [(0, 0)] * (input.ndim - len(given)) + given[::-1]
    for (a, b), n in zip(pairs, input.shape):
        most = {"reflect": max(n - 1, 0), "circular": n}.get(mode, math.inf)
        if max(a, b) > most or n + min(a, 0) + min(b, 0) < 0:
            raise ValueError(f"cannot pad an axis of size {n} by {(a, b)} in mode {mode!r}")
    if min(pad, default=0) < 0:
        input = input[tuple(slice(max(-a, 0), b if b < 0 else None) for a, b in pairs)]
        pairs = [(max(a, 0), max(b, 0)) for a, b in pairs]
    if mode == "constant":
        return subset.pad(input, pairs, constant_values=value or 0)
    modes: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
    if mode not in modes or value:
        raise ValueError(f"pad takes mode 'constant' with a value, or one of {list(modes)}")
    for axis, pair in enumerate(pairs):
        if any(pair):
            sources = np.pad(np.arange(input.shape[axis]), pair, modes[mode])
            input = input[on_axis(axis, sources)]
    return input if any(pad) else clone(input)


def contiguous(input: Tensor) -> Tensor:
    """The tensor itself if its rows lie one after another in memory, and otherwise a copy."""
    return input if is_contiguous(input) else clone(input)


def is_contiguous(input: Tensor) -> bool:
    """Whether the rows lie one after another in memory."""
    array = input._array
    while isinstance(array, backend.Wrapper):
        array = array.base  # type: ignore[attr-defined]
    return bool(array.flags.c_contiguous)


@op(integers=True)
def _windows(input: Array, axis: int, size: Shape, stride: Shape, dilation: Shape) -> Array:
    # A copy, since CuPy's view has no `base` by which to notice a later write to the input.
    return backend.copy(backend.windows(input, axis, size, stride, dilation))


@_windows.derivative("input")
def _(
    grad: Array, input_shape: Shape, axis: int, size: Shape, stride: Shape, dilation: Shape
) -> Array:
    return backend.overlap(grad, axis, input_shape[axis : axis + len(size)], stride, dilation)


@op(integers=True)
def _overlap(input: Array, axis: int, lengths: Shape, stride: Shape, dilation: Shape) -> Array:
    return backend.overlap(input, axis, lengths, stride, dilation)


@_overlap.derivative("input")
def _(
    grad: Array, input_shape: Shape, axis: int, lengths: Shape, stride: Shape, dilation: Shape
) -> Array:
    return backend.windows(grad, axis, input_shape[axis : axis + len(lengths)], stride, dilation)
