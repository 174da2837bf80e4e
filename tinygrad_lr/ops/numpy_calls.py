"""What NumPy's functions do with tensors: each primitive becomes the op that records it.

This keeps `np.sin(x)` in the graph. It is also how a rule, which is plain NumPy, gets recorded
when it is given tensors, and so how every op has derivatives of any order.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import backend
from ..backend import Array, ForeignCall, trees
from ..core.mode import mode
from ..core.tensor import Tensor, wrap
from .creation import tensor
from .declare import ANSWERS, method


@method
def concrete(self: Tensor) -> Array:
    """The array inside."""
    return self._array


@method
def handle(self: Tensor, function: Callable[..., Any], args: tuple[Any, ...]) -> Tensor:
    """Run a primitive on tensors."""
    args = tuple(_as_operand(arg, self) for arg in args)
    result = ANSWERS[function](*args) if function in ANSWERS else None
    if result is not None:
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


@method
def foreign(self: Tensor, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Run a NumPy function that we cannot differentiate, as long as no gradient is lost."""

    def unwrapped(value: Any) -> Any:
        if isinstance(value, Tensor):
            _refuse_if_tracked(function, [value])
            return value.numpy()
        return value

    if function.__name__ == "at":  # which would write even to a read-only array
        raise TypeError("ufunc.at cannot write to a tensor: use index_add_ or scatter_add_")
    return function(*trees.tree_map(unwrapped, args), **trees.tree_map(unwrapped, kwargs))


def _refuse_if_tracked(function: Callable[..., Any], tensors: list[Tensor]) -> None:
    if mode.recording and any(x.requires_grad for x in tensors):
        raise ForeignCall(
            f"{function.__name__}, called this way, has no derivative here, and its input requires "
            "grad. Declare it with @tl.op, or call detach() if you need no gradient."
        )
