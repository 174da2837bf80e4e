"""Matrix products, and the functions of `tl.linalg`."""

import math
from typing import Any, NamedTuple

import numpy as np

from .. import backend
from ..backend import Array, Shape, conveniences, reads_as, shortcuts
from ..core.op import apply, op
from ..core.tensor import Tensor, wrap
from .creation import arange, eye
from .declare import answers, method, method_as

__all__ = [
    "addmm", "bmm", "det", "dot", "einsum", "inverse", "matmul", "mm", "mv", "outer", "slogdet",
    "tensordot",
]  # fmt: skip

SHAPES = ["(...,n,k),(...,k,m)", "(...,n,k),(k,m)", "(...,k),(k)", "(k),(...,k,m)"]
INNER_SIZES = (
    "the last axis of the first must be as long as the rows of the second: (n, k) @ (k, m)"
)


@answers(np.matmul)
@method
@op(
    operator="@",
    integers=True,
    expects=INNER_SIZES,
    sample=lambda draw: draw.operands(2, draw.pick(*SHAPES)),
)
def matmul(input: Array, other: Array) -> Array:
    """input @ other: matrices in the last two axes, or vectors. The other axes broadcast."""
    if not getattr(input, "ndim", 0) or not getattr(other, "ndim", 0):
        raise TypeError("@ needs tensors with at least one axis: use * to multiply by a number")
    return shortcuts.matmul(input, other)


@matmul.derivative("input")
def matmul_grad_input(grad: Array, input_shape: Shape, other: Array) -> Array:
    """grad @ other.mT"""
    if other.ndim == 1:
        return grad[..., None] * other
    if len(input_shape) == 1:
        return (other @ grad[..., None])[..., 0]
    return matmul.forward(grad, other.mT)


@matmul.derivative("other")
def matmul_grad_other(grad: Array, input: Array, other_shape: Shape) -> Array:
    """input.T @ grad"""
    if len(other_shape) == 1:
        return grad.reshape(-1) @ as_rows(input)
    if input.ndim == 1:
        return input[:, None] * grad[..., None, :]
    return as_rows(input).T @ as_rows(grad) if len(other_shape) == 2 else input.mT @ grad


@reads_as("{0}")
def as_rows(x: Array) -> Array:
    """A matrix with a row for each position on the leading axes."""
    return x if x.ndim == 2 else x.reshape((math.prod(x.shape[:-1]), x.shape[-1]))


def _check_ranks(name: str, ranks: Shape, *tensors: Tensor) -> None:
    if tuple(x.ndim for x in tensors) != ranks:
        shapes = [x.shape for x in tensors]
        raise ValueError(f"{name} takes tensors with {ranks} axes, not {shapes}: use @ instead")


@method
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    _check_ranks("mm", (2, 2), input, mat2)
    return matmul(input, mat2)


@method
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    _check_ranks("mv", (2, 1), input, vec)
    return matmul(input, vec)


@method
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two batches of matrices."""
    if input.shape[:1] != mat2.shape[:1]:
        raise ValueError(f"bmm needs equal batches, not {input.shape} and {mat2.shape}: use @")
    _check_ranks("bmm", (3, 3), input, mat2)
    return matmul(input, mat2)


@method
def dot(input: Tensor, other: Tensor) -> Tensor:
    """sum(input * other), for two vectors."""
    _check_ranks("dot", (1, 1), input, other)
    return matmul(input, other)


@method
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """out[i][j] = input[i] * vec2[j]"""
    _check_ranks("outer", (1, 1), input, vec2)
    return input[:, None] * vec2


def einsum(equation: str, *operands: Any) -> Tensor:
    """A sum of products in index notation, such as "ij,jk->ik"."""
    packed = len(operands) == 1 and isinstance(operands[0], (list, tuple))
    return backend.einsum(equation, *(operands[0] if packed else operands))


def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """Sums of products over the last `dims` axes of `a` and the first of `b`, or over two lists."""
    return conveniences.tensordot(a, b, dims.tolist() if isinstance(dims, Tensor) else dims)


@method
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """beta * input + alpha * mat1 @ mat2"""
    product = mm(mat1, mat2) if alpha == 1 else mm(mat1, mat2) * alpha
    return product.add(input.expand(product.shape), alpha=beta) if beta else product


def well_conditioned(draw: Any, shapes: str = "(...,m,n)") -> Any:
    """For `check_op`: matrices near a positive diagonal, whose elements lie well apart."""
    A, *others = map(draw.floats, draw.shapes(shapes, shapes.count("(")))
    diagonal = eye(*A.shape[-2:], dtype=A.dtype) * (1.5 + arange(A.shape[-1]))
    return (A / 24 + diagonal, *others) if others else A / 24 + diagonal


def _either_sign(draw: Any) -> tuple[Tensor]:
    return (well_conditioned(draw, "(...,n,n)") * draw.pick(1, -1),)


def mirrored(A: Array) -> Array:
    """The symmetric matrix that has the lower triangle of `A`."""
    return np.tril(A) + np.tril(A, -1).mT


def symmetric(A: Tensor) -> Tensor:
    """`mirrored`, with a gradient that both triangles share. That is PyTorch's convention."""
    if A.ndim < 2 or A.shape[-1] != A.shape[-2]:
        raise ValueError(f"expected square matrices, not shape {A.shape}")
    numbers = wrap(A._array)
    return A + (mirrored(numbers) - numbers)


