"""Joining tensors, and cutting them into pieces. Each is the rule of the other."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .. import backend
from ..backend import Array, Shape, on_axis
from ..core.op import apply, op
from ..core.tensor import Tensor
from ..views.links import link_view, make_view
from ..views.parts import _slice
from .declare import answers, method
from .dims import numpy_names, one_axis
from .several import several

__all__ = ["cat", "chunk", "concat", "concatenate", "narrow", "split", "stack", "unbind"]


@op(integers=True, expects="every axis but the one being joined must have the same size")
def _cat(axis: int, edges: Shape, *tensors: Array) -> Array:
    return backend.concatenate(axis, *tensors)


@_cat.derivative("tensors")
def cat_grad(grad: Array, axis: int, edges: Shape, position: int) -> Array:
    """split(grad, at=edges, axis=axis)[position]"""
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


@answers(backend.concatenate)
def _concatenate(axis: int, *tensors: Tensor) -> Tensor:
    return cat(tensors, axis)


@op(integers=True)
def _stack(axis: int, *tensors: Array) -> Array:
    return np.stack(tensors, axis)


@_stack.derivative("tensors")
def stack_grad(grad: Array, axis: int, position: int) -> Array:
    """take(grad, position, axis=axis)"""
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


@method
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` slices along `dim`, from `start` on."""
    size = input.size(dim)
    first = start + size if start < 0 else start
    if not 0 <= first <= first + length <= size:
        raise IndexError(f"dim {dim} has size {size}, so it has no {length} slices from {start}")
    key = (*on_axis(one_axis(dim, input.ndim), slice(first, first + length)), ...)
    return make_view(_slice, input, key)


@several(integers=True, view=True)
def _split(input: Array, axis: int, items: tuple[int | slice, ...]) -> tuple[Array, ...]:
    return tuple(input[(*on_axis(axis, item), ...)] for item in items)


@_split.derivative("input")
def split_grad(grad: tuple[Array, ...], axis: int, items: tuple[int | slice, ...]) -> Array:
    return np.concatenate(grad, axis) if isinstance(items[0], slice) else np.stack(grad, axis)


def _pieces(input: Tensor, axis: int, items: Iterable[int | slice]) -> tuple[Tensor, ...]:
    """A view for each item. As one op, n pieces have one gradient and not n of the whole size."""
    items = tuple(items)
    return tuple(
        link_view(piece, _slice, input, ((*on_axis(axis, item), ...),))
        for piece, item in zip(_split(input, axis, items), items)
    )


@method
def split(input: Tensor, split_size_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of consecutive pieces along `dim`, of one size or of the sizes listed."""
    length, sizes = input.size(dim), split_size_or_sections
    if not isinstance(sizes, Sequence):
        sizes = [min(sizes, length - i) for i in range(0, length or 1, max(sizes, 1))]
    if sum(sizes) != length or min(sizes, default=0) < 0:
        raise ValueError(f"cannot split a length of {length} by {split_size_or_sections}")
    edges = itertools.pairwise([0, *itertools.accumulate(map(int, sizes))])
    return _pieces(input, one_axis(dim, input.ndim), itertools.starmap(slice, edges))


@method
@numpy_names
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """`split` into at most `chunks` pieces."""
    if chunks < 1:
        raise ValueError(f"chunk needs at least 1 chunk, not {chunks}")
    return split(input, math.ceil(input.size(dim) / chunks) or [0] * chunks, dim)


@method
@numpy_names
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each slice along `dim`."""
    return _pieces(input, one_axis(dim, input.ndim), range(input.size(dim)))


@method
def __iter__(self: Tensor) -> Iterator[Tensor]:
    count = len(self)  # raises for a 0-d tensor
    return iter(unbind(self)) if self.requires_grad else (self[i] for i in range(count))


concat = concatenate = cat
