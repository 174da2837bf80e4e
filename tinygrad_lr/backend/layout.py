"""Gives results on the GPU the layout that they have on the CPU.

NumPy stores `x.T * 2` by columns, like `x.T`. CuPy stores every result by rows, which would change
whether a later `reshape` shares memory or copies, and would undo the layout of a convolution.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .devices import CUDA, HOST, module
from .dispatch import Array, Shape, Wrapper, is_array

# The methods whose other axes keep their order too, with their parameters.
REDUCTIONS = {
    **dict.fromkeys(["sum", "prod", "mean"], ("axis", "dtype", "out", "keepdims")),
    **dict.fromkeys(["max", "min", "any", "all"], ("axis", "out", "keepdims")),
}


def keeping_order(x: Any) -> Any:
    """`x`, but if it is a CuPy array not stored by rows, results will keep its layout."""
    if isinstance(x, (*HOST, Wrapper)) or not is_array(x) or x.flags.c_contiguous:
        return x
    steps = [abs(stride) for n, stride in zip(x.shape, x.strides) if n > 1 and stride]
    return x if steps == sorted(steps, reverse=True) else x.view(_ordered())


@functools.cache
def _ordered() -> type:
    plain = module(CUDA).ndarray

    class Ordered(np.lib.mixins.NDArrayOperatorsMixin, plain):  # type: ignore[misc, valid-type]
        def __array_ufunc__(self, ufunc: Any, method: Any, *args: Any, **options: Any) -> Any:
            if any(isinstance(x, Wrapper) for x in args):
                return NotImplemented
            if method == "__call__" and not options and ufunc.nout == 1 and not ufunc.signature:
                return _elementwise(ufunc, args)
            return plain.__array_ufunc__(self, ufunc, method, *args, **options)

        def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
            if any(issubclass(kind, Wrapper) for kind in types):
                return NotImplemented
            if function in (np.where, np.clip) and not options:
                return _elementwise(function, args)
            if function is np.concatenate and len(args) == 2:
                return _joined(*args)
            if function is np.stack and len(args) == 2:
                return _joined([np.expand_dims(x, args[1]) for x in args[0]], args[1])
            return plain.__array_function__(self, function, (), args, options)

    for name in REDUCTIONS:
        setattr(Ordered, name, functools.partialmethod(_reduced, name))
    return Ordered


def _in_order(function: Callable[..., Array], order: list[int], args: Any) -> Array:
    """Put the axes in the order of memory, compute by rows, and put them back."""
    plain = module(CUDA).ndarray

    def arranged(x: Array) -> Array:
        return x.view(plain)[(None,) * (len(order) - x.ndim)].transpose(order)

    out = function(*[arranged(x) if isinstance(x, plain) else x for x in args])
    return keeping_order(out.transpose(np.argsort(order).tolist()))


def _elementwise(function: Callable[..., Array], args: tuple[Any, ...]) -> Array:
    order = _order(*[(x.shape, x.strides) for x in args if getattr(x, "ndim", 0)])
    return _in_order(function, order, args)


def _joined(arrays: list[Array], axis: int) -> Array:
    order = _order(*[(x.shape, x.strides) for x in arrays], joined=axis)
    moved = order.index(axis % len(order))
    return _in_order(lambda *parts: np.concatenate(parts, moved), order, arrays)


def _reduced(x: Array, name: str, *args: Any, **options: Any) -> Array:
    options |= zip(REDUCTIONS[name], args)
    if options.get("out") is not None:
        return getattr(module(CUDA).ndarray, name)(x, **options)
    axis, order = options.get("axis"), _order((x.shape, x.strides))
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    moved = options | {"axis": tuple(map(order.index, axes)), "keepdims": True}
    out = _in_order(operator.methodcaller(name, **moved), order, [x])
    return out if options.get("keepdims") else out.squeeze(axes)


@functools.lru_cache(1024)
def _order(*layouts: tuple[Shape, Shape], joined: int | None = None) -> list[int]:
    """The axes of NumPy's result for operands of these shapes and strides, slowest first."""
    models = [_miniature(*layout) for layout in layouts]
    if joined is None:
        out = np.nditer([0, *models, None]).operands[-1]  # what any ufunc would allocate
    else:
        out = np.concatenate(models, joined)
    return sorted(range(out.ndim), key=lambda axis: -out.strides[axis])


def _miniature(shape: Shape, strides: Shape) -> Array:
    steps = sorted({0, *map(abs, strides)})
    ranks = [steps.index(abs(stride)) for stride in strides]
    return np.ndarray([1 + (n > 1) for n in shape], bool, bytes(sum(ranks) + 1), 0, ranks)
