"""Reading `dim` arguments."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

from ..backend import Shape

Dims = int | Sequence[int] | None


def one_axis(dim: int, ndim: int) -> int:
    """`dim` as an axis that is not negative."""
    count = ndim or 1  # as in PyTorch, a 0-d tensor takes dim 0 and dim -1
    if not -count <= operator.index(dim) < count:
        raise IndexError(f"dim {dim} is out of range for a tensor with {ndim} axes")
    return int(dim) % count


def axes_of(dim: Dims, ndim: int) -> Shape:
    """`dim` as sorted axes. None stands for all of them."""
    if dim is None:
        return tuple(range(ndim))
    if type(dim) is int and -ndim <= dim < ndim:
        return (dim % ndim,)
    axes = sorted(one_axis(d, ndim) for d in (dim if isinstance(dim, Sequence) else [dim]))
    if len(set(axes)) < len(axes):
        raise ValueError(f"dim {dim} names an axis twice")
    return tuple(axes if axes and ndim else range(ndim))


def numpy_names[Function: Callable[..., Any]](function: Function) -> Function:
    """Let a function also take NumPy's `axis=` for `dim=`, and `keepdims=` for `keepdim=`."""

    @functools.wraps(function)
    def renamed(*args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) is list and "tensors" not in function.__annotations__:
            raise TypeError(f"{function.__name__} takes a tensor, not a list: use tl.tensor(...)")
        if "axis" in kwargs and "dim" not in kwargs:
            kwargs["dim"] = kwargs.pop("axis")
        if "keepdims" in kwargs and "keepdim" not in kwargs:
            kwargs["keepdim"] = kwargs.pop("keepdims")
        return function(*args, **kwargs)

    return cast(Function, renamed)
