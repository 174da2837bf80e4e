"""Conveniences that are a line or two of other ops, and so need no rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backend import on_axis
from ..core.tensor import Tensor
from .arithmetic import Operand
from .declare import method, method_in_place
from .dims import Dims, numpy_names, one_axis
from .joining import cat
from .windows import pad

__all__ = [
    "addcdiv", "addcmul", "cdist", "clamp_max", "clamp_min", "count_nonzero", "cumprod", "diff",
    "hstack", "lerp", "masked_select", "meshgrid", "nan_to_num", "unflatten", "vstack",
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
    top = float(np.finfo(input.dtype).max) if input.is_floating_point() else 0
    out = input.masked_fill(input == np.inf, top if posinf is None else posinf)
    out = out.masked_fill(input == -np.inf, -top if neginf is None else neginf)
    return out.masked_fill(input.isnan(), nan)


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
def cumprod(input: Tensor, dim: int) -> Tensor:
    """The running product along `dim`. Each round doubles how far back it reaches."""
    out, reach = input.transpose(dim, -1) * 1, 1
    while out.ndim and reach < input.size(dim):
        out, reach = out * pad(out, (reach, -reach), value=1), 2 * reach
    return out.transpose(dim, -1)


@method
@numpy_names
def diff(input: Tensor, n: int = 1, dim: int = -1) -> Tensor:
    """input[i + 1] - input[i] along `dim`, `n` times over."""
    axis = one_axis(dim, input.ndim)
    for _ in range(n):
        input = input[on_axis(axis, slice(1, None))] - input[on_axis(axis, slice(-1))]
    return input


def cdist(x1: Tensor, x2: Tensor, p: float = 2) -> Tensor:
    """The distance from each row of `x1` to each row of `x2`."""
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


def meshgrid(*tensors: Any, indexing: str = "ij") -> tuple[Tensor, ...]:
    """Each vector repeated over the grid that they span. "xy" swaps the first two axes."""
    if indexing not in ("ij", "xy"):
        raise ValueError(f"indexing must be 'ij' or 'xy', not {indexing!r}")
    vectors = tensors[0] if isinstance(tensors[0], (list, tuple)) else tensors
    shape = [x.numel() for x in vectors]
    grids = [x.reshape(-1, *[1] * len(shape[i + 1 :])).expand(shape) for i, x in enumerate(vectors)]
    return tuple(x.transpose(0, 1) if indexing == "xy" and x.ndim > 1 else x for x in grids)
