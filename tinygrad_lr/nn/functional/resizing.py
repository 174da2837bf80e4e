"""Making images larger or smaller."""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from ...backend import Array
from ...backend.shortcuts import surely_within
from ...core.tensor import Tensor
from ...ops.creation import like, tensor
from .convolution import Sizes, per_axis
from .precision import sums_in_float32

Factors = float | Sequence[float]
BLENDS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}  # with the axes that each takes


@sums_in_float32
def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    """Resize the axes after (batch, channels), to `size` or by `scale_factor`.

    A new pixel copies the "nearest" old one, or blends its neighbours: "linear", "bilinear",
    "trilinear" or "bicubic". `align_corners` lines up the centres of the corner pixels, where
    otherwise their outer edges are.
    """
    _check_mode(input, mode, align_corners)
    lengths, factors = input.shape[2:], None
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate needs either size or scale_factor")
    if scale_factor is not None:
        factors = np.broadcast_to(scale_factor, len(lengths)).tolist()
        size = [math.floor(n * factor) for n, factor in zip(lengths, factors)]
    sizes = per_axis("the new size", size, len(lengths))
    out = input
    for axis, (old, new) in reversed(list(enumerate(zip(lengths, sizes), 2))):
        step = old / new if factors is None or recompute_scale_factor else 1 / factors[axis - 2]
        if mode in BLENDS:
            taps = _neighbours(_positions(old, new, step, align_corners), mode == "bicubic")
        else:
            taps = _nearest(new, step, mode == "nearest-exact")
        out = _resample(out, axis, *taps)
    return out


def _check_mode(input: Tensor, mode: str, align_corners: bool | None) -> None:
    modes = ["nearest", "nearest-exact", *(m for m, n in BLENDS.items() if n == input.ndim - 2)]
    if input.ndim < 3:
        raise ValueError(f"interpolate takes (batch, channels, ...), not shape {input.shape}")
    if mode not in modes:
        raise ValueError(f"for (batch, channels, ...) of {input.shape}, mode is one of {modes}")
    if mode not in BLENDS and align_corners is not None:
        raise ValueError(f"align_corners has no meaning in mode {mode!r}")
    if mode in BLENDS and not input.is_floating_point():
        raise TypeError(f"mode {mode!r} takes floats, not {input.dtype}: convert with .float()")


def _resample(input: Tensor, axis: int, places: Array, weights: Array) -> Tensor:
    """out[i] = sum(weights[k, i] * input[places[k, i]]) along `axis`. The edges go on."""
    old, options = input.shape[axis], like(input, {})
    places = np.clip(places, 0, old - 1).astype(np.int64)
    if old <= 128 and input.is_floating_point() and surely_within(input._array, -1e30, 1e30):
        # As a matrix it is quicker, but its zeros would spread an inf or a NaN along the axis.
        matrix = tensor(((places[..., None] == range(old)) * weights[..., None]).sum(0), **options)
        if axis == input.ndim - 1:
            return input @ matrix.T
        return (matrix @ input.movedim(axis, -2)).movedim(-2, axis)
    terms = [input.index_select(axis, row) for row in tensor(places, device=input.device)]
    if len(terms) == 1:
        return terms[0]
    factors = tensor(weights.reshape(*weights.shape, *[1] * (input.ndim - axis - 1)), **options)
    return functools.reduce(operator.add, map(operator.mul, terms, factors))


def _nearest(new: int, step: float, from_centres: bool) -> tuple[Array, Array]:
    """One old pixel for each new one, and its weight."""
    places = np.arange(new, dtype=np.float32) + 0.5 * from_centres  # rounded as in PyTorch
    return np.floor(places * np.float32(step))[None], np.ones((1, new))


def _positions(old: int, new: int, step: float, align_corners: bool | None) -> Array:
    """Where the centre of each new pixel lies, counted in old ones."""
    return np.linspace(0, old - 1, new) if align_corners else (np.arange(new) + 0.5) * step - 0.5


def _neighbours(positions: Array, cubic: bool) -> tuple[Array, Array]:
    """The two old pixels around each position, or four, and their weights."""
    places = np.floor(positions) + np.array((-1, 0, 1, 2) if cubic else (0, 1))[:, None]
    distance = np.abs(positions - places)
    return places, _cubic(distance) if cubic else 1 - distance


def _cubic(x: Array, a: float = -0.75) -> Array:
    """Keys's cubic convolution kernel, for distances up to 2."""
    return np.where(x <= 1, ((a + 2) * x - a - 3) * x * x + 1, a * (((x - 5) * x + 8) * x - 4))


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """(..., c * r * r, h, w) as (..., c, h * r, w * r): each r * r channels become one block."""
    r = upscale_factor
    if input.ndim < 3 or r < 1 or input.shape[-3] % (r * r):
        raise ValueError(f"pixel_shuffle takes a multiple of {r * r} channels, not {input.shape}")
    *batch, channels, height, width = input.shape
    blocks = input.reshape(math.prod(batch), channels // (r * r), r, r, height, width)
    return blocks.permute(0, 1, 4, 2, 5, 3).reshape(*batch, blocks.shape[1], height * r, width * r)
