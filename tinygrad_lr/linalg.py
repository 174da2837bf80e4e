"""Linear algebra on matrices, or on batches of them."""

from typing import Any

from numpy.linalg import LinAlgError

from .core.tensor import Tensor
from .ops.dims import Dims, axes_of, numpy_names
from .ops.linalg import cholesky, det, inv, slogdet, solve
from .ops.reductions import norm as _norm

__all__ = ["LinAlgError", "cholesky", "det", "inv", "norm", "slogdet", "solve", "vector_norm"]


def vector_norm(x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """sum(|x| ** ord) ** (1 / ord) over `dim`, or of everything."""
    return _norm(x, ord, dim, keepdim)


@numpy_names
def norm(A: Tensor, ord: Any = None, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The length of vectors, or with no `ord` the Frobenius norm of matrices."""
    if ord not in (None, "fro") and len(axes_of(dim, A.ndim)) != 1:
        raise NotImplementedError("of the matrix norms, only Frobenius is supported: pass one dim")
    return _norm(A, ord, dim, keepdim)
