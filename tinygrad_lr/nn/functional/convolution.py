"""Convolution as one matrix product: filters @ a column for each window of the input.

The work is done with the batch as the last axis in memory, so that copying windows moves long
runs of numbers. Results are transposed views with the usual shape. Elementwise ops keep that
order, so the next convolution or pooling gets it for free.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...backend import Array, Shape, assign, full, overlap, total, windows
from ...core.op import apply, op
from ...core.tensor import Tensor

Sizes = int | Sequence[int]
Padding = tuple[tuple[int, int], ...]  # (before, after) for each axis that the window slides on
Window = tuple[Shape, Padding, Shape]  # how it moves: stride, padding and dilation


def per_axis(name: str, sizes: Any, axes: int, least: int = 1) -> Shape:
    """One size for all axes, or one for each, as a tuple."""
    given = tuple(map(operator.index, sizes if isinstance(sizes, (tuple, list)) else [sizes]))
    if len(given) not in (1, axes) or min(given) < least:
        raise ValueError(f"{name} must be 1 or {axes} integers of at least {least}, not {sizes}")
    return given * (axes // len(given))


def batch_last(x: Array) -> Array:
    """(batch, channels, ...) as (channels, ..., batch)."""
    return np.transpose(x, (*range(1, x.ndim), 0))


def batch_first(x: Array) -> Array:
    """The reverse of `batch_last`."""
    return np.transpose(x, (x.ndim - 1, *range(x.ndim - 1)))


def packed(x: Array) -> Array:
    """`x` with its elements in order in memory. It is copied only if they are not."""
    return x.reshape((math.prod(x.shape),)).reshape(x.shape)


def _frame(shape: Shape, padding: Padding) -> tuple[Shape, tuple[slice, ...]]:
    """The padded lengths of an input of `shape`, and where it lies in them, after the channels."""
    sides = list(zip(shape[2:], padding))
    inside = [slice(before, before + n) for n, (before, _) in sides]
    return tuple(n + sum(pair) for n, pair in sides), (slice(None), *inside)


def unfold(x: Array, size: Shape, window: Window, fill: float = 0) -> Array:
    """Every window of the padded input, as (channels, *size, *positions, batch)."""
    (stride, padding, dilation), padded = window, batch_last(x)
    if any(map(any, padding)):
        lengths, inside = _frame(x.shape, padding)
        padded = assign(full(x, (x.shape[1], *lengths, x.shape[0]), fill, x.dtype), padded, inside)
    return packed(windows(packed(padded), 1, size, stride, dilation))


def fold(parts: Array, shape: Shape, window: Window) -> Array:
    """The gradient of `unfold`: add each window back in its place in an input of `shape`."""
    stride, padding, dilation = window
    lengths, inside = _frame(shape, padding)
    return batch_first(overlap(parts, 1, lengths, stride, dilation)[inside])


def _matrices(x: Array, groups: int, row_axes: int = 1) -> Array:
    """One matrix for each group of channels, with the first `row_axes` axes as its rows."""
    rows, columns = math.prod(x.shape[:row_axes]), math.prod(x.shape[row_axes:])
    return x.reshape((groups, rows // groups, columns))


@op
def _convolution(input: Array, weight: Array, bias: Array, window: Window, groups: int) -> Array:
    parts, axes = unfold(input, weight.shape[2:], window), weight.ndim - 1
    out = _matrices(weight, groups) @ _matrices(parts, groups, axes)
    out = out if bias is None else out + _matrices(bias, groups)
    return batch_first(out.reshape((weight.shape[0], *parts.shape[axes:])))


@_convolution.derivative("input")
def _spread(grad: Array, input_shape: Shape, weight: Array, window: Window, groups: int) -> Array:
    grad = batch_last(grad)
    filters, rows = _matrices(weight, groups).mT, _matrices(grad, groups)
    parts = filters * rows if rows.shape[1] == 1 else filters @ rows  # * is the quicker
    parts = parts.reshape((input_shape[1], *weight.shape[2:], *grad.shape[1:]))
    return fold(parts, input_shape, window)


@_convolution.derivative("weight")
def _(grad: Array, input: Array, weight_shape: Shape, window: Window, groups: int) -> Array:
    # The columns are many times larger than the input, so they are made again and not saved.
    columns = _matrices(unfold(input, weight_shape[2:], window), groups, input.ndim - 1)
    return (columns @ _matrices(batch_last(grad), groups).mT).mT.reshape(weight_shape)


@_convolution.derivative("bias")
def _(grad: Array) -> Array:
    return total(grad, (0, *range(2, grad.ndim)), False)


def convolve(
    axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """out[n, o, p] = bias[o] + sum(weight[o, c, k] * input[n, c, p * stride + k * dilation])

    `padding` is a number of zeros for each side, "valid" for none, or "same" to keep the size.
    With `groups`, each block of filters sees only its own block of channels.
    """
    if weight.ndim != axes + 2 or groups < 1 or len(weight) % groups:
        raise ValueError(f"a weight of {weight.shape} does not suit conv{axes}d, groups={groups}")
    if input.ndim - axes not in (1, 2) or input.shape[-axes - 1] != weight.shape[1] * groups:
        raise ValueError(
            f"conv{axes}d takes (batch, {weight.shape[1] * groups} channels, "
            f"{'length' if axes == 1 else 'height, width'}), not shape {input.shape}: "
            "check in_channels, and add a missing axis with unsqueeze()"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"{len(weight)} filters need a bias each, not shape {bias.shape}")
    steps, gaps = per_axis("stride", stride, axes), per_axis("dilation", dilation, axes)
    if padding == "same" and max(steps) == 1:
        extras = [gap * (size - 1) for gap, size in zip(gaps, weight.shape[2:])]
    elif isinstance(padding, str) and padding != "valid":
        raise ValueError(f"padding={padding!r}: expected numbers, 'valid', or 'same' at stride 1")
    else:
        extras = [2 * n for n in per_axis("padding", 0 if padding == "valid" else padding, axes, 0)]
    window = (steps, tuple((n // 2, n - n // 2) for n in extras), gaps)
    if input.ndim == weight.ndim:
        return apply(_convolution, (input, weight, bias, window, groups))
    return apply(_convolution, (input[None], weight, bias, window, groups))[0]


def conv1d(input: Tensor, weight: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`convolve` over (batch, channels, length), with bias, stride, padding, dilation, groups."""
    return convolve(1, input, weight, *args, **kwargs)


