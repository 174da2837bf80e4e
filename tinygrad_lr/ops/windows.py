"""Padding, and the windows that slide over what was padded."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import backend
from ..backend import Array, Shape, on_axis, subset
from ..core.op import op
from ..core.tensor import Tensor
from .arithmetic import clone
from .declare import answers

__all__ = ["pad"]

MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: Any = None) -> Tensor:
    """With (before, after) more elements on the last axis, then on the one before, and so on.

    They are `value`, or come from `input` by "reflect", "replicate" or "circular". A negative
    amount cuts elements off.
    """
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise ValueError(f"pad takes a pair for each of up to {input.ndim} axes, not {pad}")
    given = list(zip(pad[::2], pad[1::2]))  # last axis first
    pairs = [(0, 0)] * (input.ndim - len(given)) + given[::-1]
    for (a, b), n in zip(pairs, input.shape):
        most = {"reflect": max(n - 1, 0), "circular": n}.get(mode, math.inf)
        if max(a, b) > most or n + min(a, 0) + min(b, 0) < 0:
            raise ValueError(f"cannot pad an axis of size {n} by {(a, b)} in mode {mode!r}")
    if mode != "constant" and (mode not in MODES or value):
        raise ValueError(f"pad takes mode 'constant' with a value, or one of {list(MODES)}")
    added = [(max(a, 0), max(b, 0)) for a, b in pairs]
    kept = tuple(slice(max(-a, 0), b if b < 0 else None) for a, b in pairs)
    if mode == "constant":
        inside = input[kept] if min(pad, default=0) < 0 else input
        return subset.pad(inside, added, constant_values=value or 0)
    for axis, (pair, more, cut) in enumerate(zip(pairs, added, kept)):
        if any(pair):
            places = np.arange(input.shape[axis])
            if mode == "circular":  # only what is left wraps round, but a mirror shows what is cut
                places, cut = places[cut], slice(None)
            input = input[on_axis(axis, np.pad(places, more, MODES[mode])[cut])]
    return input if any(pad) else clone(input)


@answers(backend.windows)
@op(integers=True)
def _windows(input: Array, axis: int, size: Shape, stride: Shape, dilation: Shape) -> Array:
    # A copy, since CuPy's view has no `base` by which to notice a later write to the input.
    return backend.copy(backend.windows(input, axis, size, stride, dilation))


@_windows.derivative("input")
def windows_grad(
    grad: Array, input_shape: Shape, axis: int, size: Shape, stride: Shape, dilation: Shape
) -> Array:
    return backend.overlap(grad, axis, input_shape[axis : axis + len(size)], stride, dilation)


@answers(backend.overlap)
@op(integers=True)
def _overlap(input: Array, axis: int, lengths: Shape, stride: Shape, dilation: Shape) -> Array:
    return backend.overlap(input, axis, lengths, stride, dilation)


@_overlap.derivative("input")
def overlap_grad(
    grad: Array, input_shape: Shape, axis: int, lengths: Shape, stride: Shape, dilation: Shape
) -> Array:
    return backend.windows(grad, axis, input_shape[axis : axis + len(lengths)], stride, dilation)
