"""Windows that slide over images, and the three sums that a convolution and its gradients are.

Each sum is one matrix product, with a column for each window. The work is done with the batch as
the last axis in memory, so that copying windows moves long runs of numbers. Results are transposed
views with the usual shape. Elementwise ops keep that order, so the next layer gets it for free.
"""

import functools
import math
import operator

import numpy as np

from .dispatch import Array, Shape
from .layout import keeping_order
from .primitives import has_short_runs, overlap, whole_runs, windows
from .shortcuts import SMALL_PRODUCT, placed, plain

Padding = tuple[tuple[int, int], ...]  # (before, after) for each axis that the window slides on
Window = tuple[Shape, Padding, Shape]  # how it moves: stride, padding and dilation

CACHED = 1 << 20  # elements of windows that NumPy copies at a time, so that they stay in the cache


def batch_last(x: Array) -> Array:
    """(batch, channels, ...) as (channels, ..., batch)."""
    return np.transpose(x, (*range(1, x.ndim), 0))


def batch_first(x: Array) -> Array:
    """The reverse of `batch_last`."""
    return keeping_order(np.transpose(x, (x.ndim - 1, *range(x.ndim - 1))))


def packed(x: Array) -> Array:
    """`x` with its elements in order in memory. It is copied only if they are not."""
    if has_short_runs(x):
        return np.ascontiguousarray(whole_runs(x)).view(x.dtype)
    return x.reshape((math.prod(x.shape),)).reshape(x.shape)


def _frame(shape: Shape, padding: Padding) -> tuple[Shape, tuple[slice, ...]]:
    """The padded lengths of an input of `shape`, and where it lies in them, after the channels."""
    sides = list(zip(shape[2:], padding))
    inside = [slice(before, before + n) for n, (before, _) in sides]
    return tuple(n + sum(pair) for n, pair in sides), (slice(None), *inside)


def _padded(x: Array, padding: Padding, fill: float = 0) -> Array:
    """`x` in a frame of `fill`, with the batch last."""
    if not any(map(any, padding)):
        return packed(batch_last(x))
    lengths, inside = _frame(x.shape, padding)
    return packed(placed(batch_last(x), (x.shape[1], *lengths, x.shape[0]), inside, fill))


def _windows(x: Array, size: Shape, window: Window, fill: float = 0) -> Array:
    stride, padding, dilation = window
    return windows(_padded(x, padding, fill), 1, size, stride, dilation)


def unfold(x: Array, size: Shape, window: Window, fill: float = 0) -> Array:
    """Every window of the padded input, as (channels, *size, *positions, batch)."""
    return packed(_windows(x, size, window, fill))


def fold(parts: Array, shape: Shape, window: Window) -> Array:
    """The gradient of `unfold`: add each window back in its place in an input of `shape`."""
    stride, padding, dilation = window
    lengths, inside = _frame(shape, padding)
    return batch_first(overlap(parts, 1, lengths, stride, dilation)[inside])


