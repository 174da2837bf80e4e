"""How to compute a matrix product: by a loop, by one call to BLAS, or by many small ones."""

import math
import operator

import numpy as np

from ....backend import Shape
from ...kernels.lowering import Lowering
from ...kernels.statements import Product, Transpose, View, allocate
from . import blas, threads, transposes

SMALL = 2000  # multiplications, below which a call to BLAS costs more than a loop
SHORT = 8192  # elements in the matrix that the long side does not touch
PIECE = 1 << 19  # multiplications
FEW = 4  # matrices in a batch, above which the threads share the batch and not each product
LANES = 16


def multiply(to: Lowering, a: View, b: View, out: View) -> None:
    """out = a @ b"""
    rows, columns = out.shape[-2:]
    inner = a.shape[-1]
    if inner == 1 or rows * inner * columns <= SMALL * (LANES if min(rows, columns) == 1 else 1):
        to.multiply_by_loops(a, b, out)
    else:
        _on_blas(to, a, b, out)


def _on_blas(to: Lowering, a: View, b: View, out: View) -> None:
    *batch, rows, columns = out.shape
    inner = a.shape[-1]
    a, b = (x if blas.suits(x) else to.copy(x) for x in (a, b))
    if not batch and a.strides[1] == b.strides[0] == out.strides[1] == 1 and _is_middling(a, b):
        by_rows = allocate(b.shape, b.dtype)
        to.statements.append(Transpose(by_rows, [b]))
        b = by_rows
    a, b = (x.spread((*batch, *x.shape[-2:])) for x in (a, b))
    # Put first the axis of the batch that the threads can share best.
    best = max(range(len(batch)), key=lambda i: threads.parts_of(batch[i]), default=0)
    a, b, out = (x.seen(np.moveaxis, best, 0) for x in (a, b, out))
    batch = list(out.shape[:-2])
    longest, work = max(rows, inner, columns), rows * inner * columns
    parts = min(threads.count(), work // blas.PER_THREAD, longest // LANES) or 1
    # Each thread takes a stretch of the longest side, which is mostly the one that it wrote
    # itself. If the other sides are short, as in convolution, it goes in cache-sized pieces.
    share, short = longest // parts, work // longest
    piece = PIECE // short // LANES * LANES if short <= SHORT < longest * 8 else share
    split = parts, min(piece, share)
    if split == (1, longest) or math.prod(batch) > FEW:
        to.statements.append(Product(out, [a, b]))
        return
    for index in np.ndindex(*batch):
        x, y, z = (view.seen(operator.getitem, index) for view in (a, b, out))
        if longest == rows:
            x, y, z = (view.seen(np.transpose) for view in (y, x, z))
        along = _along_columns if longest in (rows, columns) else _along_inner
        along(to, x, y, z, split)


def _is_middling(a: View, b: View) -> bool:
    """OpenBLAS has quick kernels for this size in every layout but a layer's x @ W.T."""
    return min(*a.shape, *b.shape) >= transposes.SIDE and a.shape[0] * b.array.size <= 2 * PIECE


def _pieces(x: View, split: Shape) -> tuple[View, View]:
    """A matrix's columns as (thread, piece, rows, width), and the columns that are left over."""
    (rows, columns), (parts, width) = x.shape, split
    end = columns // (parts * width) * parts * width
    pieces = x.seen(lambda m: np.moveaxis(m[:, :end].reshape(rows, parts, -1, width), 0, 2))
    return pieces, x.seen(lambda m: m[:, end:])


def _along_columns(to: Lowering, a: View, b: View, out: View, split: Shape) -> None:
    (sources, rest), (targets, last) = _pieces(b, split), _pieces(out, split)
    to.statements.append(Product(targets, [a.spread((*sources.shape[:2], *a.shape)), sources]))
    if rest.array.size:
        to.statements.append(Product(last, [a, rest]))


def _along_inner(to: Lowering, a: View, b: View, out: View, split: Shape) -> None:
    """Each thread adds up its own pieces, and a last loop adds up the threads."""
    (left, left_rest), (right, right_rest) = _pieces(a, split), _pieces(b.seen(np.transpose), split)
    parts, count = left.shape[:2]
    sums = allocate((parts + 1 if left_rest.array.size else parts, *out.shape), out.dtype)
    targets = sums.seen(lambda x: x[:parts, None]).spread((parts, count, *out.shape))
    to.statements.append(Product(targets, [left, right.seen(lambda x: x.mT)]))
    if left_rest.array.size:
        to.statements.append(
            Product(sums.seen(lambda x: x[-1]), [left_rest, right_rest.seen(np.transpose)])
        )
    total = to.loop(allocate(out.shape, out.dtype), "copy", [sums], combine="add", initial=0)
    to.loop(out, "copy", [total], overwritten=True)
