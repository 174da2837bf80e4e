"""Linear algebra on matrices, or on batches of them."""

from numpy.linalg import LinAlgError

from .core.tensor import Tensor
from .ops.dims import Dims
from .ops.linalg import cholesky, det, inv, slogdet, solve
from .ops.reductions import norm as _norm

__all__ = ["LinAlgError", "cholesky", "det", "inv", "norm", "slogdet", "solve"]


def norm(
    A: Tensor, ord: float | str | None = None, dim: Dims = None, keepdim: bool = False
) -> Tensor:
    """The length of vectors, or with no `ord` the Frobenius norm of matrices."""
    if ord not in (None, "fro") and not isinstance(dim, int) and A.ndim != 1:
        raise NotImplementedError("of the matrix norms, only Frobenius is supported: pass one dim")
    return _norm(A, 2 if ord is None else ord, dim, keepdim)
