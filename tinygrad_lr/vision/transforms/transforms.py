"""Each transform as an object that holds its settings. Random ones follow `tl.manual_seed`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, dataclass_transform

import numpy as np
from PIL import Image

import tinygrad_lr as tl

from ...backend import Array
from ...backend.devices import CPU
from ...backend.random import draw
from ...core.tensor import Tensor, wrap
from ...utils.data.dataloader import default_collate, stack_arrays
from . import functional as F
from .functional import InterpolationMode, Picture, Size

__all__ = [
    "CenterCrop", "ColorJitter", "Compose", "ConvertImageDtype", "Grayscale", "InterpolationMode",
    "Lambda", "Normalize", "PILToTensor", "Pad", "RandomApply", "RandomCrop",
    "RandomHorizontalFlip", "RandomResizedCrop", "RandomRotation", "RandomVerticalFlip", "Resize",
    "ToDtype", "ToPILImage", "ToTensor",
]  # fmt: skip

Step = Callable[[Any], Any]
Mode = InterpolationMode | int


@dataclass_transform(eq_default=False)
class Transform(tl.nn.Module):
    """A module whose settings are declared as a dataclass's fields are."""

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:  # a user's subclass keeps the `__init__` that it inherits
            dataclass(cls, eq=False)


def _uniform(*ranges: Sequence[float]) -> list[float]:
    """A random number from each (low, high)."""
    # NumPy's stream, since `tl.rand` is made for many numbers and takes longer over one or two.
    drawn = wrap(draw((len(ranges),), "initial random", tl.float64, CPU, None)).tolist()
    return [low + (high - low) * share for (low, high), share in zip(ranges, drawn)]


def _happens(p: float) -> bool:
    return _uniform((0, 1))[0] < p


class Compose(Transform):
    """Several transforms, one after another."""

    transforms: Sequence[Step]

    def forward(self, img: Any) -> Any:
        for step in self.transforms:
            img = step(img)
        return img


class Lambda(Transform):
    """A function of your own."""

    lambd: Step

    def forward(self, img: Any) -> Any:
        return self.lambd(img)


class ToTensor(Transform):
    """A PIL image or an array (H, W, C) as a tensor (C, H, W), with bytes scaled to 0..1."""

    def forward(self, pic: Any) -> Tensor:
        return F.to_tensor(pic)


class PILToTensor(Transform):
    """A PIL image as a tensor (C, H, W) of the same numbers."""

    def forward(self, pic: Any) -> Tensor:
        return pic if isinstance(pic, Tensor) else F.pil_to_tensor(pic)


class ToPILImage(Transform):
    """A tensor (C, H, W) or an array (H, W, C) as a PIL image."""

    mode: str | None = None

    def forward(self, pic: Any) -> Image.Image:
        return F.to_pil_image(pic, self.mode)


class ToDtype(Transform):
    """A tensor in another dtype. With `scale`, 255 in bytes is 1 in floats."""

    dtype: Any
    scale: bool = False

    def forward(self, image: Tensor) -> Tensor:
        return F.convert_image_dtype(image, self.dtype) if self.scale else image.to(self.dtype)


class ConvertImageDtype(ToDtype):
    """A tensor in another dtype, where 255 in bytes is 1 in floats."""

    scale: bool = True


class Normalize(Transform):
    """(tensor - mean) / std, with a mean and a deviation for each channel."""

    mean: Any
    std: Any
    inplace: bool = False

    def forward(self, tensor: Tensor) -> Tensor:
        return F.normalize(tensor, self.mean, self.std, self.inplace)


class Resize(Transform):
    """To (height, width); or with one number, the shorter side to it and the other in step."""

    size: Size
    interpolation: Mode = InterpolationMode.BILINEAR
    max_size: int | None = None
    antialias: bool | None = True

    def forward(self, img: Picture) -> Picture:
        return F.resize(img, self.size, self.interpolation, self.max_size, self.antialias)


class CenterCrop(Transform):
    """The middle of the picture."""

    size: Size

    def forward(self, img: Picture) -> Picture:
        return F.center_crop(img, self.size)


class Pad(Transform):
    """A border: one width, (left and right, top and bottom), or (left, top, right, bottom)."""

    padding: Size
    fill: Any = 0
    padding_mode: str = "constant"

    def forward(self, img: Picture) -> Picture:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


class Grayscale(Transform):
    """The brightness alone, in one channel or three."""

    num_output_channels: int = 1

    def forward(self, img: Picture) -> Picture:
        return F.rgb_to_grayscale(img, self.num_output_channels)


class RandomApply(Compose):
    """Several transforms with probability `p`, and otherwise none."""

    p: float = 0.5

    def forward(self, img: Any) -> Any:
        return super().forward(img) if _happens(self.p) else img


