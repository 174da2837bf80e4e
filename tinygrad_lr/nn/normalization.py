"""Layers that bring values to mean 0 and variance 1, then scale and shift them."""

from collections.abc import Sequence
from typing import Any, Unpack

from ..core.tensor import Tensor
from ..ops.creation import Options, ones, shape_of, zeros
from . import functional as F
from .module import Module, Parameter


def _scale_and_shift(shape: Any, wanted: bool, options: Options) -> tuple[Any, Any]:
    """A weight and a bias that change nothing at first, or None for both."""
    if not wanted:
        return None, None
    return Parameter(ones(shape, **options)), Parameter(zeros(shape, **options))


class LayerNorm(Module):
    """Normalise each example over its last axes, which have `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        **options: Unpack[Options],
    ) -> None:
        shape = self.normalized_shape = shape_of((normalized_shape,))
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self.weight, shift = _scale_and_shift(shape, elementwise_affine, options)
        self.bias = shift if bias else None

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """Divide each example by the root mean square of its last axes, and then scale it."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        **options: Unpack[Options],
    ) -> None:
        shape = self.normalized_shape = shape_of((normalized_shape,))
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self.weight, _ = _scale_and_shift(shape, elementwise_affine, options)

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(Module):
    """Normalise each group of channels in each example of (batch, channels, ...)."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        **options: Unpack[Options],
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"num_groups={num_groups} must divide num_channels={num_channels}")
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self.weight, self.bias = _scale_and_shift(num_channels, affine, options)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class InstanceNorm2d(Module):
    """Normalise each channel of each image by itself. It keeps no running statistics."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        **options: Unpack[Options],
    ) -> None:
        if track_running_stats:
            raise NotImplementedError("InstanceNorm2d does not support track_running_stats=True")
        self.num_features, self.eps, self.affine = num_features, eps, affine
        self.weight, self.bias = _scale_and_shift(num_features, affine, options)

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in (3, 4):
            raise ValueError(f"InstanceNorm2d takes 3 or 4 axes, not shape {input.shape}")
        batch = input if input.ndim == 4 else input[None]
        return F.group_norm(batch, batch.shape[1], self.weight, self.bias, self.eps).view_as(input)


class _BatchNorm(Module):
    _ranks: tuple[int, ...]
    running_mean: Any
    running_var: Any
    num_batches_tracked: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        **options: Unpack[Options],
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self.weight, self.bias = _scale_and_shift(num_features, affine, options)
        statistics = {
            "running_mean": zeros(num_features, **options),
            "running_var": ones(num_features, **options),
            "num_batches_tracked": zeros((), dtype="int64", device=options.get("device")),
        }
        for name, start in statistics.items():
            self.register_buffer(name, start if track_running_stats else None)

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ValueError(f"{type(self).__name__} takes {ranks} axes, not shape {input.shape}")
        if self.running_mean is None or (self.training and not self.track_running_stats):
            return F.batch_norm(input, None, None, self.weight, self.bias, True, eps=self.eps)
        momentum: Any = self.momentum
        if momentum is None:  # then every batch so far counts the same
            momentum = 1 / (self.num_batches_tracked + 1).to(self.running_mean.dtype)
        tensors = (self.running_mean, self.running_var, self.weight, self.bias)
        out = F.batch_norm(input, *tensors, self.training, momentum, self.eps)
        if self.training:
            self.num_batches_tracked.add_(1)
        return out


class BatchNorm1d(_BatchNorm):
    """Normalise each feature of (batch, features) or (batch, features, length) over the batch."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalise each channel of (batch, channels, height, width) over the batch."""

    _ranks = (4,)
