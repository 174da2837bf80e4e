"""Normalisation: (input - mean) / sqrt(variance + eps) * weight + bias, over chosen axes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...backend import Array, Shape, same_device, total
from ...core.mode import no_grad
from ...core.op import op
from ...core.tensor import Tensor, wrap
from .precision import sums_in_float32


def _mean(x: Array, axes: Shape) -> Array:
    return total(x, axes, True) / math.prod([x.shape[axis] for axis in axes])


@op
def _centre(input: Array, axes: Shape) -> Array:
    return input - _mean(input, axes)


@_centre.derivative("input")
def _(grad: Array, axes: Shape) -> Array:
    return grad - _mean(grad, axes)


@op
def _mean_square(input: Array, axes: Shape) -> Array:
    """The variance of centred values. mean(x ** 2) - mean(x) ** 2 would lose its digits."""
    return _mean(input * input, axes)


@_mean_square.derivative("input")
def _(grad: Array, input: Array, axes: Shape) -> Array:
    return input * (2 * grad / math.prod([input.shape[axis] for axis in axes]))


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
    shape = tuple(normalized_shape)
    if input.shape[-len(shape) :] != shape:
        raise ValueError(f"layer_norm takes a shape that ends in {shape}, not {input.shape}")
    _check("layer_norm", input, shape, weight, bias)
    axes = tuple(range(input.ndim - len(shape), input.ndim))
    centred = _centre(input, axes)
    out = centred * (_mean_square(centred, axes) + eps).rsqrt()
    out = out if weight is None else out * weight
    return out if bias is None else out + bias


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
    count = math.prod(input.shape[axis] for axis in axes)

    def per_channel(x: Tensor) -> Tensor:
        return x if input.ndim == 2 else x.reshape(-1, *[1] * (input.ndim - 2))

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
        centred, variance = input - per_channel(running_mean), per_channel(running_var)
    scale = (variance + eps).rsqrt()
    out = centred * (scale if weight is None else scale * per_channel(weight))
    return out if bias is None else out + per_channel(bias)


@sums_in_float32
def normalize(input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Tensor:
    """input / max(norm(input), eps) along `dim`: vectors of length 1."""
    return input / input.norm(p, dim, keepdim=True).clamp(min=eps)
