"""Which dtype an op computes in. These are PyTorch's rules, not NumPy's."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import backend
from .tensor import Tensor, wrap

if TYPE_CHECKING:
    from .op import Op

NOT_TENSORS = (np.ndarray, np.generic, list)
KINDS = {"b": 0, "u": 1, "i": 1, "f": 2}
default_float: np.dtype[Any] = np.dtype(np.float32)


def as_tensors(op: Op, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Copy arrays into tensors, so that a later write to one cannot reach the graph."""
    device = _device(args)

    def convert(position: int, arg: Any) -> Any:
        if isinstance(arg, np.generic):
            return arg.item()
        if isinstance(arg, list) and position in op.rules:
            raise TypeError(f"{op.name} takes tensors, not a list: wrap it in tl.tensor(...)")
        if isinstance(arg, list):
            return tuple(arg)
        if isinstance(arg, np.ndarray):
            check_dtype(arg.dtype)
            return wrap(backend.transfer(arg, device))
        return arg

    return tuple(convert(position, arg) for position, arg in enumerate(args))


def _device(args: tuple[Any, ...]) -> backend.Device:
    devices = [arg.device for arg in args if isinstance(arg, Tensor)]
    return max(devices) if devices else backend.get_default_device()  # "cuda" outranks "cpu"


def check_dtype(dtype: np.dtype[Any]) -> None:
    """Refuse elements that a tensor cannot hold."""
    if dtype.kind not in KINDS:
        raise TypeError(f"a tensor holds floats, integers or booleans, not {dtype}")


def promote(op: Op, args: tuple[Any, ...], values: list[Any]) -> None:
    """Cast the inputs that have a rule to one dtype. Python numbers stay as they are."""
    inputs = range(op.variadic, len(args)) if op.variadic in op.rules else op.rules
    arrays = [i for i in inputs if isinstance(args[i], Tensor)]
    numbers = [i for i in inputs if isinstance(args[i], (int, float))]
    dtype = result_type(
        tuple((values[i].dtype, bool(values[i].shape)) for i in arrays),
        tuple(values[i].__class__ for i in numbers),
        op.integers,
        default_float,
    )
    for i in arrays:
        if values[i].dtype != dtype:
            values[i] = backend.cast(values[i], dtype)
    if numbers and not arrays:
        values[numbers[0]] = backend.module(_device(args)).full((), values[numbers[0]], dtype)


@functools.cache
def result_type(
    tensors: tuple[tuple[Any, bool], ...], numbers: tuple[Any, ...], integers: bool, default: Any
) -> Any:
    """The highest kind wins: float, then integer, then bool. Within it, tensors with axes decide
    the width; failing those, 0-d tensors do; failing those, it is the default width."""
    plain = [default if issubclass(kind, float) else np.dtype(kind) for kind in numbers]
    with_axes = [dtype for dtype, has_axes in tensors if has_axes]
    ranks = [with_axes, [dtype for dtype, _ in tensors], plain]
    highest = max([KINDS[dtype.kind] for rank in ranks for dtype in rank], default=0)
    if integers or highest == KINDS["f"]:
        for rank in ranks:
            if fitting := [dtype for dtype in rank if KINDS[dtype.kind] == highest]:
                return np.result_type(*fitting)
    return default
