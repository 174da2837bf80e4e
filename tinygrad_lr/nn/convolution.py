"""Convolutions as layers."""

from typing import Any, Unpack

from ..core.tensor import Tensor
from ..ops.creation import Options
from . import functional as F
from .functional.convolution import Sizes, convolve, per_axis
from .layers import Weighted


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
