"""Matrix products, on cuBLAS. It reads matrices where they lie, which `cupy.matmul` does not."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .... import backend
from ...kernels.lowering import Lowering
from ...kernels.statements import Product, View

SMALL = 2048  # multiplications, below which loops that fuse are quicker than a launch of its own
FEW = 16  # results, up to which a product is a few long sums, and our reductions keep their digits
ONE_AND_ZERO = {code: np.array([1, 0], code) for code in "fd"}


def multiply(to: Lowering, a: View, b: View, out: View) -> None:
    """out = a @ b"""
    if a.shape[-1] == 1 or out.array.size <= FEW or out.array.size * a.shape[-1] <= SMALL:
        to.multiply_by_loops(a, b, out)
        return
    operands = [x.spread(out.shape[:-2] + x.shape[-2:]) for x in (a, b)]
    to.statements.append(Product(out, [x if _suits(x) else to.copy(x) for x in operands]))


def _suits(x: View) -> bool:
    in_memory = x.buffer.array.size > 1
    return in_memory and _layout(x) is not None and _batch_stride(x) is not None


def _layout(x: View) -> tuple[int, int] | None:
    """Whether a matrix is stored by rows, where cuBLAS expects columns, and how far apart."""
    (rows, columns), (down, across) = x.shape[-2:], x.strides[-2:]
    if (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return 0, max(across, rows)
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return 1, max(down, columns)
    return None


def _batch_stride(x: View) -> int | None:
    """The step from each matrix to the next, if it is always the same."""
    axes = [(n, stride) for n, stride in zip(x.shape[:-2], x.strides) if n > 1]
    even = all(outer == n * inner for (_, outer), (n, inner) in zip(axes, axes[1:]))
    step = axes[-1][1] if axes else 0
    return step if even and step >= 0 else None


def bind(product: Product, address: Callable[[View], Callable[[], int]]) -> Callable[[], None]:
    """The call to cuBLAS. `address(view)()` is where a view starts at that time."""
    cuda, views = backend.module("cuda").cuda, [*product.sources, product.target]
    if _layout(product.target)[0]:  # type: ignore[index]
        views = [x.seen(np.swapaxes, -1, -2) for x in (views[1], views[0], views[2])]
    a, b, out = views
    layouts: list[Any] = [_layout(x) for x in views]
    (flip_a, lda), (flip_b, ldb), (_, ldc) = layouts
    (step_a, step_b, step_c), (at_a, at_b, at_c) = map(_batch_stride, views), map(address, views)
    one = ONE_AND_ZERO[out.dtype.char].ctypes.data
    start = flip_a, flip_b, *out.shape[-2:], a.shape[-1], one
    zero, count = one + out.dtype.itemsize, math.prod(out.shape[:-2])
    gemm = getattr(cuda.cublas, f"{'s' if out.dtype == np.float32 else 'd'}gemmStridedBatched")

    def call() -> None:
        operands = at_a(), lda, step_a, at_b(), ldb, step_b
        gemm(cuda.get_cublas_handle(), *start, *operands, zero, at_c(), ldc, step_c, count)

    return call
