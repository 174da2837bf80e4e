"""Each transform as a function. What is done to a tensor stays in the graph."""

import enum
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

import tinygrad_lr as tl

from ...backend import Array
from ...core.tensor import Tensor

Picture = Any  # a PIL image, or a tensor (..., channels, height, width)
Size = int | Sequence[int]


class InterpolationMode(enum.Enum):
    """How a value between pixels is found."""

    NEAREST, NEAREST_EXACT, BILINEAR, BICUBIC = "nearest", "nearest-exact", "bilinear", "bicubic"
    BOX, HAMMING, LANCZOS = "box", "hamming", "lanczos"


def _filter(mode: InterpolationMode | int) -> Image.Resampling:
    if isinstance(mode, InterpolationMode):
        return Image.Resampling[mode.name.removesuffix("_EXACT")]
    return Image.Resampling(mode)  # older programs pass Pillow's own constants


def _listed(numbers: Any) -> list[Any]:
    several = isinstance(numbers, (list, tuple)) or getattr(numbers, "ndim", 0) > 0
    return list(numbers) if several else [numbers]


def pair(size: Size) -> tuple[int, int]:
    """(height, width), from one number or two."""
    sizes = _listed(size)
    if len(sizes) not in (1, 2):
        raise ValueError(f"a size is one number or (height, width), not {size}")
    return int(sizes[0]), int(sizes[-1])


def get_image_size(img: Picture) -> list[int]:
    """[width, height]."""
    if isinstance(img, Tensor) and img.ndim > 1:
        return [img.shape[-1], img.shape[-2]]
    if not isinstance(img, Image.Image):
        raise TypeError(
            f"expected a PIL image or a tensor (..., H, W), not {type(img).__name__}: "
            "put ToPILImage() or ToTensor() first"
        )
    return list(img.size)


def _pil(img: Picture) -> Image.Image:
    if not isinstance(img, Image.Image):
        raise TypeError(
            f"this transform takes a PIL image, not {type(img).__name__}: put it before "
            "ToTensor(), or after ToPILImage()"
        )
    return img


def planes(pic: Any) -> Array:
    """A PIL image, or an array (H, W) or (H, W, C), as an array (C, H, W)."""
    if not isinstance(pic, (Image.Image, np.ndarray)):
        raise TypeError(f"expected a PIL image or an array to convert, not {type(pic).__name__}")
    bits = isinstance(pic, Image.Image) and pic.mode == "1"
    pixels = np.asarray(pic) * np.uint8(255) if bits else np.asarray(pic)
    if pixels.ndim not in (2, 3):
        raise ValueError(f"expected one picture, (H, W) or (H, W, C), not {pixels.shape}")
    if pixels.dtype.name == "uint16":  # which no tensor has
        pixels = pixels.astype(np.int32)
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def scaled(pixels: Array) -> Tensor:
    """A tensor of the pixels, with bytes as floats from 0 to 1."""
    if pixels.dtype == np.uint8:
        pixels = np.divide(pixels, 255, dtype=tl.get_default_dtype())
    return tl.tensor(pixels)


def to_tensor(pic: Any) -> Tensor:
    """A PIL image or an array (H, W, C) as a tensor (C, H, W), with bytes scaled to 0..1."""
    return scaled(planes(pic))


def pil_to_tensor(pic: Any) -> Tensor:
    """A PIL image as a tensor (C, H, W) of the same numbers."""
    return tl.tensor(planes(pic))


