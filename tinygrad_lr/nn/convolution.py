"""Convolution and pooling as layers."""

from typing import Any, Unpack

from ..core.tensor import Tensor
from ..ops.creation import Options
from . import functional as F
from .functional.convolution import Sizes, convolve, per_axis
from .layers import Weighted
from .module import Module


class _Conv(Weighted):
    _axes: int
    _transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        **options: Unpack[Options],
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"groups={groups} must divide both {in_channels} and {out_channels}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_axis("kernel_size", kernel_size, self._axes)
        self.stride = per_axis("stride", stride, self._axes)
        self.dilation = per_axis("dilation", dilation, self._axes)
        named = isinstance(padding, str)
        self.padding: Any = padding if named else per_axis("padding", padding, self._axes, 0)
        rows, columns = (
            (in_channels, out_channels) if self._transposed else (out_channels, in_channels)
        )
        super().__init__((rows, columns // groups, *self.kernel_size), out_channels, bias, options)

    def forward(self, input: Tensor) -> Tensor:
        settings = (self.stride, self.padding, self.dilation, self.groups)
        return convolve(input, self._axes, self.weight, self.bias, *settings)


class Conv1d(_Conv):
    """Slide trained filters along sequences of shape (batch, channels, length)."""

    _axes = 1


class Conv2d(_Conv):
    """Slide trained filters over images of shape (batch, channels, height, width)."""

    _axes = 2


class ConvTranspose2d(_Conv):
    """Spread each pixel over a window of a larger image: `Conv2d` with the shapes reversed."""

    _axes, _transposed = 2, True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        **options: Unpack[Options],
    ) -> None:
        window = (kernel_size, stride, padding, dilation)
        super().__init__(in_channels, out_channels, *window, groups, bias, **options)
        self.output_padding = output_padding

    def forward(self, input: Tensor) -> Tensor:
        settings = (self.stride, self.padding, self.output_padding, self.groups, self.dilation)
        return F.conv_transpose2d(input, self.weight, self.bias, *settings)


class MaxPool2d(Module):
    """The largest value in each window."""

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
        settings = (self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode)
        return F.max_pool2d(input, *settings)


class AvgPool2d(Module):
    """The mean of each window."""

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
        return F.avg_pool2d(input, *window, self.ceil_mode, self.count_include_pad)


class AdaptiveAvgPool2d(Module):
    """The means of windows that are chosen to give `output_size`."""

    def __init__(self, output_size: Any) -> None:
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(input, self.output_size)
