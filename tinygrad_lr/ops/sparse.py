"""PyTorch's sparse tensors, as dense ones: the same numbers, in the memory that the shape takes."""

import math
from collections.abc import Sequence
from typing import Any

from ..backend import check_range
from ..core.tensor import Tensor, wrap
from .creation import as_tensor
from .declare import method_as
from .linalg import mm as spmm

__all__ = ["sparse_coo_tensor", "spmm"]


def sparse_coo_tensor(
    indices: Any, values: Any, size: Sequence[int], *, dtype: Any = None, device: str | None = None
) -> Tensor:
    """Zeros of this size, plus each value at the position in its column of `indices`."""
    values = as_tensor(values, dtype, device)
    indices = as_tensor(indices, None, values.device)
    if values.ndim != 1 or indices.shape != (len(size), len(values)):
        given = f"{indices.shape} and {values.shape}"
        raise ValueError(f"expected indices of ({len(size)}, n) and n values, not {given}")
    places = indices.new_zeros(len(values))
    for row, length in zip(indices, size):
        places = places * length + wrap(check_range(row._array, 0, length, "sparse index"))
    return values.new_zeros(math.prod(size)).index_add(0, places, values).reshape(size)


@method_as("to_sparse", "to_dense")
def as_dense(self: Tensor) -> Tensor:
    """This tensor, as every tensor here is dense."""
    return self
