"""Diagonals and triangles. In a flattened matrix, a diagonal is a slice."""

import numpy as np

from ..backend import on_axis, subset
from ..core.op import apply
from ..core.tensor import Tensor
from ..views.parts import _assign
from .declare import method, method_in_place

__all__ = ["diag", "diag_embed", "diagonal", "trace", "tril", "triu"]


@method
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of the diagonal of two axes, as the last axis."""
    if (input.ndim, dim1, dim2) != (2, 0, 1):
        input = input.movedim((dim1, dim2), (-2, -1))
    *batch, rows, columns = input.shape
    return input.view(*batch, rows * columns)[..., subset.diagonal_slice(rows, columns, offset)]


@method
def diag_embed(input: Tensor, offset: int = 0) -> Tensor:
    """Matrices of zeros, with the last axis of `input` on their diagonal."""
    batch, size = input.shape[:-1], input.size(-1) + abs(offset)
    key = on_axis(len(batch), subset.diagonal_slice(size, size, offset))
    flat = apply(_assign, (input.new_zeros(*batch, size * size), input, key))
    return flat.reshape(*batch, size, size)


@method
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A matrix's diagonal as a vector, or a vector as a diagonal matrix."""
    if input.ndim not in (1, 2):
        raise ValueError(f"diag takes a vector or a matrix, not shape {input.shape}")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@method
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise ValueError(f"trace takes a matrix, not shape {input.shape}")
    return diagonal(input).sum()


@method_in_place
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """With zeros above the diagonal."""
    return np.tril(input, diagonal)  # type: ignore[return-value]


@method_in_place
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """With zeros below the diagonal."""
    return np.triu(input, diagonal)  # type: ignore[return-value]
