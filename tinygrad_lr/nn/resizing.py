"""Layers that make images larger or smaller."""

from ..core.tensor import Tensor
from . import functional as F
from .functional.convolution import Sizes
from .functional.resizing import Factors
from .module import Module


class Upsample(Module):
    """Resize images to `size` or by `scale_factor`, as `functional.interpolate` does."""

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: Factors | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        self.size, self.scale_factor = size, scale_factor
        self.mode, self.align_corners = mode, align_corners

    def forward(self, input: Tensor) -> Tensor:
        return F.interpolate(input, self.size, self.scale_factor, self.mode, self.align_corners)


class PixelShuffle(Module):
    """Enlarge images by turning channels into blocks of pixels."""

    def __init__(self, upscale_factor: int) -> None:
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_shuffle(input, self.upscale_factor)


class ReflectionPad2d(Module):
    """Extend images by their mirror image: by one amount, or (left, right, top, bottom)."""

    def __init__(self, padding: Sizes) -> None:
        self.padding = (padding,) * 4 if isinstance(padding, int) else tuple(padding)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "reflect")
