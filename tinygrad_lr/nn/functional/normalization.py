"""Normalisation: (input - mean) / sqrt(variance + eps) * weight + bias, over chosen axes."""

import math
from collections.abc import Sequence
from typing import Any

from ...backend import Shape
from ...core.mode import no_grad
from ...core.tensor import Tensor


def _moments(input: Tensor, axes: Shape) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, input - mean, and the variance."""
    mean = input.mean(axes, keepdim=True)
    centred = input - mean  # mean(input ** 2) - mean ** 2 would cancel away the digits
    return mean, centred, centred.square().mean(axes, keepdim=True)


def _check(name: str, input: Tensor, found: Shape, *tensors: Tensor | None) -> None:
    for tensor in tensors:
        if tensor is not None and tensor.shape != found:
            raise ValueError(f"{name} has {tensor.shape} features, but {input.shape} has {found}")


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
    _, centred, variance = _moments(input, tuple(range(-len(shape), 0)))
    out = centred * (variance + eps).rsqrt()
    out = out if weight is None else out * weight
    return out if bias is None else out + bias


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
        mean, centred, variance = _moments(input, axes)
        with no_grad():
            if running_mean is not None:
                running_mean.lerp_(mean.reshape(-1), momentum)
            if running_var is not None:
                running_var.lerp_(variance.reshape(-1) * (count / (count - 1)), momentum)
    elif running_mean is None or running_var is None:
        raise ValueError("batch_norm needs running_mean and running_var, or training=True")
    else:
        centred, variance = input - per_channel(running_mean), per_channel(running_var)
    scale = (variance + eps).rsqrt()
    out = centred * (scale if weight is None else scale * per_channel(weight))
    return out if bias is None else out + per_channel(bias)


def normalize(input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Tensor:
    """input / max(norm(input), eps) along `dim`: vectors of length 1."""
    return input / input.norm(p, dim, keepdim=True).clamp(min=eps)
