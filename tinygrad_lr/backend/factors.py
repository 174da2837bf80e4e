"""Matrix factorisations. A primitive returns one array, so the factors travel side by side."""

import math

import numpy as np

from .dispatch import BROADCASTING, FALLIBLE, Array, Shape, primitive, trait


@trait(FALLIBLE)
@trait(BROADCASTING)
@primitive
def packed_factors(a: Array, name: str, options: tuple[object, ...]) -> Array:
    """What `np.linalg`'s function of this name returns, as one row for each matrix."""
    batch = a.shape[:-2]
    factors = getattr(np.linalg, name)(a, *options)
    rows = [x.reshape((*batch, math.prod(x.shape[len(batch) :]))) for x in factors]
    return np.concatenate(rows, -1)


def _unpacked(packed: Array, *shapes: Shape) -> tuple[Array, ...]:
    factors, start = [], 0
    for shape in shapes:
        end = start + math.prod(shape)
        factors.append(packed[..., start:end].reshape(packed.shape[:-1] + shape))
        start = end
    return tuple(factors)


def _sides(a: Array) -> tuple[int, int, int]:
    if a.ndim < 2:
        raise ValueError("it takes a matrix, or a batch of them")
    return a.shape[-2], a.shape[-1], min(a.shape[-2:])


def qr(a: Array, complete: bool = False) -> tuple[Array, ...]:
    """q with orthonormal columns and an upper triangular r, such that q @ r = a."""
    m, n, k = _sides(a)
    k, mode = (m, "complete") if complete else (k, "reduced")
    return _unpacked(packed_factors(a, "qr", (mode,)), (m, k), (k, n))


def eigh(a: Array) -> tuple[Array, ...]:
    """The eigenvalues of a symmetric matrix in rising order, and its eigenvectors as columns."""
    _, n, _ = _sides(a)
    return _unpacked(packed_factors(a, "eigh", ()), (n,), (n, n))


def svd(a: Array, full: bool = False) -> tuple[Array, ...]:
    """u, s and vh such that u * s @ vh = a. With `full`, u and vh are square."""
    m, n, k = _sides(a)
    shapes = [(m, m), (k,), (n, n)] if full else [(m, k), (k,), (k, n)]
    return _unpacked(packed_factors(a, "svd", (full,)), *shapes)