def _matrices(x: Array, groups: int, row_axes: int = 1) -> Array:
    """One matrix for each group of channels, with the first `row_axes` axes as its rows."""
    rows, columns = math.prod(x.shape[:row_axes]), math.prod(x.shape[row_axes:])
    return packed(x).reshape((groups, rows // groups, columns))


def _cut(x: Array, axis: int, length: int) -> list[Array]:
    """`x` in pieces of `length` along `axis`."""
    if length >= x.shape[axis]:
        return [x]
    return np.split(x, range(length, x.shape[axis], length), axis)


def _rows_at_once(parts: Array, axis: int, elements: int, other: Array) -> int:
    """How many rows of windows hold about `elements`. Only NumPy works in pieces."""
    if not (plain(parts, other) and parts.size):
        return parts.shape[axis]
    return max(1, elements * parts.shape[axis] // parts.size)


def _row_by_row(weight: Array, input: Array, window: Window) -> Array:
    """A convolution with a few filters, where copying the windows would cost more than the product.

    Each row of a filter counts as a filter, so that windows are one row high, and the results of
    the rows are added afterwards.
    """
    (stride, padding, dilation), (filters, _, height, width) = window, weight.shape
    strips = windows(_padded(input, padding), 1, (1, width), (1, stride[1]), dilation)
    rows = _matrices(np.moveaxis(weight, 2, 0), 1, 2) @ _matrices(strips, 1, 3)
    rows = rows.reshape((height * filters, *strips.shape[3:]))
    rows = windows(rows, 1, (height,), stride[:1], dilation[:1])
    first, second, *others = (rows[i * filters : (i + 1) * filters, i] for i in range(height))
    return batch_first(functools.reduce(operator.iadd, others, first + second))


def _to_outputs(weight: Array, input: Array, _: Shape, window: Window, groups: int) -> Array:
    if plain(weight, input) and weight.ndim == 4 and groups == window[0][0] == 1:
        filters, channels, height, _width = weight.shape
        if height > 1 and filters <= min(channels, 32) and CACHED // 16 < input.size < CACHED:
            return _row_by_row(weight, input, window)
    parts, axes = _windows(input, weight.shape[2:], window), weight.ndim - 1
    matrix = _matrices(weight, groups)
    pieces = [
        (matrix @ _matrices(piece, groups, axes)).reshape((weight.shape[0], *piece.shape[axes:]))
        for piece in _cut(parts, axes, _rows_at_once(parts, axes, CACHED, weight))
    ]
    return batch_first(pieces[0] if len(pieces) == 1 else np.concatenate(pieces, 1))


def _to_inputs(weight: Array, grad: Array, shape: Shape, window: Window, groups: int) -> Array:
    (stride, padding, dilation), size = window, weight.shape[2:]
    reach = [gap * (k - 1) for gap, k in zip(dilation, size)]
    margins = tuple((n - before, n - after) for n, (before, after) in zip(reach, padding))
    few = weight.shape[0] <= 2 * shape[1]
    if plain(weight, grad) and few and max(stride) == 1 and min(map(min, margins)) >= 0:
        # Sliding the flipped filters over the gradient is quicker than adding windows back.
        flipped = np.flip(weight, tuple(range(2, weight.ndim)))
        flipped = flipped.reshape((groups, weight.shape[0] // groups, *weight.shape[1:]))
        flipped = flipped.swapaxes(1, 2).reshape((shape[1], weight.shape[0] // groups, *size))
        return _to_outputs(flipped, grad, shape, (stride, margins, dilation), groups)
    return _added_back(weight, batch_last(grad), shape, window, groups)


def _added_back(weight: Array, grad: Array, shape: Shape, window: Window, groups: int) -> Array:
    """Spread each gradient over its window, and add the windows. NumPy takes a band at a time."""
    (stride, padding, dilation), size = window, weight.shape[2:]
    filters = _matrices(weight, groups).mT

    def spread(piece: Array) -> Array:
        rows = _matrices(piece, groups)
        parts = filters * rows if rows.shape[1] == 1 else filters @ rows  # * is the quicker
        return parts.reshape((shape[1], *size, *piece.shape[1:]))

    elements = shape[1] * math.prod(size) * math.prod(grad.shape[1:])
    if not plain(weight, grad) or elements <= 4 * CACHED:
        return fold(spread(grad), shape, window)
    (lengths, inside), count = _frame(shape, padding), max(1, CACHED * grad.shape[1] // elements)
    frame = np.zeros((shape[1], *lengths, shape[0]), grad.dtype)
    for i, piece in enumerate(_cut(grad, 1, count)):
        top = i * count * stride[0]
        height = (piece.shape[1] - 1) * stride[0] + (size[0] - 1) * dilation[0] + 1
        band = frame[:, top : top + height]
        band += overlap(spread(piece), 1, band.shape[1:-1], stride, dilation)
    return batch_first(frame[inside])


def _to_weights(grad: Array, input: Array, shape: Shape, window: Window, groups: int) -> Array:
    # The windows are many times larger than the input, so they are made again and not saved.
    parts, axes, grad = _windows(input, shape[2:], window), input.ndim - 1, batch_last(grad)
    tiny = math.prod(shape) <= 512  # BLAS is slow on a long product with so small a result
    rows = _rows_at_once(parts, axes, SMALL_PRODUCT // max(shape[0], 1) if tiny else CACHED, grad)
    shares = _cut(_matrices(grad, groups), 2, rows * math.prod(grad.shape[2:]))
    pieces = zip(_cut(parts, axes, rows), shares)
    sums = (_matrices(piece, groups, axes) @ share.mT for piece, share in pieces)
    return functools.reduce(operator.add, sums).mT.reshape(shape)


SUMS = {
    "o c k, n c p+k -> n o p": _to_outputs,
    "o c k, n o p -> n c p+k": _to_inputs,
    "n o p, n c p+k -> o c k": _to_weights,
}


def sliding_sum(
    equation: str, a: Array, b: Array, window: Window, groups: int, shape: Shape = ()
) -> Array:
    """As in `np.einsum`: multiply `a` and `b`, and sum over the indices that the result lacks.

    The equation is one of `SUMS`. Its indices are the example n, the filter o, the channel c, the
    window's position p, and the offset k in it. p+k is a place in the padded input: in full,
    p * stride + k * dilation. The last two sums must be told their result's `shape`.
    """
    return SUMS[equation](a, b, shape, window, groups)