def conv2d(input: Tensor, weight: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`convolve` over (batch, channels, height, width), with the options of `conv1d`."""
    return convolve(2, input, weight, *args, **kwargs)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The gradient of `conv2d` as a forward pass: each pixel is spread over a window."""
    if weight.ndim != 4 or input.ndim not in (3, 4) or input.shape[-3] != len(weight):
        raise ValueError(
            f"with a weight of {weight.shape}, conv_transpose2d takes (batch, {len(weight)} "
            f"channels, height, width), not shape {input.shape}: check in_channels"
        )
    steps, gaps = per_axis("stride", stride, 2), per_axis("dilation", dilation, 2)
    cuts = per_axis("padding", padding, 2, 0)
    extras = per_axis("output_padding", output_padding, 2, 0)
    sides = zip(input.shape[-2:], weight.shape[2:], steps, gaps, cuts, extras)
    lengths = [(n - 1) * s + d * (k - 1) + 1 - 2 * cut + more for n, k, s, d, cut, more in sides]
    if min(lengths) < 1 or any(map(operator.ge, extras, steps)):
        raise ValueError(f"expected output_padding < stride and sizes above 0, but got {lengths}")
    batch = input if input.ndim == 4 else input[None]
    shape = (len(batch), weight.shape[1] * groups, *lengths)
    out = _spread(batch, shape, weight, (steps, tuple(zip(cuts, cuts)), gaps), groups)
    out = out if bias is None else out + bias.reshape(shape[1], 1, 1)
    return out if input.ndim == 4 else out[0]
