"""Hangs the operations on Tensor, so that `tl.exp(x)` is also `x.exp()` and `a + b` works."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..core.backward import backward
from ..core.op import Op, apply
from ..core.tensor import Tensor
from . import (
    arithmetic,
    comparisons,
    composites,
    conversion,
    creation,
    indexing,
    linalg,
    matrices,
    numpy_calls,
    ordering,
    piecewise,
    random,
    reductions,
    shapes,
    smooth,
    views,
    writes,
)

Method = Callable[..., Any]
OPERANDS = (Tensor, float, int, np.ndarray, np.generic)

# The functions of each file whose first argument is a tensor.
FUNCTIONS = {
    arithmetic: "add sub mul div neg pow remainder floor_divide clone",
    smooth: "square sqrt rsqrt reciprocal exp expm1 log log1p log2 log10 sin cos tan asin acos "
    "atan sinh cosh tanh sigmoid erf atan2 logaddexp",
    piecewise: "abs relu maximum minimum clamp masked_fill sign floor ceil round",
    comparisons: "eq ne lt le gt ge logical_and logical_or logical_xor logical_not isnan isinf "
    "isfinite isclose allclose equal",
    reductions: "sum mean prod amax amin norm var std softmax log_softmax logsumexp cumsum any all",
    ordering: "argmax argmin argsort max min sort topk median nonzero unique bincount",
    shapes: "reshape view flatten squeeze unsqueeze permute transpose t movedim expand repeat "
    "repeat_interleave narrow split chunk unbind flip roll contiguous is_contiguous",
    indexing: "gather scatter scatter_add index_select index_add",
    matrices: "diagonal diag diag_embed trace tril triu",
    linalg: "matmul mm mv bmm dot outer det slogdet",
    composites: "lerp addcmul addcdiv clamp_min clamp_max nan_to_num masked_select count_nonzero "
    "cumprod diff unflatten",
    views: "detach",
    writes: "copy_ fill_ fill_diagonal_ zero_ detach_",
    random: "bernoulli multinomial uniform_ normal_ bernoulli_",
    conversion: "to size numel is_floating_point item tolist numpy",
}
SYNONYMS = {
    "clip": "clamp",
    "ravel": "flatten",
    "swapaxes": "transpose",
    "broadcast_to": "expand",
    "nelement": "numel",
    "type_as": "to",
    "to_numpy": "numpy",  # the name that matplotlib looks for
    "__abs__": "abs",
    "__matmul__": "matmul",
}
IN_PLACE = (
    "add sub mul div pow neg remainder floor_divide lerp addcmul addcdiv sqrt exp log tanh sigmoid "
    "abs relu clamp clamp_min clamp_max masked_fill floor round sign scatter scatter_add index_add "
    "tril triu"
)
DTYPES = {
    "float": np.float32,
    "double": np.float64,
    "half": np.float16,
    "long": np.int64,
    "int": np.int32,
    "byte": np.uint8,
    "bool": np.bool_,
}
OPERATORS: dict[str, Any] = {
    "add": arithmetic._add,
    "sub": arithmetic._sub,
    "mul": arithmetic.mul,
    "truediv": arithmetic._div,
    "floordiv": arithmetic.floor_divide,
    "mod": arithmetic.remainder,
    "pow": arithmetic.pow,
    "and": comparisons.bitwise_and,
    "or": comparisons.bitwise_or,
    "xor": comparisons.bitwise_xor,
}


def _method(op: Op) -> Method:
    """A plain function, because only those become methods."""
    return functools.wraps(op, updated=())(lambda *args, **kwargs: op(*args, **kwargs))


def _operator(op: Op) -> Method:
    def method(self: Tensor, other: Any) -> Any:
        return apply(op, (self, other)) if isinstance(other, OPERANDS) else NotImplemented

    return method


def _reflected(op: Op) -> Method:
    def method(self: Tensor, other: Any) -> Any:
        return apply(op, (other, self)) if isinstance(other, OPERANDS) else NotImplemented

    return method


def _converter(target: Any) -> Method:
    def method(self: Tensor) -> Tensor:
        return conversion.to(self, target)

    method.__doc__ = f"`to({target})`"
    return method


def _shaped_as(function: Method) -> Method:
    def method(self: Tensor, other: Tensor) -> Tensor:
        return function(self, other.shape)

    method.__doc__ = f"`{function.__name__}` to the shape of `other`."
    return method


def _rows(self: Tensor) -> Iterator[Tensor]:
    count = len(self)  # raises for a 0-d tensor
    if self.requires_grad:  # unbind keeps the backward pass through many rows cheap
        return iter(self.unbind())
    return (self[i] for i in range(count))


def _where(self: Tensor, condition: Tensor, other: Tensor | float) -> Tensor:
    """This tensor where the condition holds, and `other` elsewhere."""
    return piecewise.where(condition, self, other)


def _dim(self: Tensor) -> int:
    """The number of axes."""
    return self.ndim


def _type(self: Tensor, dtype: Any) -> Tensor:
    """`to(dtype)`"""
    return conversion.to(self, dtype)


def _reversed_axes(self: Tensor) -> Tensor:
    """A view with the axes in reverse order."""
    return shapes.permute(self, *range(self.ndim)[::-1])


def _transposed(self: Tensor) -> Tensor:
    """A view with the last two axes swapped."""
    return shapes.transpose(self, -2, -1)


def _is_cuda(self: Tensor) -> bool:
    """Whether the numbers are on the GPU."""
    return self.device == "cuda"


def _concrete(self: Tensor) -> Any:
    """The array inside."""
    return self._array


def _table() -> dict[str, Any]:
    table: dict[str, Any] = {}
    for file, names in FUNCTIONS.items():
        for name in names.split():
            function = getattr(file, name)
            table[name] = _method(function) if isinstance(function, Op) else function
    table |= {f"{name}_": writes.in_place(table[name], f"{name}_") for name in IN_PLACE.split()}
    table |= {f"{name}_": writes.reshaping(table[name]) for name in ("squeeze", "unsqueeze", "t")}
    table |= {f"{name}_as": _shaped_as(table[name]) for name in ("view", "reshape", "expand")}
    for name in ("zeros", "ones", "full", "tensor"):
        table[f"new_{name}"] = creation.beside(getattr(creation, name))
    table |= {name: table[meaning] for name, meaning in SYNONYMS.items()}
    table |= {name: _converter(np.dtype(dtype)) for name, dtype in DTYPES.items()}
    table |= {name: _converter(name) for name in ("cpu", "cuda")}
    for name, op in OPERATORS.items():
        table[f"__{name}__"], table[f"__r{name}__"] = _operator(op), _reflected(op)
        table[f"__i{name}__"] = writes.in_place(op, f"in-place {op.name}")
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        table[f"__{name}__"] = _operator(getattr(comparisons, name))
    return table | {
        "backward": backward,
        "where": _where,
        "inverse": _method(linalg.inv),
        "type": _type,
        "dim": _dim,
        "data": property(views.detach, views.set_data),
        "T": property(_reversed_axes),
        "mT": property(_transposed),
        "is_cuda": property(_is_cuda),
        "handle": numpy_calls.handle,
        "foreign": numpy_calls.foreign,
        "concrete": _concrete,
        "__init__": creation.initialise,
        "__neg__": lambda self: apply(arithmetic.neg, (self,)),
        "__pos__": lambda self: self,
        "__invert__": _method(comparisons.bitwise_not),
        "__getitem__": indexing.getitem,
        "__setitem__": writes.setitem,
        "__len__": conversion.length,
        "__iter__": _rows,
        "__contains__": lambda self, value: bool((self == value).any()),
        "__bool__": lambda self: bool(self.item()),
        "__int__": lambda self: int(self.item()),
        "__float__": lambda self: float(self.item()),
        "__index__": conversion.as_index,
        "__format__": conversion.formatted,
        "__repr__": conversion.represent,
        "__reduce__": conversion.reduce,
        "__array__": conversion.as_array,
        "__dlpack__": conversion.as_dlpack,
        "__dlpack_device__": lambda self: (1 if self.device == "cpu" else 2, 0),
    }


METHODS = _table()
for _name, _member in METHODS.items():
    setattr(Tensor, _name, _member)
