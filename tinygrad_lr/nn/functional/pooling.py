"""Pooling: one number for each window of an image."""

import math
from typing import Any

import numpy as np

from ...backend import Array, Shape, arange, cast, keep, total
from ...core.op import apply, op
from ...core.tensor import Tensor
from ...ops.shapes import cat, pad
from .convolution import Sizes, Window, batch_first, batch_last, fold, packed, per_axis, unfold


@op
def _max_pool(input: Array, size: Shape, window: Window) -> Array:
    return batch_first(np.max(unfold(input, size, window, fill=-math.inf), axis=(1, 2)))


@_max_pool.derivative("input")
def _(grad: Array, input: Array, size: Shape, window: Window, out: Array) -> Array:
    parts, count = unfold(input, size, window, fill=-math.inf), math.prod(size)
    winners = (parts == batch_last(out)[:, None, None]) | np.isnan(parts)
    # Of equal winners the first takes the gradient: number them downwards, and find the highest.
    countdown = cast(count - arange(count, input), np.min_scalar_type(count))
    ranks = winners * countdown.reshape((*size, 1, 1, 1))
    first = ranks == np.max(ranks, axis=(1, 2), keepdims=True)
    return fold(keep(packed(batch_last(grad))[:, None, None], first), input.shape, window)


@op
def _sum_pool(input: Array, size: Shape, window: Window) -> Array:
    return batch_first(total(unfold(input, size, window), (1, 2), False))


@_sum_pool.derivative("input")
def _(grad: Array, input_shape: Shape, size: Shape, window: Window) -> Array:
    grad = packed(batch_last(grad))
    parts = np.broadcast_to(grad[:, None, None], (grad.shape[0], *size, *grad.shape[1:]))
    return fold(parts, input_shape, window)


def _check_images(input: Tensor) -> None:
    if input.ndim not in (3, 4):
        raise ValueError(f"pooling takes (batch, channels, height, width), not {input.shape}")


def _window(
    input: Tensor, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> tuple[Shape, Window]:
    """The size of the window, and its (stride, padding, dilation)."""
    _check_images(input)
    size, stride = per_axis("kernel_size", size, 2), per_axis("stride", stride or size, 2)
    dilation, sides = per_axis("dilation", dilation, 2), []
    margins = per_axis("padding", padding, 2, 0)
    for n, k, step, gap, margin in zip(input.shape[-2:], size, stride, dilation, margins):
        if 2 * margin > k:
            raise ValueError(f"padding {padding} must be at most half of the window, {size}")
        last = n + 2 * margin - gap * (k - 1) - 1  # where the last whole window could start
        extra = -last % step  # ceil_mode adds a window that overhangs, if it starts in the image
        sides.append((margin, margin + extra * (ceil_mode and last + extra < n + margin)))
    return size, (stride, tuple(sides), dilation)


def _pool(pool: Any, input: Tensor, size: Shape, window: Window) -> Tensor:
    if input.ndim == 3:
        return apply(pool, (input[None], size, window))[0]
    return apply(pool, (input, size, window))


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest value in each window. Padding never wins, and of equal values the first does."""
    size, window = _window(input, kernel_size, stride, padding, dilation, ceil_mode)
    return _pool(_max_pool, input, size, window)


def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window. Padding counts as zeros, or not at all."""
    size, window = _window(input, kernel_size, stride, padding, 1, ceil_mode)
    sums = _pool(_sum_pool, input, size, window)
    if count_include_pad and not ceil_mode:
        return sums / math.prod(size)
    # Some windows hold fewer values than others, so count them by pooling ones.
    (top, bottom), (left, right) = window[1]
    ones = sums.new_ones((1, *input.shape[-2:]))
    ones = pad(ones, (left, left, top, top), value=float(count_include_pad))
    overhang = ((0, bottom - top), (0, right - left))
    return sums / _pool(_sum_pool, ones, size, (window[0], overhang, window[2]))


def adaptive_avg_pool2d(input: Tensor, output_size: Any) -> Tensor:
    """The means of windows that are chosen to give `output_size`. None keeps an axis as it is."""
    _check_images(input)
    wanted = output_size if isinstance(output_size, (tuple, list)) else (output_size,) * 2
    wanted = [
        n if count is None else count for n, count in zip(input.shape[-2:], wanted, strict=True)
    ]
    for axis, count in enumerate(per_axis("output_size", wanted, 2), input.ndim - 2):
        shape, n = input.shape, input.shape[axis]
        if n % count == 0:
            input = input.reshape(*shape[:axis], count, n // count, *shape[axis + 1 :])
            input = input.mean(axis + 1)
        else:
            spans = [slice(i * n // count, math.ceil((i + 1) * n / count)) for i in range(count)]
            before = (slice(None),) * axis
            input = cat([input[(*before, span)].mean(axis, True) for span in spans], axis)
    return input
