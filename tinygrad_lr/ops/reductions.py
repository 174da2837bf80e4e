"""Ops that combine the elements along some axes."""

import math
from typing import Any

import numpy as np

from ..backend import Array, Shape, cast, keep, keeping_order, reads_as, total
from ..backend.primitives import along, reduce
from ..backend.shortcuts import total_of_products
from ..core.op import Op, apply, op
from ..core.tensor import Tensor, wrap
from .declare import answers, method
from .dims import Dims, axes_of, numpy_names, one_axis

__all__ = [
    "all", "amax", "amin", "any", "cumsum", "log_softmax", "logsumexp", "mean", "norm", "prod",
    "softmax", "std", "sum", "var",
]  # fmt: skip

MASKED_ROW = "Leave one finite score in each row: a mask must not hide a whole row."


@reads_as("{0}")
def _restored(x: Array, shape: Shape, axes: Shape) -> Array:
    """A reduced array with its reduced axes back, at size 1, so that it broadcasts."""
    return x.reshape(tuple(1 if axis in axes else n for axis, n in enumerate(shape)))


def _count(shape: Shape, axes: Shape) -> int:
    return math.prod([shape[axis] for axis in axes])


def _widened(input: Tensor, dtype: Any) -> Tensor:
    """The input in the dtype to add it up in. NumPy would keep bytes unsigned."""
    return input if dtype is None and input.dtype.kind != "u" else input.to(dtype or np.int64)


def _safely(op: Op, input: Tensor, *options: Any) -> Tensor:
    """Apply an op whose inner sum could overflow float16 although its result would not."""
    if input.dtype.char == "e":
        return apply(op, (input.float(), *options)).half()
    return apply(op, (input, *options))


@answers(total)
@op(integers=True)
def _sum(input: Array, axes: Shape | None, keepdim: bool) -> Array:
    input = cast(input, np.dtype(np.int64)) if input.dtype.kind == "u" else input
    return total(input, tuple(range(input.ndim)) if axes is None else axes, keepdim)


@_sum.derivative("input")
def sum_grad(grad: Array, input_shape: Shape, axes: Shape | None) -> Array:
    """Each element counts once in its sum, so it gets that sum's gradient."""
    grad = grad if axes is None else _restored(grad, input_shape, axes)
    return np.broadcast_to(grad, input_shape)


@method
def sum(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: Any = None,
    axis: Dims = None,
    keepdims: bool = False,
) -> Tensor:
    """The sum over `dim`, or of everything. `axis` and `keepdims` are NumPy's names."""
    dim = axis if dim is None else dim
    axes = None if dim is None else axes_of(dim, getattr(input, "ndim", 1))
    if dtype is None:
        return apply(_sum, (input, axes, keepdim or keepdims))
    return apply(_sum, (input.to(dtype), axes, keepdim or keepdims)).to(dtype)


@op(advice="Check that it is not given an empty tensor.")
def _mean(input: Array, axes: Shape, keepdim: bool) -> Array:
    return total(input, axes, keepdim) / _count(input.shape, axes)


@_mean.derivative("input")
def mean_grad(grad: Array, input_shape: Shape, axes: Shape) -> Array:
    share = grad / _count(input_shape, axes)
    return np.broadcast_to(_restored(share, input_shape, axes), input_shape)


@method
@numpy_names
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The mean over `dim`, or of everything."""
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise TypeError(f"a mean needs a floating point dtype, not {dtype}")
    return _safely(_mean, _widened(input, dtype), axes_of(dim, input.ndim), keepdim)


@op(integers=True)
def _prod(input: Array, axes: Shape, keepdim: bool) -> Array:
    return reduce(input, "prod", axes, keepdim)


@_prod.derivative("input")
def prod_grad(grad: Array, input: Array, axes: Shape) -> Array:
    first = tuple(range(len(axes)))
    moved = np.moveaxis(input, axes, first)
    rows = np.copy(moved).reshape((_count(input.shape, axes), *moved.shape[len(axes) :]))
    others = np.moveaxis(_product_of_others(rows).reshape(moved.shape), first, axes)
    return _restored(grad, input.shape, axes) * others


def _product_of_others(x: Array) -> Array:
    """For each row, the product of all the other rows. Dividing would fail at a zero."""
    length = x.shape[0]
    if length <= 1:
        return np.ones_like(x)
    if length % 2:
        x = np.concatenate([x, np.ones_like(x[:1])])
    upper, lower = x[: x.shape[0] // 2], x[x.shape[0] // 2 :]
    other_pairs = _product_of_others(upper * lower)
    return np.concatenate([other_pairs * lower, other_pairs * upper])[:length]


@method
@numpy_names
def prod(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The product over `dim`, or of everything."""
    out = apply(_prod, (_widened(input, dtype), axes_of(dim, input.ndim), keepdim))
    return out.to(dtype=dtype)