@answers(backend.solve)
@op(sample=lambda draw: well_conditioned(draw, "(...,n,n),(...,n,m)"))
def _solve(A: Array, B: Array) -> Array:
    return backend.solve(A, B)


@_solve.derivative("A")
def solve_grad_A(grad: Array, A: Array, out: Array) -> Array:
    return -backend.solve(A.mT, grad) @ out.mT


@_solve.derivative("B")
def solve_grad_B(grad: Array, A: Array) -> Array:
    return backend.solve(A.mT, grad)


def solve(A: Tensor, B: Tensor) -> Tensor:
    """X such that A @ X = B, where B holds matrices or vectors."""
    if B.ndim == 1 or B.shape == A.shape[:-1]:
        return apply(_solve, (A, B[..., None]))[..., 0]
    return apply(_solve, (A, B))


@answers(backend.inv)
@method_as("inverse")
@op(sample=_either_sign)
def inv(A: Array) -> Array:
    """The inverse of a matrix."""
    return backend.inv(A)


@inv.derivative("A")
def inv_grad(grad: Array, out: Array) -> Array:
    return -out.mT @ grad @ out.mT


@answers(np.linalg.det)
@method
@op(sample=_either_sign)
def det(A: Array) -> Array:
    """The determinant."""
    return np.linalg.det(A)


@det.derivative("A")
def det_grad(grad: Array, A: Array) -> Array:
    return grad[..., None, None] * backend.cofactor(A)


@answers(backend.cofactor)
@op(sample=_either_sign)
def _cofactor(A: Array) -> Array:
    return backend.cofactor(A)


@_cofactor.derivative("A")
def cofactor_grad(grad: Array, A: Array, out: Array) -> Array:
    inverse = backend.inv(A).mT
    return np.sum(grad * out, axis=(-2, -1), keepdims=True) * inverse - inverse @ grad.mT @ out


@op(sample=_either_sign)
def _logabsdet(A: Array) -> Array:
    return np.linalg.slogdet(A)[1]


@_logabsdet.derivative("A")
def logabsdet_grad(grad: Array, A: Array) -> Array:
    return grad[..., None, None] * backend.inv(A).mT


class LogDeterminant(NamedTuple):
    """det = sign * exp(logabsdet)"""

    sign: Tensor
    logabsdet: Tensor


@method
def slogdet(A: Tensor) -> LogDeterminant:
    """The sign of the determinant and the log of its size, which cannot overflow."""
    return LogDeterminant(wrap(backend.primitives.slogdet(A._array, 0)), _logabsdet(A))


@answers(backend.primitives.slogdet)
def _slogdet_part(A: Tensor, part: int) -> Tensor:
    return slogdet(A)[part]


@answers(backend.cholesky)
@op(sample=lambda draw: (well_conditioned(draw, "(...,n,n)"),))
def _cholesky(A: Array) -> Array:
    return backend.cholesky((A + A.mT) / 2)  # so both triangles count, as they do in the rule


@_cholesky.derivative("A")
def cholesky_grad(grad: Array, out: Array) -> Array:
    inverse = backend.inv(out)
    return inverse.mT @ mirrored(out.mT @ grad) @ inverse / 2


def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular L with L @ L.T = A, for a symmetric positive definite A."""
    return _cholesky(symmetric(A.mT)).mT if upper else _cholesky(symmetric(A))


inverse = inv
