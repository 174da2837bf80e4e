"""Normalisation: (input - mean) / sqrt(variance + eps) * weight + bias, over chosen axes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...backend import Array, Shape, same_device, total
from ...backend.shortcuts import plus_bias, total_of_products
from ...core.op import op
from ...core.tensor import Tensor, wrap
from ...ops.grad_modes import no_grad
from ...ops.reductions import _count
from .precision import sums_in_float32


def _mean(x: Array, axes: Shape) -> Array:
    return total(x, axes, True) / _count(x.shape, axes)


@op
def _centre(input: Array, axes: Shape) -> Array:
    return input - _mean(input, axes)


@_centre.derivative("input")
def centre_grad(grad: Array, axes: Shape) -> Array:
    return grad - _mean(grad, axes)


@op
def _mean_square(input: Array, axes: Shape) -> Array:
    """The variance of centred values. mean(x ** 2) - mean(x) ** 2 would lose its digits."""
    return total_of_products(input, input, axes) / _count(input.shape, axes)


@_mean_square.derivative("input")
def mean_square_grad(grad: Array, input: Array, axes: Shape) -> Array:
    return input * (2 * grad / _count(input.shape, axes))


@op
def _affine(input: Array, weight: Array, bias: Array, axes: Shape) -> Array:
    """input * weight + bias, where the last two are the same all along `axes`."""
    return plus_bias(input * weight, bias)


@_affine.derivative("input")
def affine_grad_input(grad: Array, weight: Array) -> Array:
    return grad * weight


@_affine.derivative("weight")
def affine_grad_weight(grad: Array, input: Array, axes: Shape) -> Array:
    return total_of_products(grad, input, axes)  # in one pass, where `*` would leave a second


@_affine.derivative("bias")
def affine_grad_bias(grad: Array) -> Array:
    return grad


def over_rms(input: Tensor, axes: Shape, eps: float) -> Tensor:
    """input / sqrt(mean(input ** 2) + eps), with the mean over `axes`."""
    return _affine(input, (_mean_square(input, axes) + eps).rsqrt(), None, axes)


def standardized(input: Tensor, axes: Shape, eps: float) -> Tensor:
    """`input` with a mean of 0 and a variance of 1 over `axes`."""
    return over_rms(_centre(input, axes), axes, eps)


def affine(input: Tensor, weight: Tensor | None, bias: Tensor | None, axes: Shape) -> Tensor:
    """input * weight + bias. Either may be missing, and both are broadcast along `axes`."""
    if weight is None:
        return input if bias is None else input + bias
    return _affine(input, weight, bias, axes)


def _follow(running: Tensor | None, batch: Array, momentum: Any) -> None:
    """Move a running statistic `momentum` of the way to that of the batch."""
    if running is not None:
        rate = momentum._array if isinstance(momentum, Tensor) else momentum
        running.copy_(wrap(running._array * (1 - rate) + batch.reshape(-1) * rate))


def _check(name: str, input: Tensor, found: Shape, *tensors: Tensor | None) -> None:
    for tensor in tensors:
        if tensor is not None and tensor.shape != found:
            raise ValueError(f"{name} has {tensor.shape} features, but {input.shape} has {found}")


@sums_in_float32
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each example over its last axes, which have `normalized_shape`."""
    first, last = _split_axes("layer_norm", input, tuple(normalized_shape), weight, bias)
    return affine(standardized(input, last, eps), weight, bias, first)


@sums_in_float32
def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """`layer_norm` that subtracts no mean. By default `eps` is the precision of the dtype."""
    first, last = _split_axes("rms_norm", input, tuple(normalized_shape), weight)
    eps = float(np.finfo(input.dtype).eps) if eps is None else eps
    return affine(over_rms(input, last, eps), weight, None, first)


def _split_axes(name: str, input: Tensor, shape: Shape, *tensors: Any) -> tuple[Shape, Shape]:
    """The first axes of `input`, and the last ones, which must have this shape."""
    if input.shape[-len(shape) :] != shape:
        raise ValueError(f"{name} takes a shape that ends in {shape}, not {input.shape}")
    _check(name, input, shape, *tensors)
    axes = tuple(range(input.ndim))
    return axes[: -len(shape)], axes[-len(shape) :]


@sums_in_float32
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each group of channels (axis 1) of each example, over those and all later axes."""
    if input.ndim < 2 or num_groups < 1 or input.shape[1] % num_groups:
        raise ValueError(f"axis 1 of {input.shape} does not split into {num_groups} groups")
    _check("group_norm", input, input.shape[1:2], weight, bias)
    groups = (num_groups, input.shape[1] // num_groups)
    centred = _centre(input.reshape(len(input), *groups, math.prod(input.shape[2:])), (2, 3))
    scale = (_mean_square(centred, (2, 3)) + eps).rsqrt()
    scale = scale if weight is None else scale * weight.reshape(*groups, 1)
    shift = None if bias is None else bias.reshape(*groups, 1)
    return _affine(centred, scale, shift, (3,)).reshape(input.shape)


@sums_in_float32
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel (axis 1) over all other axes.

    Training uses the batch's own statistics, and moves the running ones `momentum` of the way
    towards them. Evaluation uses the running ones.
    """
    same_device("batch_norm", input, running_mean, running_var)
    _check("batch_norm", input, input.shape[1:2], running_mean, running_var, weight, bias)
    axes = (0, *range(2, input.ndim))
    count = _count(input.shape, axes)

    def spread(x: Tensor) -> Tensor:
        return x.reshape(1, -1, *[1] * (input.ndim - 2))

    if training:
        if count < 2:
            raise ValueError(
                f"batch_norm needs more than 1 value per channel to train, and got shape "
                f"{input.shape}: call model.eval() first, or give the loader drop_last=True"
            )
        centred = _centre(input, axes)
        variance = _mean_square(centred, axes)
        with no_grad(), np.errstate(all="ignore"):
            _follow(running_mean, _mean(input._array, axes), momentum)
            _follow(running_var, variance._array * (count / (count - 1)), momentum)
    elif running_mean is None or running_var is None:
        raise ValueError("batch_norm needs running_mean and running_var, or training=True")
    else:
        centred, variance = input - spread(running_mean), spread(running_var)
    scale = (variance.to(centred.dtype) + eps).rsqrt()
    scale = scale if weight is None else scale * spread(weight)
    return _affine(centred, scale, None if bias is None else spread(bias), axes)


@sums_in_float32
def normalize(input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Tensor:
    """input / max(norm(input), eps) along `dim`: vectors of length 1."""
    return input / input.norm(p, dim, keepdim=True).clamp(min=eps)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """sum(x1 * x2) / (norm(x1) * norm(x2)) along `dim`, where each norm is at least `eps`."""
    shape = np.broadcast_shapes(x1.shape, x2.shape)

    def unit(x: Tensor) -> Tensor:
        x = x.reshape((1,) * (len(shape) - x.ndim) + x.shape)  # so that `dim` is the same in both
        return normalize(x if not shape or x.size(dim) > 1 else x.expand(shape), 2, dim, eps)

    return (unit(x1) * unit(x2)).sum(dim)
