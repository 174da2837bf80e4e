"""Ops that combine the elements along some axes."""

import math
from typing import Any

import numpy as np

from ..backend import Array, Shape, cast, keep, total
from ..core.op import apply, op
from ..core.tensor import Tensor, wrap
from .dims import Dims, axes_of, numpy_names, one_axis


def _restored(x: Array, shape: Shape, axes: Shape) -> Array:
    """A reduced array with its reduced axes back, at size 1, so that it broadcasts."""
    return x.reshape(tuple(1 if axis in axes else n for axis, n in enumerate(shape)))


def _count(shape: Shape, axes: Shape) -> int:
    return math.prod([shape[axis] for axis in axes])


@op(integers=True)
def _sum(input: Array, axes: Shape, keepdim: bool) -> Array:
    return total(input, axes, keepdim)


@_sum.derivative("input")
def _(grad: Array, input_shape: Shape, axes: Shape) -> Array:
    return np.broadcast_to(_restored(grad, input_shape, axes), input_shape)


@numpy_names
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum over `dim`, or of everything."""
    if dtype is not None or input.dtype.kind == "u":
        input = input.to(dtype or np.int64)
    out = apply(_sum, (input, axes_of(dim, input.ndim), keepdim))
    return out if dtype is None else out.to(dtype)


@op
def _mean(input: Array, axes: Shape, keepdim: bool) -> Array:
    return total(input, axes, keepdim) / _count(input.shape, axes)


@_mean.derivative("input")
def _(grad: Array, input_shape: Shape, axes: Shape) -> Array:
    share = grad / _count(input_shape, axes)
    return np.broadcast_to(_restored(share, input_shape, axes), input_shape)


@numpy_names
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The mean over `dim`, or of everything."""
    input = input if dtype is None else input.to(dtype)
    return apply(_mean, (input, axes_of(dim, input.ndim), keepdim))


@op(integers=True)
def _prod(input: Array, axes: Shape, keepdim: bool) -> Array:
    return np.prod(input, axis=axes, keepdims=keepdim)


@_prod.derivative("input")
def _(grad: Array, input: Array, axes: Shape) -> Array:
    last = tuple(range(input.ndim - len(axes), input.ndim))
    moved = np.moveaxis(input, axes, last)
    rows = moved.reshape((*moved.shape[: input.ndim - len(axes)], _count(input.shape, axes)))
    others = np.moveaxis(_product_of_others(rows).reshape(moved.shape), last, axes)
    return _restored(grad, input.shape, axes) * others


def _product_of_others(x: Array) -> Array:
    """For each element, the product of the rest of its row. Dividing would fail at a zero."""
    length = x.shape[-1]
    if length <= 1:
        return np.ones_like(x)
    if length % 2:
        x = np.concatenate([x, np.ones_like(x[..., :1])], -1)
    left, right = x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]
    other_pairs = _product_of_others(left * right)
    return np.concatenate([other_pairs * right, other_pairs * left], -1)[..., :length]


