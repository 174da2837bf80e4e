"""Many images as one."""

import math
from typing import Any

import tinygrad_lr as tl

from ..core.tensor import Tensor
from .transforms.functional import to_pil_image


def make_grid(
    tensor: Tensor | list[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """Images (N, C, H, W) side by side, `nrow` to a row. `normalize` maps their range to 0..1."""
    images = tl.stack(tensor) if isinstance(tensor, list) else tensor
    if not isinstance(images, Tensor) or not 2 <= images.ndim <= 4 or not images.numel():
        given = getattr(images, "shape", type(images).__name__)
        raise ValueError(f"expected a tensor of images (N, C, H, W) or a list of them, not {given}")
    images = images.detach()[(None,) * (4 - images.ndim)]
    if images.shape[1] == 1:
        images = images.repeat(1, 3, 1, 1)
    if normalize:
        dims = (1, 2, 3) if scale_each else (0, 1, 2, 3)
        low, high = value_range or (images.amin(dims, True), images.amax(dims, True))
        span = tl.as_tensor(high - low, device=images.device).clamp(min=1e-5)
        images = (images.clamp(low, high) - low) / span
    if len(images) == 1:
        return images[0]
    columns = min(nrow, len(images))
    rows = math.ceil(len(images) / columns)
    blanks = rows * columns - len(images)
    tiles = tl.pad(images, (padding, 0, padding, 0, 0, 0, 0, blanks), value=pad_value)
    _, channels, height, width = tiles.shape
    grid = tiles.reshape(rows, columns, channels, height, width).permute(2, 0, 3, 1, 4)
    grid = grid.reshape(channels, rows * height, columns * width)
    return tl.pad(grid, (0, padding, 0, padding), value=pad_value)


def save_image(
    tensor: Tensor | list[Tensor], fp: Any, format: str | None = None, **kwargs: Any
) -> None:
    """Write `make_grid(tensor, **kwargs)`, whose values are from 0 to 1, to a path or open file."""
    levels = (make_grid(tensor, **kwargs) * 255.0 + 0.5).clamp(0, 255)
    to_pil_image(levels.to(tl.uint8)).save(fp, format)
