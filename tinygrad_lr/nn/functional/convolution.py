"""Convolution: each filter slides over the input, and gives a weighted sum of every window.

In the equations, n is the example, o the filter, c the channel, p the position of the window and
k the offset in it.
"""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...backend import Array, Shape
from ...backend.shortcuts import plus_bias
from ...backend.sliding import Window, sliding_sum
from ...core.op import apply, op
from ...core.tensor import Tensor
from .precision import sums_in_float32

Sizes = int | Sequence[int]


def per_axis(name: str, sizes: Any, axes: int, least: int = 1) -> Shape:
    """One size for all axes, or one for each, as a tuple."""
    given = tuple(map(operator.index, sizes if isinstance(sizes, (tuple, list)) else [sizes]))
    if len(given) not in (1, axes) or min(given) < least:
        raise ValueError(f"{name} must be 1 or {axes} integers of at least {least}, not {sizes}")
    return given * (axes // len(given))


@op(integers=True)
def _convolution(input: Array, weight: Array, bias: Array, window: Window, groups: int) -> Array:
    out = sliding_sum("o c k, n c p+k -> n o p", weight, input, window, groups)
    return out if bias is None else plus_bias(out, bias.reshape((-1, *[1] * (out.ndim - 2))))


@_convolution.derivative("input")
def convolution_grad_input(
    grad: Array, input_shape: Shape, weight: Array, window: Window, groups: int
) -> Array:
    """sum(weight[o, c, k] * grad[n, o, (i - k * dilation) / stride], over=(o, k))

    Each input [n, c, i] gets weight * grad from every window that held it.
    """
    return sliding_sum("o c k, n o p -> n c p+k", weight, grad, window, groups, input_shape)


@_convolution.derivative("weight")
def convolution_grad_weight(
    grad: Array, input: Array, weight_shape: Shape, window: Window, groups: int
) -> Array:
    """sum(grad[n, o, p] * input[n, c, p * stride + k * dilation], over=(n, p))

    Each weight [o, c, k] gets grad * the input that it met, from every window of every example.
    """
    return sliding_sum("n o p, n c p+k -> o c k", grad, input, window, groups, weight_shape)


@_convolution.derivative("bias")
def convolution_grad_bias(grad: Array) -> Array:
    return np.moveaxis(grad, 1, -1)  # with the filters last, the bias was broadcast to this


@op(integers=True)
def _transposed_convolution(
    input: Array, weight: Array, shape: Shape, window: Window, groups: int
) -> Array:
    return sliding_sum("o c k, n o p -> n c p+k", weight, input, window, groups, shape)


@_transposed_convolution.derivative("input")
def transposed_convolution_grad_input(
    grad: Array, weight: Array, window: Window, groups: int
) -> Array:
    """sum(weight[o, c, k] * grad[n, c, p * stride + k * dilation], over=(c, k))"""
    return sliding_sum("o c k, n c p+k -> n o p", weight, grad, window, groups)


@_transposed_convolution.derivative("weight")
def transposed_convolution_grad_weight(
    grad: Array, input: Array, weight_shape: Shape, window: Window, groups: int
) -> Array:
    """sum(input[n, o, p] * grad[n, c, p * stride + k * dilation], over=(n, p))"""
    return sliding_sum("n o p, n c p+k -> o c k", input, grad, window, groups, weight_shape)


def check_numbers(name: str, input: Tensor) -> None:
    """Refuse booleans, whose sum would be a logical or."""
    if input.dtype.kind == "b":
        raise TypeError(f"{name} takes numbers, not booleans: convert with .float()")


@sums_in_float32
def convolve(
    input: Tensor,
    axes: int,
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
    check_numbers(f"conv{axes}d", input)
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
    return convolve(input, 1, weight, *args, **kwargs)


def conv2d(input: Tensor, weight: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`convolve` over (batch, channels, height, width), with the options of `conv1d`."""
    return convolve(input, 2, weight, *args, **kwargs)


@sums_in_float32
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
    check_numbers("conv_transpose2d", input)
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
    window = (steps, tuple(zip(cuts, cuts)), gaps)
    out = apply(_transposed_convolution, (batch, weight, shape, window, groups))
    out = out if bias is None else out + bias.reshape(shape[1], 1, 1)
    return out if input.ndim == 4 else out[0]