@op(integers=True, stops="only the largest element gets a gradient")
def _amax(input: Array, axes: Shape, keepdim: bool) -> Array:
    return reduce(input, "max", axes, keepdim)


@op(integers=True, stops="only the smallest element gets a gradient")
def _amin(input: Array, axes: Shape, keepdim: bool) -> Array:
    return reduce(input, "min", axes, keepdim)


@_amax.derivative("input")
@_amin.derivative("input")
def amax_grad(grad: Array, input: Array, axes: Shape, out: Array) -> Array:
    winners = (input == _restored(out, input.shape, axes)) | np.isnan(input)
    ties = total(cast(winners, grad.dtype), axes, True)
    return keep(_restored(grad, input.shape, axes) / ties, winners)


@method
@numpy_names
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest element over `dim`. Ties share the gradient."""
    return apply(_amax, (input, axes_of(dim, input.ndim), keepdim))


@method
@numpy_names
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The smallest element over `dim`. Ties share the gradient."""
    return apply(_amin, (input, axes_of(dim, input.ndim), keepdim))


def _unit(x: Array, axes: Shape, p: float) -> Array:
    """What to measure `x` in so that its powers neither overflow nor vanish. It is mostly 1."""
    if 0 in x.shape:
        return 1
    size = reduce(np.abs(x), "max" if p > 0 else "min", axes, True)
    safe = float(np.finfo(x.dtype).max) ** (0.4 / max(abs(p), 1))
    extreme = ((size > safe) | (size < 1 / safe)) & (size > 0) & (size < math.inf)
    return np.where(extreme, size, 1)


@op(sample=lambda draw: (*draw.reduction(), draw.pick(2, 1, 3, 1.5)))
def _norm(input: Array, axes: Shape, keepdim: bool, p: float) -> Array:
    unit = _unit(input, axes, p)
    sizes = input / unit if p == 2 else np.abs(input) / unit
    out = unit * total(sizes**p, axes, True) ** (1 / p)
    return out if keepdim else np.squeeze(out, axes)


@_norm.derivative("input")
def norm_grad(grad: Array, input: Array, axes: Shape, p: float, out: Array) -> Array:
    grad, out = _restored(grad, input.shape, axes), _restored(out, input.shape, axes)
    out = out + (out == 0)  # at zero, the gradient is 0 and not 0 / 0
    if p == 2:
        return grad * (input / out)
    return grad * np.sign(input) * (np.abs(input) / out + (input == 0)) ** (p - 1)


