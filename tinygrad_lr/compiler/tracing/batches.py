"""NumPy arrays among a step's arguments, as inputs of its program."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import backend
from ...backend import Array
from ...backend.trees import leaves, tree_map
from ...core.tensor import Tensor
from ...views.borrowed import borrow, can_borrow
from ..guards.purity import is_tree
from ..ir.program import Value
from .tracer import Trace, Tracer, real

SLICING = (operator.getitem, np.reshape, np.transpose)
LAYOUT = ("flags", "strides", "itemsize", "nbytes")  # which the guards check


class StandIn(Tracer):
    """Stands in for a NumPy array that the user's code holds, until it becomes a tensor.

    Arithmetic, slices, `reshape` and `astype` are traced. For all else it is the real array, and
    the trace gives up.
    """

    __slots__ = ()
    __class__ = np.ndarray  # type: ignore[assignment]  # for isinstance

    def concrete(self) -> Array:
        self.trace.give_up("it works on a NumPy argument in NumPy: make a tensor of that first")
        return self.base

    def handle(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Array:
        out = self.trace.call(function, args)
        in_numpy = function in SLICING or isinstance(function, np.ufunc)
        return _as_batch(out) if in_numpy and Tracer not in map(type, args) else out

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(x, Tensor) for x in args):
            return NotImplemented
        return super().__array_ufunc__(ufunc, method, *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in SLICING or function is np.matmul:
            return super().__array_function__(function, types, args, kwargs)
        return self.foreign(function, args, kwargs)

    def __getitem__(self, key: Any) -> Array:
        parts = key if isinstance(key, tuple) else (key,)
        if all(part is None or part is ... or type(part) in (int, slice) for part in parts):
            self.base[key]  # so that a bad one raises NumPy's own error
            return super().__getitem__(key)
        return self.concrete()[tree_map(real, key)]

    def astype(self, dtype: Any, *others: Any, **options: Any) -> Array:
        if others or options not in ({}, {"order": "C"}) or np.dtype(dtype).kind not in "biuf":
            return self.concrete().astype(dtype, *others, **options)
        converted = backend.cast(self, np.dtype(dtype))
        return _as_batch(backend.copy(converted) if options else converted)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.base, name) if name in LAYOUT else super().__getattr__(name)

    def _is_with_user(self) -> bool:
        return True


def _on_the_array(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self.concrete(), name)(*tree_map(real, args))


for _name in [
    "setitem",
    "iadd",
    "isub",
    "imul",
    "itruediv",
    "repr",
    "str",
    "format",
    "contains",
    "index",
]:
    setattr(StandIn, f"__{_name}__", _on_the_array(f"__{_name}__"))
StandIn.copy = _on_the_array("copy")  # type: ignore[method-assign]


def _as_batch(x: Array) -> Array:
    """NumPy gives a single element as a number, which is a value that Python can see."""
    if type(x) is not Tracer:
        return x
    batch = StandIn(x.base, x.value, x.trace)
    return batch if x.shape else batch.concrete()[()]


def is_batch(x: Any) -> bool:
    """Whether this argument could be an input."""
    return type(x) is np.ndarray and x.ndim > 0 and x.dtype.kind in "biuf" and x.dtype.isnative


def has_batches(call: Any) -> bool:
    return any(map(is_batch, leaves(call)))


def stand_ins(call: Any, trace: Trace) -> tuple[Any, dict[int, StandIn]]:
    """The arguments with a StandIn for each array, and those batches by the id of their array."""
    batches: dict[int, StandIn] = {}

    def replaced(x: Any) -> Any:
        if is_batch(x):
            base = borrow(x)._array if can_borrow(x) else x  # as `from_numpy` would share it
            return batches.setdefault(id(x), StandIn(base, Value(x.shape, x.dtype), trace))
        if not is_tree(x):
            return x
        old = list(x.values() if isinstance(x, dict) else x)
        new = list(map(replaced, old))
        if all(map(operator.is_, old, new)):  # the step may change or return this very list
            return x
        if isinstance(x, dict):
            return type(x)(zip(x, new))
        return type(x)(*new) if hasattr(x, "_fields") else type(x)(new)

    return replaced(call), batches
