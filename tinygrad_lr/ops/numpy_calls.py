"""What NumPy's functions do with tensors: each primitive becomes the op that records it.

This keeps `np.sin(x)` in the graph. It is also how a rule, which is plain NumPy, gets recorded
when it is given tensors, and so how every op has derivatives of any order.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import backend
from ..backend import ForeignCall, Shape, primitives
from ..core.mode import mode
from ..core.op import apply
from ..core.tensor import Tensor, wrap
from . import arithmetic, conversion, indexing, linalg, piecewise, reductions, shapes, smooth
from .creation import tensor

SAME_NAME = "square sqrt reciprocal exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh"
REDUCTIONS = {"max": reductions._amax, "min": reductions._amin, "prod": reductions._prod}


def _scatter(values: Tensor, index: Tensor, axis: int, size: int, combine: str) -> Any:
    shape = (*values.shape[:axis], size, *values.shape[axis + index.ndim :])
    return indexing._add_at(values, shape, (axis,), index) if combine == "add" else None


def _concatenate(axis: int, *tensors: Tensor) -> Tensor:
    return shapes.cat(tensors, axis)


def _reduce(x: Tensor, name: str, axes: Shape, keepdims: bool) -> Tensor | None:
    return REDUCTIONS[name](x, axes, keepdims) if name in REDUCTIONS else None


def _along(x: Tensor, name: str, axis: int) -> Tensor | None:
    return reductions._cumsum(x, axis) if name == "cumsum" else None


def _where(condition: Any, x: Any, y: Any) -> Tensor:
    if isinstance(condition, Tensor) and condition.dtype != bool:
        condition = condition != 0
    return apply(piecewise._where, (condition, x, y))


# An entry that returns no tensor has no gradient to record.
OPS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): getattr(smooth, name) for name in [*SAME_NAME.split(), "logaddexp"]},
    np.add: arithmetic._add,
    np.subtract: arithmetic._sub,
    np.multiply: arithmetic.mul,
    np.divide: arithmetic._div,
    np.negative: arithmetic.neg,
    np.positive: arithmetic.clone,
    np.power: arithmetic.pow,
    np.remainder: arithmetic.remainder,
    np.floor_divide: arithmetic.floor_divide,
    np.arcsin: smooth.asin,
    np.arccos: smooth.acos,
    np.arctan: smooth.atan,
    np.arctan2: smooth.atan2,
    np.absolute: piecewise.abs,
    np.fabs: piecewise.abs,
    np.sign: piecewise.sign,
    np.floor: piecewise.floor,
    np.ceil: piecewise.ceil,
    np.rint: piecewise.round,
    np.maximum: piecewise.maximum,
    np.minimum: piecewise.minimum,
    np.where: _where,
    np.reshape: shapes.reshape,
    np.transpose: shapes.permute,
    np.broadcast_to: shapes.expand,
    np.matmul: linalg._matmul,
    backend.solve: linalg._solve,
    backend.inv: linalg.inv,
    np.linalg.det: linalg.det,
    backend.cholesky: linalg._cholesky,
    operator.getitem: indexing.getitem,
    backend.erf: smooth.erf,
    backend.copy: arithmetic.clone,
    backend.cast: conversion._cast,
    backend.transfer: conversion.to,
    backend.total: reductions._sum,
    backend.concatenate: _concatenate,
    backend.assign: indexing._assign,
    backend.take: lambda x, index, axis: indexing._index(x, (axis,), index),
    backend.scatter: _scatter,
    backend.windows: shapes._windows,
    backend.overlap: shapes._overlap,
    backend.cofactor: linalg._cofactor,
    backend.full: lambda like, *options: wrap(backend.full(like._array, *options)),
    primitives.slogdet: lambda x, part: linalg.slogdet(x)[part],
    primitives.reduce: _reduce,
    primitives.along: _along,
}


def handle(self: Tensor, function: Callable[..., Any], args: tuple[Any, ...]) -> Tensor:
    """Run a primitive on tensors."""
    args = tuple(_as_operand(arg, self) for arg in args)
    result = OPS[function](*args) if function in OPS else None
    if isinstance(result, Tensor):
        return result
    out = backend.call(function, *[arg._array if isinstance(arg, Tensor) else arg for arg in args])
    if out.dtype.kind == "f":  # comparisons and positions have no gradient to lose
        _refuse_if_tracked(function, [arg for arg in args if isinstance(arg, Tensor)])
    return wrap(out)


def _as_operand(arg: Any, beside: Tensor) -> Any:
    if isinstance(arg, np.generic):
        return arg.item()
    if isinstance(arg, (np.ndarray, list)):
        return tensor(arg, device=beside.device)
    return wrap(arg) if hasattr(arg, "size") and not isinstance(arg, Tensor) else arg


def foreign(self: Tensor, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Run a NumPy function that we cannot differentiate, as long as no gradient is lost."""

    def unwrapped(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            items = [unwrapped(item) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, Tensor):
            _refuse_if_tracked(function, [value])
            return value.numpy()
        return value

    if function.__name__ == "at":  # which would write even to a read-only array
        raise TypeError("ufunc.at cannot write to a tensor: use index_add_ or scatter_add_")
    return function(*unwrapped(args), **{name: unwrapped(v) for name, v in kwargs.items()})


def _refuse_if_tracked(function: Callable[..., Any], tensors: list[Tensor]) -> None:
    if mode.recording and any(x.requires_grad for x in tensors):
        raise ForeignCall(
            f"{function.__name__}, called this way, has no derivative here, and its input requires "
            "grad. Declare it with @tl.op, or call detach() if you need no gradient."
        )
