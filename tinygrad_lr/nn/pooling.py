"""Pooling as layers: of (batch, channels, length), or of (batch, channels, height, width)."""

from collections.abc import Callable
from typing import Any

from ..core.tensor import Tensor
from . import functional as F
from .functional.convolution import Sizes
from .module import Module


class _Pool(Module):
    _pool: Callable[..., Tensor]


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size, self.stride, self.padding = kernel_size, stride or kernel_size, padding
        self.dilation, self.ceil_mode = dilation, ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        window = (self.kernel_size, self.stride, self.padding)
        return self._pool(input, *window, self.dilation, self.ceil_mode)


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        self.kernel_size, self.stride, self.padding = kernel_size, stride or kernel_size, padding
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad

    def forward(self, input: Tensor) -> Tensor:
        window = (self.kernel_size, self.stride, self.padding)
        return self._pool(input, *window, self.ceil_mode, self.count_include_pad)


class _AdaptivePool(_Pool):
    def __init__(self, output_size: Any) -> None:
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return self._pool(input, self.output_size)


class MaxPool1d(_MaxPool):
    """The largest value in each window of a sequence."""

    _pool = staticmethod(F.max_pool1d)


class MaxPool2d(_MaxPool):
    """The largest value in each window of an image."""

    _pool = staticmethod(F.max_pool2d)


class AvgPool1d(_AvgPool):
    """The mean of each window of a sequence."""

    _pool = staticmethod(F.avg_pool1d)


class AvgPool2d(_AvgPool):
    """The mean of each window of an image."""

    _pool = staticmethod(F.avg_pool2d)


class AdaptiveMaxPool1d(_AdaptivePool):
    """The largest value in each window of a sequence, with windows chosen to give `output_size`."""

    _pool = staticmethod(F.adaptive_max_pool1d)


class AdaptiveMaxPool2d(_AdaptivePool):
    """The largest value in each window of an image, with windows chosen to give `output_size`."""

    _pool = staticmethod(F.adaptive_max_pool2d)


class AdaptiveAvgPool1d(_AdaptivePool):
    """The mean of each window of a sequence, with windows chosen to give `output_size`."""

    _pool = staticmethod(F.adaptive_avg_pool1d)


class AdaptiveAvgPool2d(_AdaptivePool):
    """The mean of each window of an image, with windows chosen to give `output_size`."""

    _pool = staticmethod(F.adaptive_avg_pool2d)
