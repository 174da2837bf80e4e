"""Linear algebra on matrices, or on batches of them."""

from typing import Any

from numpy.linalg import LinAlgError

from .backend import conveniences
from .core.tensor import Tensor
from .ops.dims import Dims, axes_of, numpy_names
from .ops.factorisations import eigh, eigvalsh, lstsq, matrix_rank, pinv, qr, svd, svdvals
from .ops.linalg import cholesky, det, inv, slogdet, solve
from .ops.reductions import norm as _norm

__all__ = [
    "LinAlgError", "cholesky", "cross", "det", "eigh", "eigvalsh", "inv", "lstsq", "matrix_rank",
    "norm", "pinv", "qr", "slogdet", "solve", "svd", "svdvals", "vector_norm",
]  # fmt: skip


def vector_norm(x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """sum(|x| ** ord) ** (1 / ord) over `dim`, or of everything."""
    return _norm(x, ord, dim, keepdim)


@numpy_names
def norm(A: Tensor, ord: Any = None, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The length of vectors, or with no `ord` the Frobenius norm of matrices."""
    if ord not in (None, "fro") and len(axes_of(dim, A.ndim)) != 1:
        raise NotImplementedError("of the matrix norms, only Frobenius is supported: pass one dim")
    return _norm(A, ord, dim, keepdim)


def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product of vectors of three elements along `dim`."""
    if input.ndim != other.ndim:
        raise ValueError(f"cross needs equal numbers of axes, not {input.shape} and {other.shape}")
    return conveniences.cross(input, other, axis=dim)
