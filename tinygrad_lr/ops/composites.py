"""Conveniences that are a line or two of other ops, and so need no rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backend import conveniences
from ..core.tensor import Tensor
from .arithmetic import Operand
from .declare import answers, method, method_in_place
from .dims import Dims, numpy_names, one_axis
from .joining import cat

__all__ = [
    "addcdiv", "addcmul", "cdist", "clamp_max", "clamp_min", "column_stack", "count_nonzero",
    "cumprod", "deg2rad", "diff", "exp2", "hstack", "lerp", "masked_select", "meshgrid",
    "nan_to_num", "rad2deg", "unflatten", "vstack",
]  # fmt: skip


@method_in_place
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """input + weight * (end - input)"""
    return input + weight * (end - input)


@method_in_place
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """input + value * tensor1 * tensor2"""
    return input.add(tensor1 * tensor2, alpha=value)


@method_in_place
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """input + value * tensor1 / tensor2"""
    return input.add(tensor1 / tensor2, alpha=value)


@method_in_place
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """`clamp` from below."""
    return input.clamp(min, None)


@method_in_place
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """`clamp` from above."""
    return input.clamp(None, max)


@method
def nan_to_num(input: Tensor, nan: float = 0, posinf: Any = None, neginf: Any = None) -> Tensor:
    """With numbers in place of NaN and infinity: by default 0, and the largest there are."""
    return conveniences.nan_to_num(input, nan=nan or 0, posinf=posinf, neginf=neginf)


@method
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where `mask` is true."""
    if mask.dtype != np.bool_:
        raise TypeError(f"masked_select needs a boolean mask, not {mask.dtype}")
    shape = np.broadcast_shapes(input.shape, mask.shape)
    return input.expand(shape)[mask.expand(shape)]


@method
@numpy_names
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements over `dim` are not zero."""
    return (input != 0).sum(dim)


@method
@numpy_names
def cumprod(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """The running product along `dim`."""
    wide = input.to(dtype or (input.dtype if input.is_floating_point() else np.int64))
    return conveniences.cumprod(wide, one_axis(dim, input.ndim)) if input.ndim else wide.sum(dim)


@method
@numpy_names
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None
) -> Tensor:
    """input[i + 1] - input[i] along `dim`, `n` times over."""
    joined = (
        cat([x for x in (prepend, input, append) if x is not None], dim) if n else input.clone()
    )
    return conveniences.diff(joined, n, dim)


def cdist(x1: Tensor, x2: Tensor, p: float = 2, compute_mode: str = "") -> Tensor:
    """The distance from each row of `x1` to each row of `x2`. Every mode gets the accurate way."""
    if p < 0 or x1.shape[-1] != x2.shape[-1]:
        raise ValueError(f"cdist needs p >= 0 and rows of one length, not {x1.shape}, {x2.shape}")
    return (x1.unsqueeze(-2) - x2.unsqueeze(-3)).norm(p, -1)


@method
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """A view with one axis split into several."""
    axis = one_axis(dim, input.ndim)
    return input.view(*input.shape[:axis], *sizes, *input.shape[axis + 1 :])


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Matrices side by side, or vectors end to end."""
    return cat([x if x.ndim else x[None] for x in tensors], 1 if tensors[0].ndim > 1 else 0)


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Matrices or vectors, one below another."""
    return cat([x if x.ndim > 1 else x.reshape(1, -1) for x in tensors])


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Matrices side by side, with each vector as a column."""
    return cat([x if x.ndim > 1 else x.reshape(-1, 1) for x in tensors], 1)


def meshgrid(*tensors: Any, indexing: str = "ij") -> tuple[Tensor, ...]:
    """Each vector repeated over the grid that they span. "xy" swaps the first two axes."""
    if indexing not in ("ij", "xy"):
        raise ValueError(f"indexing must be 'ij' or 'xy', not {indexing!r}")
    vectors = tensors[0] if isinstance(tensors[0], (list, tuple)) else tensors
    shape = [x.numel() for x in vectors]
    grids = [x.reshape(-1, *[1] * len(shape[i + 1 :])).expand(shape) for i, x in enumerate(vectors)]
    return tuple(x.transpose(0, 1) if indexing == "xy" and x.ndim > 1 else x for x in grids)


@answers(np.exp2)
@method
def exp2(input: Tensor) -> Tensor:
    """2 ** input"""
    return 2.0**input


@answers(np.deg2rad, np.radians)
@method
def deg2rad(input: Tensor) -> Tensor:
    """Degrees as radians."""
    return input * (np.pi / 180)


@answers(np.rad2deg, np.degrees)
@method
def rad2deg(input: Tensor) -> Tensor:
    """Radians as degrees."""
    return input * (180 / np.pi)