@method
@numpy_names
def norm(input: Tensor, p: Any = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """sum(|input| ** p) ** (1 / p)"""
    if p == math.inf:
        return amax(input.abs(), dim, keepdim)
    if p == -math.inf:
        return amin(input.abs(), dim, keepdim)
    if p == 0:  # how many elements are not zero
        return sum(input.sign().abs().masked_fill(input.isnan(), 1), dim, keepdim)
    if p == 1:
        return sum(input.abs(), dim, keepdim)
    if isinstance(p, str) and p != "fro":
        raise ValueError(f"norm takes a number or 'fro' for p, not {p!r}")
    return _safely(_norm, input, axes_of(dim, input.ndim), keepdim, 2 if p in ("fro", None) else p)


def _deviations(x: Array, axes: Shape) -> Array:
    """x - mean(x). Measured from their first element, equal values deviate by exactly 0."""
    shifted = x - x[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]
    return shifted - total(shifted, axes, True) / _count(x.shape, axes)


@op
def _var(input: Array, axes: Shape, keepdim: bool, count: float) -> Array:
    return total(np.square(_deviations(input, axes)), axes, keepdim) / count


@_var.derivative("input")
def var_grad(grad: Array, input: Array, axes: Shape, count: float) -> Array:
    return _restored(2 * grad / count, input.shape, axes) * _deviations(input, axes)


@op
def _std(input: Array, axes: Shape, keepdim: bool, count: float) -> Array:
    deviations = _deviations(input, axes)
    unit = _unit(deviations, axes, 2)
    out = unit * np.sqrt(total(np.square(deviations / unit), axes, True) / count)
    return out if keepdim else np.squeeze(out, axes)


@_std.derivative("input")
def std_grad(grad: Array, input: Array, axes: Shape, count: float, out: Array) -> Array:
    grad, out = _restored(grad, input.shape, axes), _restored(out, input.shape, axes)
    scores = _deviations(input, axes) / (out + (out == 0))  # 0, not 0 / 0, for equal values
    return keep(grad, out != 0) / count * scores


def _spread(
    op: Op, input: Tensor, dim: Any, unbiased: bool, keepdim: bool, correction: Any
) -> Tensor:
    if isinstance(dim, bool):  # var(False) means var(unbiased=False)
        dim, unbiased = None, dim
    axes = axes_of(dim, input.ndim)
    count = _count(input.shape, axes) - (unbiased if correction is None else correction)
    return _safely(op, input, axes, keepdim, max(count, 0))


@method
@numpy_names
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """sum((input - mean) ** 2) / (n - correction). The correction is 1 by default."""
    return _spread(_var, input, dim, unbiased, keepdim, correction)


@method
@numpy_names
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`."""
    return _spread(_std, input, dim, unbiased, keepdim, correction)


def _top(x: Array, axes: Shape) -> Array:
    """What to subtract so that exp cannot overflow: the largest element, if there is one."""
    return total(x, axes, True) if 0 in x.shape else reduce(x, "max", axes, True)


@op(
    advice=MASKED_ROW, stops="it is saturated: one score is so far above the rest that it takes all"
)
def _softmax(input: Array, axes: Shape) -> Array:
    powers = np.exp(input - _top(input, axes))
    return powers / total(powers, axes, True)


@_softmax.derivative("input")
def softmax_grad(grad: Array, axes: Shape, out: Array) -> Array:
    return (grad - total_of_products(grad, out, axes)) * out


@method
@numpy_names
def softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """exp(input) / sum(exp(input)) along `dim`: scores as probabilities."""
    return _safely(_softmax, _widened(input, dtype), axes_of([dim], input.ndim))


@op(advice=MASKED_ROW)
def _log_softmax(input: Array, axes: Shape) -> Array:
    shifted = input - _top(input, axes)
    return shifted - np.log(total(np.exp(shifted), axes, True))


@_log_softmax.derivative("input")
def log_softmax_grad(grad: Array, axes: Shape, out: Array) -> Array:
    return grad - np.exp(out) * total(grad, axes, True)


@method
@numpy_names
def log_softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """log(softmax(input)), without underflow."""
    return _safely(_log_softmax, _widened(input, dtype), axes_of([dim], input.ndim))


@op(advice=MASKED_ROW)
def _logsumexp(input: Array, axes: Shape, keepdim: bool) -> Array:
    top = _top(input, axes)
    top = keep(top, np.isfinite(top))  # inf - inf would be NaN
    out = np.log(total(np.exp(input - top), axes, True)) + top
    return out if keepdim else np.squeeze(out, axes)


@_logsumexp.derivative("input")
def logsumexp_grad(grad: Array, input: Array, axes: Shape) -> Array:
    """grad * softmax(input)"""
    top = _top(input, axes)
    powers = np.exp(keep(input - top, (input != top) | np.isfinite(top)))  # infinities can tie
    return _restored(grad, input.shape, axes) * (powers / total(powers, axes, True))


@method
@numpy_names
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """log(sum(exp(input))), without overflow."""
    return _safely(_logsumexp, input, axes_of(dim, input.ndim), keepdim)


@op(integers=True)
def _cumsum(input: Array, axis: int) -> Array:
    return along(input, "cumsum", axis)


@_cumsum.derivative("input")
def cumsum_grad(grad: Array, axis: int) -> Array:
    return np.flip(along(np.flip(grad, axis), "cumsum", axis), axis)


@method
@numpy_names
def cumsum(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """The running sum along `dim`."""
    input, axis = _widened(input, dtype), one_axis(dim, input.ndim)
    out = apply(_cumsum, (input, axis)) if input.ndim else apply(_sum, (input, None, False))
    return out.to(dtype=dtype)


def _truth(name: str, input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    axes = () if dim in ((), []) else axes_of(dim, input.ndim)
    out = wrap(reduce(keeping_order(input._array), name, axes, keepdim))
    return out.byte() if input.dtype == np.uint8 else out  # bytes are PyTorch's older booleans


@method
@numpy_names
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether any element over `dim` is nonzero."""
    return _truth("any", input, dim, keepdim)


@method
@numpy_names
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether every element over `dim` is nonzero."""
    return _truth("all", input, dim, keepdim)


@answers(reduce)
def _reduce(x: Tensor, name: str, axes: Shape, keepdims: bool) -> Tensor | None:
    op = {"max": _amax, "min": _amin, "prod": _prod}.get(name)
    return None if op is None else apply(op, (x, axes, keepdims))


@answers(along)
def _along(x: Tensor, name: str, axis: int) -> Tensor | None:
    return apply(_cumsum, (x, axis)) if name == "cumsum" else None
