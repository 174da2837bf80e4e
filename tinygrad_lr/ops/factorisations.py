"""QR, eigenvalues, singular values and least squares. Each returns several tensors."""

from typing import Any, NamedTuple

import numpy as np

from .. import backend
from ..backend import Array, factors
from ..core.op import op
from ..core.tensor import Tensor, wrap
from .declare import answers, method_as
from .linalg import mirrored, symmetric, well_conditioned
from .several import several

Arrays = tuple[Array, ...]
DEGENERATE = "Equal or zero values leave their vectors undefined: use the values alone."


class QR(NamedTuple):
    """A = Q @ R"""

    Q: Tensor
    R: Tensor


@several(sample=lambda draw: (well_conditioned(draw), False), advice="Keep the rank full.")
def _qr(A: Array, complete: bool) -> Arrays:
    return factors.qr(A, complete)


@_qr.derivative("A")
def qr_grad(grad: Arrays, out: Arrays) -> Array:
    """(grad_q + q @ mirrored(r @ grad_r.mT - grad_q.mT @ q)) @ inv(r).mT"""
    (grad_q, grad_r), (q, r) = grad, out
    k = r.shape[-2]
    if k > r.shape[-1]:
        raise NotImplementedError("the last columns of a complete Q are arbitrary: use 'reduced'")
    # A wide matrix is a square one that decides q, beside columns that are q @ r[..., k:].
    grad_q = grad_q + q @ r[..., k:] @ grad_r[..., k:].mT
    inner = r[..., :k] @ grad_r[..., :k].mT - grad_q.mT @ q
    square = backend.solve(r[..., :k], (grad_q + q @ mirrored(inner)).mT).mT
    return np.concatenate([square, q @ grad_r[..., k:]], -1)


def qr(A: Tensor, mode: str = "reduced") -> QR:
    """Q with orthonormal columns and an upper triangular R. "complete" makes Q square."""
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    q, r = _qr(A, mode == "complete")
    return QR(q.new_zeros(0) if mode == "r" else q, r)


def _over(numerator: Array, denominator: Array) -> Array:
    """A quotient in which 0 / 0 is 0: vectors that nothing used may well be undefined."""
    return numerator / (denominator + ((numerator == 0) & (denominator == 0)))


def _skew(vectors: Array, grad: Array) -> Array:
    """How a gradient would turn orthonormal vectors toward one another."""
    turn = vectors.mT @ grad
    return turn - turn.mT


class Eigen(NamedTuple):
    """A = eigenvectors * eigenvalues @ eigenvectors.mT"""

    eigenvalues: Tensor
    eigenvectors: Tensor


@several(sample=lambda draw: (well_conditioned(draw, "(...,n,n)"),), advice=DEGENERATE)
def _eigh(A: Array) -> Arrays:
    return factors.eigh((A + A.mT) / 2)  # so both triangles count, as they do in the rule


@_eigh.derivative("A")
def eigh_grad(grad: Arrays, out: Arrays) -> Array:
    (grad_values, grad_vectors), (values, vectors) = grad, out
    turns = _over(_skew(vectors, grad_vectors) / 2, values[..., None, :] - values[..., None])
    return (vectors * grad_values[..., None, :] + vectors @ turns) @ vectors.mT


def eigh(A: Tensor, UPLO: str = "L") -> Eigen:
    """The eigenvalues, in rising order, and eigenvectors of the symmetric matrix in a triangle."""
    if UPLO.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {UPLO!r}")
    return Eigen(*_eigh(symmetric(A if UPLO.upper() == "L" else A.mT)))


def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh`."""
    return eigh(A, UPLO).eigenvalues


class SVD(NamedTuple):
    """A = U * S @ Vh"""

    U: Tensor
    S: Tensor
    Vh: Tensor


@several(sample=lambda draw: (well_conditioned(draw), False), advice=DEGENERATE)
def _svd(A: Array, full: bool) -> Arrays:
    return factors.svd(A, full)


@_svd.derivative("A")
def svd_grad(grad: Arrays, out: Arrays) -> Array:
    k = out[1].shape[-1]  # the vectors after the first k are arbitrary, and get no gradient
    (grad_u, u), (grad_v, v) = (
        (grad[0][..., :k], out[0][..., :k]),
        (grad[2].mT[..., :k], out[2].mT[..., :k]),
    )
    columns, rows = out[1][..., None, :], out[1][..., None]
    turns = _over(_skew(u, grad_u) * columns + rows * _skew(v, grad_v), columns**2 - rows**2)
    result = (u * grad[1][..., None, :] + u @ turns) @ v.mT
    if u.shape[-2] > k:  # the vectors of the longer side can also leave the space that they span
        result = result + _over(grad_u - u @ (u.mT @ grad_u), columns) @ v.mT
    if v.shape[-2] > k:
        result = result + u @ _over(grad_v - v @ (v.mT @ grad_v), columns).mT
    return result


def svd(A: Tensor, full_matrices: bool = True) -> SVD:
    """The singular values S in falling order, between orthonormal U and Vh."""
    return SVD(*_svd(A, full_matrices))


def svdvals(A: Tensor) -> Tensor:
    """The singular values, in falling order."""
    return svd(A, False).S


def _significant(singular: Array, shape: tuple[int, ...], rtol: float | None) -> Array:
    """Which singular values are more than rounding error."""
    rtol = max(shape[-2:]) * float(np.finfo(singular.dtype).eps) if rtol is None else rtol
    return singular > rtol * singular[..., :1]


@method_as("pinverse")
@op(sample=lambda draw: (well_conditioned(draw), None))
def pinv(A: Array, rtol: float | None = None) -> Array:
    """The pseudo-inverse. Singular values below `rtol` times the largest count as 0."""
    u, singular, vh = factors.svd(A)
    inverses = backend.keep(1 / singular, _significant(singular, A.shape, rtol))
    return (vh.mT * inverses[..., None, :]) @ u.mT


@pinv.derivative("A")
def pinv_grad(grad: Array, A: Array, out: Array) -> Array:
    left, right = grad.mT @ out @ out.mT, out.mT @ out @ grad.mT
    return left - A @ (out @ left) + right - (right @ out) @ A - out.mT @ grad @ out.mT


def matrix_rank(A: Tensor, *, rtol: float | None = None) -> Tensor:
    """How many singular values are above `rtol` times the largest."""
    return wrap(_significant(svdvals(A)._array, A.shape, rtol)).sum(-1)


class LeastSquares(NamedTuple):
    """As with PyTorch's usual driver, the residuals and the singular values are empty."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def lstsq(A: Tensor, B: Tensor, rcond: float | None = None) -> LeastSquares:
    """The shortest X that makes A @ X - B as small as it can be."""
    vectors = B.ndim == 1 or B.shape == A.shape[:-1]
    solution = (pinv(A, rcond) @ B[..., None])[..., 0] if vectors else pinv(A, rcond) @ B
    return LeastSquares(solution, A.new_zeros(0), matrix_rank(A, rtol=rcond), A.new_zeros(0))


@answers(factors.packed_factors)
def _packed_factors(A: Tensor, name: str, options: tuple[Any, ...]) -> Tensor:
    found = {"qr": qr, "eigh": eigh, "svd": svd}[name](A, *options)  # type: ignore[operator]
    return np.concatenate([x.flatten(A.ndim - 2) for x in found], -1)  # type: ignore[return-value]