class RandomHorizontalFlip(Transform):
    """Left and right swapped, with probability `p`."""

    p: float = 0.5

    def forward(self, img: Picture) -> Picture:
        return F.hflip(img) if _happens(self.p) else img


class RandomVerticalFlip(Transform):
    """Top and bottom swapped, with probability `p`."""

    p: float = 0.5

    def forward(self, img: Picture) -> Picture:
        return F.vflip(img) if _happens(self.p) else img


class RandomCrop(Transform):
    """A rectangle from anywhere in the picture, after padding it."""

    size: Size
    padding: Size | None = None
    pad_if_needed: bool = False
    fill: Any = 0
    padding_mode: str = "constant"

    def forward(self, img: Picture) -> Picture:
        height, width = F.pair(self.size)
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        if self.pad_if_needed:
            lacking = np.maximum(np.subtract((width, height), F.get_image_size(img)), 0)
            img = F.pad(img, lacking.tolist(), self.fill, self.padding_mode)
        return F.crop(img, *self.get_params(img, (height, width)))

    @staticmethod
    def get_params(img: Picture, output_size: Sequence[int]) -> tuple[int, int, int, int]:
        """A random top and left, then the height and width: to crop several pictures alike."""
        (height, width), (full_width, full_height) = output_size, F.get_image_size(img)
        if height > full_height or width > full_width:
            raise ValueError(
                f"cannot crop {height} by {width} from {full_height} by {full_width}: resize the "
                "picture first, or pass pad_if_needed=True"
            )
        top, left = _uniform((0, full_height - height + 1), (0, full_width - width + 1))
        return int(top), int(left), height, width


class RandomResizedCrop(Transform):
    """A rectangle with a random share of the area and ratio of width to height, resized."""

    size: Size
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: Mode = InterpolationMode.BILINEAR
    antialias: bool | None = True

    def forward(self, img: Picture) -> Picture:
        return F.resize(
            self._part(img), F.pair(self.size), self.interpolation, None, self.antialias
        )

    def _part(self, img: Picture) -> Picture:
        full_width, full_height = F.get_image_size(img)
        for _ in range(10):
            share, log_ratio = _uniform(self.scale, [math.log(end) for end in self.ratio])
            area, ratio = full_width * full_height * share, math.exp(log_ratio)
            height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < height <= full_height and 0 < width <= full_width:
                return F.crop(img, *RandomCrop.get_params(img, (height, width)))
        height = min(full_height, round(full_width / min(self.ratio)))  # the largest that fits
        width = min(full_width, round(full_height * max(self.ratio)))
        return F.crop(img, (full_height - height) // 2, (full_width - width) // 2, height, width)


class RandomRotation(Transform):
    """Turned by a random angle within (low, high) degrees, or within ±degrees."""

    degrees: Any
    interpolation: Mode = InterpolationMode.NEAREST
    expand: bool = False
    center: Any = None
    fill: Any = 0

    def forward(self, img: Picture) -> Picture:
        (angle,) = _uniform(
            self.degrees if np.ndim(self.degrees) else (-self.degrees, self.degrees)
        )
        return F.rotate(img, angle, self.interpolation, self.expand, self.center, self.fill)


class ColorJitter(Transform):
    """A PIL image with its colours varied. A setting is (low, high), or how far either way."""

    brightness: Any = 0
    contrast: Any = 0
    saturation: Any = 0
    hue: Any = 0

    def forward(self, img: Picture) -> Picture:
        names = "brightness", "contrast", "saturation", "hue"
        for name in (names[i] for i in tl.randperm(4, device="cpu").tolist()):
            if ends := getattr(self, name):
                if np.ndim(ends) == 0:
                    ends = (-ends, ends) if name == "hue" else (max(1 - ends, 0), 1 + ends)
                img = getattr(F, f"adjust_{name}")(img, *_uniform(ends))
        return img


def on_batch(transform: Step | None, pixels: Array) -> Any:
    """A batch of the pictures `pixels` (N, H, W) or (N, H, W, C), each through `transform`.

    Making tensors and scaling them is done to all pictures at once, and any other step to each.
    """
    steps = list(transform.transforms) if type(transform) is Compose else [transform or Compose([])]
    before = list(takewhile(lambda step: type(step) not in (ToTensor, PILToTensor), steps))
    pictures = map(Compose(before), map(Image.fromarray, pixels))
    if len(before) == len(steps):
        return default_collate(list(pictures))
    converter, *after = steps[len(before) :]
    if before:
        planes = stack_arrays([F.planes(picture) for picture in pictures])
    else:
        planes = pixels[:, None] if pixels.ndim == 3 else pixels.transpose(0, 3, 1, 2)
    batch = F.scaled(planes) if type(converter) is ToTensor else tl.tensor(planes)
    while after and type(after[0]) in (Normalize, ToDtype, ConvertImageDtype):
        batch = after.pop(0)(batch)
    return default_collate(list(map(Compose(after), batch))) if after else batch
