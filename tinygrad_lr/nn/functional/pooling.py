"""Pooling: one number for each window of an image."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...backend import Array, Shape, arange, cast, full, keep, on_axis, total
from ...backend.sliding import Window, batch_first, batch_last, fold, packed, unfold
from ...core.op import apply, op
from ...core.tensor import Tensor
from ...ops.joining import stack
from ...ops.windows import pad
from .convolution import Sizes, check_numbers, per_axis
from .precision import sums_in_float32


def _lowest(x: Array) -> float:
    return -math.inf if x.dtype.kind == "f" else int(np.iinfo(x.dtype).min)


def _first_winners(input: Array, size: Shape, window: Window) -> Array:
    """Which element of each window is the first to hold its maximum, laid out as by `unfold`."""
    parts, count = unfold(input, size, window, fill=_lowest(input)), math.prod(size)
    winners = (parts == np.max(parts, axis=(1, 2), keepdims=True)) | np.isnan(parts)
    # Number the elements downwards, with 0 for padding, and find the highest among the winners.
    numbers = cast(count - arange(count, input), np.min_scalar_type(count))
    numbers = numbers.reshape((*size, 1, 1, 1))
    if any(map(any, window[1])):
        inside = full(input, (1, 1, *input.shape[2:]), 1, numbers.dtype)
        numbers = numbers * unfold(inside, size, window)
    ranks = winners * numbers
    return ranks == np.max(ranks, axis=(1, 2), keepdims=True)


@op(integers=True, stops="only the largest element of each window gets a gradient")
def _max_pool(input: Array, size: Shape, window: Window) -> Array:
    return batch_first(np.max(unfold(input, size, window, fill=_lowest(input)), axis=(1, 2)))


@_max_pool.derivative("input")
def max_pool_grad(grad: Array, input: Array, size: Shape, window: Window) -> Array:
    """grad * wins_its_window(input)"""
    winners = _first_winners(input, size, window)
    return fold(keep(packed(batch_last(grad))[:, None, None], winners), input.shape, window)


@op
def _sum_pool(input: Array, size: Shape, window: Window) -> Array:
    return batch_first(total(unfold(input, size, window), (1, 2), False))


@_sum_pool.derivative("input")
def sum_pool_grad(grad: Array, input_shape: Shape, size: Shape, window: Window) -> Array:
    grad = packed(batch_last(grad))
    parts = np.broadcast_to(grad[:, None, None], (grad.shape[0], *size, *grad.shape[1:]))
    return fold(parts, input_shape, window)


def _check_images(input: Tensor) -> None:
    if input.ndim not in (3, 4):
        raise ValueError(f"pooling takes (batch, channels, height, width), not {input.shape}")


def _check_floats(input: Tensor) -> None:
    if not input.is_floating_point():
        raise TypeError(f"average pooling takes floats, not {input.dtype}: convert with .float()")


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


@sums_in_float32
def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest value in each window. Padding never wins, and of equal values the first does."""
    check_numbers("max pooling", input)
    size, window = _window(input, kernel_size, stride, padding, dilation, ceil_mode)
    return _pool(_max_pool, input, size, window)


@sums_in_float32
def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window. Padding counts as zeros, or not at all."""
    _check_floats(input)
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


@sums_in_float32
def adaptive_avg_pool2d(input: Tensor, output_size: Any) -> Tensor:
    """The means of windows that are chosen to give `output_size`. None keeps an axis as it is."""
    _check_floats(input)
    return _adaptive(input, output_size, Tensor.mean)


def adaptive_max_pool2d(input: Tensor, output_size: Any) -> Tensor:
    """The largest values in the windows of `adaptive_avg_pool2d`."""
    return _adaptive(input, output_size, lambda x, axis: x.max(axis).values)


def _adaptive(input: Tensor, output_size: Any, pool: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Pool along the rows, and then along the columns."""
    _check_images(input)
    wanted = output_size if isinstance(output_size, (tuple, list)) else (output_size,) * 2
    wanted = [
        n if count is None else count for n, count in zip(input.shape[-2:], wanted, strict=True)
    ]
    height, width = per_axis("output_size", wanted, 2)
    for axis, count in ((input.ndim - 1, width), (input.ndim - 2, height)):
        n = input.shape[axis]
        if n % count == 0:
            input = pool(input.unflatten(axis, (count, n // count)), axis + 1)
        else:
            spans = [slice(i * n // count, math.ceil((i + 1) * n / count)) for i in range(count)]
            input = stack([pool(input[on_axis(axis, span)], axis) for span in spans], axis)
    return input


# A sequence is pooled as an image that is one pixel high.


def _as_image(input: Tensor) -> Tensor:
    if input.ndim not in (2, 3):
        raise ValueError(f"1-D pooling takes (batch, channels, length), not {input.shape}")
    return input.unsqueeze(-2)


def _along_row(kernel_size: Sizes, stride: Sizes | None, padding: Sizes) -> tuple[Shape, ...]:
    size = per_axis("kernel_size", kernel_size, 1)
    step = per_axis("stride", stride or size, 1)
    return (1, *size), (1, *step), (0, *per_axis("padding", padding, 1, 0))


def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """`max_pool2d` for (batch, channels, length)."""
    size, step, margin = _along_row(kernel_size, stride, padding)
    return max_pool2d(_as_image(input), size, step, margin, dilation, ceil_mode).squeeze(-2)


def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """`avg_pool2d` for (batch, channels, length)."""
    size, step, margin = _along_row(kernel_size, stride, padding)
    means = avg_pool2d(_as_image(input), size, step, margin, ceil_mode, count_include_pad)
    return means.squeeze(-2)


def adaptive_avg_pool1d(input: Tensor, output_size: Sizes) -> Tensor:
    """`adaptive_avg_pool2d` for (batch, channels, length)."""
    size = (1, *per_axis("output_size", output_size, 1))
    return adaptive_avg_pool2d(_as_image(input), size).squeeze(-2)


def adaptive_max_pool1d(input: Tensor, output_size: Sizes) -> Tensor:
    """`adaptive_max_pool2d` for (batch, channels, length)."""
    size = (1, *per_axis("output_size", output_size, 1))
    return adaptive_max_pool2d(_as_image(input), size).squeeze(-2)