@numpy_names
def prod(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The product over `dim`, or of everything."""
    return apply(_prod, (input, axes_of(dim, input.ndim), keepdim))


@op(integers=True)
def _amax(input: Array, axes: Shape, keepdim: bool) -> Array:
    return np.max(input, axis=axes, keepdims=keepdim)


@op(integers=True)
def _amin(input: Array, axes: Shape, keepdim: bool) -> Array:
    return np.min(input, axis=axes, keepdims=keepdim)


@_amax.derivative("input")
@_amin.derivative("input")
def _(grad: Array, input: Array, axes: Shape, out: Array) -> Array:
    winners = input == _restored(out, input.shape, axes)
    ties = cast(total(winners, axes, True), grad.dtype)
    return np.where(winners, _restored(grad, input.shape, axes) / ties, 0)


@numpy_names
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest element over `dim`. Ties share the gradient."""
    return apply(_amax, (input, axes_of(dim, input.ndim), keepdim))


@numpy_names
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The smallest element over `dim`. Ties share the gradient."""
    return apply(_amin, (input, axes_of(dim, input.ndim), keepdim))


@op
def _norm(input: Array, axes: Shape, keepdim: bool, p: float) -> Array:
    if p == 2:
        return np.sqrt(total(input * input, axes, keepdim))
    return total(np.abs(input) ** p, axes, keepdim) ** (1 / p)


@_norm.derivative("input")
def _(grad: Array, input: Array, axes: Shape, p: float, out: Array) -> Array:
    grad, out = _restored(grad, input.shape, axes), _restored(out, input.shape, axes)
    out = out + (out == 0)  # at zero, the gradient is 0 and not 0 / 0
    if p == 2:
        return input * (grad / out)
    return grad * np.sign(input) * (np.abs(input) / out + (input == 0)) ** (p - 1)


@numpy_names
def norm(input: Tensor, p: float | str = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """sum(|input| ** p) ** (1 / p)"""
    if p in (math.inf, -math.inf):
        return (amax if p == math.inf else amin)(input.abs(), dim, keepdim)
    if p == 0:
        return sum(input != 0, dim, keepdim, dtype=input.dtype)
    if isinstance(p, str) and p != "fro":
        raise ValueError(f"norm takes a number or 'fro' for p, not {p!r}")
    return apply(_norm, (input, axes_of(dim, input.ndim), keepdim, 2 if p == "fro" else p))


def _deviations(
    input: Tensor, dim: Any, unbiased: bool | None, correction: float | None
) -> tuple[Tensor, Shape, float]:
    """input - mean, the axes, and what to divide the sum of squares by."""
    if isinstance(dim, bool):  # var(False) means var(unbiased=False)
        dim, unbiased = None, dim
    axes = axes_of(dim, input.ndim)
    # Measured from their first element, equal values deviate by exactly 0.
    first = tuple(slice(1 if axis in axes else None) for axis in range(input.ndim))
    shifted = input - wrap(input._array[first])
    lost = correction if correction is not None else unbiased is not False
    return shifted - mean(shifted, axes, True), axes, max(_count(input.shape, axes) - lost, 0)


@numpy_names
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """sum((input - mean) ** 2) / (n - correction), where the correction is 1 by default."""
    deviations, axes, count = _deviations(input, dim, unbiased, correction)
    return sum(deviations.square(), axes, keepdim) / count


@numpy_names
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`."""
    deviations, axes, count = _deviations(input, dim, unbiased, correction)
    return norm(deviations, 2, axes, keepdim) / math.sqrt(count)


@op
def _softmax(input: Array, axes: Shape) -> Array:
    powers = np.exp(input - np.max(input, axis=axes, keepdims=True))
    return powers / total(powers, axes, True)


@_softmax.derivative("input")
def _(grad: Array, axes: Shape, out: Array) -> Array:
    return out * (grad - total(grad * out, axes, True))


@numpy_names
def softmax(input: Tensor, dim: int) -> Tensor:
    """exp(input) / sum(exp(input)) along `dim`: scores as probabilities."""
    return apply(_softmax, (input, axes_of(dim, input.ndim)))


@op
def _log_softmax(input: Array, axes: Shape) -> Array:
    shifted = input - np.max(input, axis=axes, keepdims=True)
    return shifted - np.log(total(np.exp(shifted), axes, True))


@_log_softmax.derivative("input")
def _(grad: Array, axes: Shape, out: Array) -> Array:
    return grad - np.exp(out) * total(grad, axes, True)


@numpy_names
def log_softmax(input: Tensor, dim: int) -> Tensor:
    """log(softmax(input)), without underflow."""
    return apply(_log_softmax, (input, axes_of(dim, input.ndim)))


@op
def _logsumexp(input: Array, axes: Shape, keepdim: bool) -> Array:
    top = np.max(input, axis=axes, keepdims=True)
    top = keep(top, np.isfinite(top))  # inf - inf would be NaN
    out = np.log(total(np.exp(input - top), axes, True)) + top
    return out if keepdim else np.squeeze(out, axes)


@_logsumexp.derivative("input")
def _(grad: Array, input: Array, axes: Shape) -> Array:
    return _restored(grad, input.shape, axes) * _softmax.forward(input, axes)


@numpy_names
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """log(sum(exp(input))), without overflow."""
    return apply(_logsumexp, (input, axes_of(dim, input.ndim), keepdim))


@op(integers=True)
def _cumsum(input: Array, axis: int) -> Array:
    return np.cumsum(input, axis)


@_cumsum.derivative("input")
def _(grad: Array, axis: int) -> Array:
    return np.flip(np.cumsum(np.flip(grad, axis), axis), axis)


@numpy_names
def cumsum(input: Tensor, dim: int) -> Tensor:
    """The running sum along `dim`."""
    return apply(_cumsum, (input, one_axis(dim, input.ndim))) if input.ndim else input.clone()


@numpy_names
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether any element over `dim` is nonzero."""
    return wrap(np.any(input._array, axis=axes_of(dim, input.ndim), keepdims=keepdim))


@numpy_names
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether every element over `dim` is nonzero."""
    return wrap(np.all(input._array, axis=axes_of(dim, input.ndim), keepdims=keepdim))