def to_pil_image(pic: Any, mode: str | None = None) -> Image.Image:
    """A tensor (C, H, W) or an array (H, W, C) as a PIL image. Floats are clipped to 0..1."""
    pixels = pic.detach().cpu().numpy() if isinstance(pic, Tensor) else planes(pic)
    pixels = pixels[None] if pixels.ndim == 2 else pixels
    if pixels.ndim != 3 or len(pixels) > 4:
        raise ValueError(f"expected one picture of up to 4 channels, not {tuple(pic.shape)}")
    if pixels.dtype.kind == "f" and mode != "F":
        pixels = (pixels.clip(0, 1) * 255).astype(np.uint8)
    picture = Image.fromarray(pixels[0].copy() if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    if mode in (None, picture.mode):
        return picture
    if Image.getmodebands(mode) != len(pixels) or len(pixels) == 1:
        raise ValueError(f"mode {mode!r} does not fit {len(pixels)} channels of {pixels.dtype}")
    return Image.frombytes(mode, picture.size, picture.tobytes())


def convert_image_dtype(image: Tensor, dtype: Any = tl.float32) -> Tensor:
    """Between floats from 0 to 1 and bytes from 0 to 255."""
    kinds = [kind.kind == "f" for kind in (image.dtype, np.dtype(dtype))]
    if all(kinds) or image.dtype == dtype:
        return image.to(dtype)
    if not any(kinds) or tl.uint8 not in (image.dtype, dtype):
        raise TypeError(f"images are floats or uint8: cannot convert {image.dtype} to {dtype}")
    return image.to(dtype) / 255 if kinds[1] else (image.clamp(0, 1) * 255.999).to(dtype)


def normalize(tensor: Tensor, mean: Any, std: Any, inplace: bool = False) -> Tensor:
    """(tensor - mean) / std, with a mean and a deviation for each channel."""
    if not (isinstance(tensor, Tensor) and tensor.is_floating_point() and tensor.ndim > 2):
        raise TypeError("Normalize takes a float tensor (..., C, H, W): put ToTensor() before it")
    shift, scale = _by_channel(mean, tensor), _by_channel(std, tensor)
    if not {len(shift), len(scale)} <= {1, tensor.shape[-3]}:
        raise ValueError(
            f"{tensor.shape[-3]} channels need as many means and deviations, not {mean}, {std}"
        )
    if not (std.all() if isinstance(std, Tensor) else all(_listed(std))):
        raise ValueError(f"cannot divide by the deviations {std}: one of them is 0")
    result = (tensor - shift) / scale
    return tensor.copy_(result) if inplace else result


def _by_channel(values: Any, like: Tensor) -> Tensor:
    if isinstance(values, Tensor):
        return values.to(like).reshape(-1, 1, 1)
    return tl.tensor(np.array(values, like.dtype).reshape(-1, 1, 1), device=like.device)


def resize(
    img: Picture,
    size: Size,
    interpolation: InterpolationMode | int = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Picture:
    """To (height, width); or with one number, the shorter side to it and the other in step."""
    (width, height), (new_height, new_width) = get_image_size(img), pair(size)
    if len(_listed(size)) == 1:
        short, long = new_height, int(new_height * max(width, height) / min(width, height))
        if max_size is not None and long > max_size:
            short, long = int(max_size * short / long), max_size
        new_width, new_height = (short, long) if width <= height else (long, short)
    elif max_size is not None:
        raise ValueError(f"max_size goes with one number for the shorter side, not with {size}")
    if not isinstance(img, Tensor):
        return img.resize((new_width, new_height), _filter(interpolation))
    x = img if img.is_floating_point() else img.float()
    rows, columns = (
        tl.tensor(_weights(*sizes, interpolation, bool(antialias)), dtype=x.dtype, device=x.device)
        for sizes in ((height, new_height), (width, new_width))
    )
    x = rows @ x @ columns.T
    if img.dtype == tl.uint8:
        x = x.clamp(0, 255)
    return x if img.is_floating_point() else x.round().to(img.dtype)


@functools.lru_cache(16)
def _weights(old: int, new: int, mode: InterpolationMode | int, antialias: bool) -> Array:
    """Resizing an axis is linear: its matrix (new, old) is what it makes of the identity."""
    identity = np.eye(old, dtype=np.float32)
    if mode in (InterpolationMode.NEAREST, 0):  # PyTorch rounds down where Pillow takes the middle
        return identity[(np.arange(new, dtype=np.float32) * np.float32(old / new)).astype(int)]
    if antialias or mode == InterpolationMode.NEAREST_EXACT:
        return np.asarray(Image.fromarray(identity).resize((old, new), _filter(mode)))
    if _filter(mode) != Image.Resampling.BILINEAR:
        raise NotImplementedError(f"{mode} on a tensor needs antialias=True")
    centres = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
    return np.maximum(1 - abs(centres[:, None] - np.arange(old)), 0)


def pad(img: Picture, padding: Size, fill: Any = 0, padding_mode: str = "constant") -> Picture:
    """A border: one width, (left and right, top and bottom), or (left, top, right, bottom)."""
    sides = _listed(padding)
    if len(sides) not in (1, 2, 4):
        raise ValueError(f"padding takes 1, 2 or 4 numbers, not {padding}")
    left, top, right, bottom = sides * (4 // len(sides))
    width, height = get_image_size(img)
    if padding_mode == "constant":
        if isinstance(img, Tensor):
            return tl.pad(img, (left, right, top, bottom), value=fill)
        return ImageOps.expand(img, (left, top, right, bottom), _colour(img, fill))
    if padding_mode not in ("edge", "reflect", "symmetric"):
        raise ValueError(
            f"padding_mode is constant, edge, reflect or symmetric, not {padding_mode!r}"
        )
    mode: Any = padding_mode
    rows = np.pad(np.arange(height), (top, bottom), mode)[:, None]
    columns = np.pad(np.arange(width), (left, right), mode)
    if isinstance(img, Tensor):
        return img[..., rows, columns]
    padded = Image.fromarray(np.asarray(img)[rows, columns])
    if palette := img.getpalette():
        padded.putpalette(palette)
    return padded


def _colour(img: Image.Image, fill: Any) -> Any:
    """Pillow would take one number for the red of RGB."""
    levels = [level if img.mode == "F" else int(level) for level in _listed(fill or 0)]
    levels *= len(img.getbands()) if len(levels) == 1 else 1
    return tuple(levels) if len(levels) > 1 else levels[0]


def crop(img: Picture, top: int, left: int, height: int, width: int) -> Picture:
    """A rectangle of the picture, black where it reaches outside."""
    full_width, full_height = get_image_size(img)
    if isinstance(img, Tensor):
        return tl.pad(img, (-left, left + width - full_width, -top, top + height - full_height))
    return img.crop((left, top, left + width, top + height))


def center_crop(img: Picture, output_size: Size) -> Picture:
    """The middle of the picture."""
    size = pair(output_size)
    spare = [full - part for full, part in zip(get_image_size(img)[::-1], size)]
    top, left = (round(n / 2) if n > 0 else int(n / 2) for n in spare)
    return crop(img, top, left, *size)


def hflip(img: Picture) -> Picture:
    """Left and right swapped."""
    return img.flip(-1) if isinstance(img, Tensor) else ImageOps.mirror(_pil(img))


def vflip(img: Picture) -> Picture:
    """Top and bottom swapped."""
    return img.flip(-2) if isinstance(img, Tensor) else ImageOps.flip(_pil(img))


def rotate(
    img: Picture,
    angle: float,
    interpolation: InterpolationMode | int = InterpolationMode.NEAREST,
    expand: bool = False,
    center: Any = None,
    fill: Any = None,
) -> Picture:
    """Turned anticlockwise by `angle` degrees. Only a PIL image is interpolated or expanded."""
    if isinstance(img, Tensor) and interpolation == InterpolationMode.NEAREST and not expand:
        # Turning a picture of the pixels' numbers shows where each comes from.
        numbers = np.arange(np.prod(img.shape[-2:]), dtype=np.int32).reshape(img.shape[-2:])
        sources = pil_to_tensor(rotate(Image.fromarray(numbers), angle, center=center, fill=-1))
        sources = sources[0].to(img.device, tl.int64)
        return tl.where(sources < 0, _by_channel(fill or 0, img), img.flatten(-2)[..., sources])
    colour = _colour(_pil(img), fill)
    return img.rotate(angle, _filter(interpolation), expand, center, fillcolor=colour)


def rgb_to_grayscale(img: Picture, num_output_channels: int = 1) -> Picture:
    """The brightness 0.299 R + 0.587 G + 0.114 B, in one channel or three."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"a grey picture has 1 or 3 channels, not {num_output_channels}")
    if not isinstance(img, Tensor):
        return _pil(img).convert("L").convert("L" if num_output_channels == 1 else "RGB")
    if img.shape[-3] != 1:
        red, green, blue = img.split(1, -3)
        img = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return tl.cat([img] * num_output_channels, -3)


def adjust_brightness(img: Picture, brightness_factor: float) -> Picture:
    """A PIL image that is black at 0, and as it was at 1."""
    return ImageEnhance.Brightness(_pil(img)).enhance(brightness_factor)


def adjust_contrast(img: Picture, contrast_factor: float) -> Picture:
    """A PIL image that is all one grey at 0, and as it was at 1."""
    return ImageEnhance.Contrast(_pil(img)).enhance(contrast_factor)


def adjust_saturation(img: Picture, saturation_factor: float) -> Picture:
    """A PIL image that has no colour at 0, and is as it was at 1."""
    return ImageEnhance.Color(_pil(img)).enhance(saturation_factor)


def adjust_hue(img: Picture, hue_factor: float) -> Picture:
    """A PIL image with its colours moved round the colour wheel, by -0.5 to 0.5 of a turn."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"hue_factor must be from -0.5 to 0.5, not {hue_factor}")
    if Image.getmodebase(_pil(img).mode) == "L":
        return img
    hue, *others = img.convert("HSV").split()
    hue = hue.point(lambda level: (level + int(hue_factor * 255)) % 256)
    return Image.merge("HSV", [hue, *others]).convert(img.mode)
