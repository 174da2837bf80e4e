"""Which dtype an op computes in. These are PyTorch's rules, not NumPy's."""

import functools
from typing import Any

import numpy as np

from .devices import CUDA, Device, module
from .dispatch import Array, Wrapper, from_data, is_array
from .layout import keeping_order
from .primitives import cast, transfer

KINDS = {"b": 0, "u": 1, "i": 1, "f": 2}
default_float: np.dtype[Any] = np.dtype(np.float32)


def check_dtype(dtype: np.dtype[Any]) -> None:
    """Refuse elements that a tensor cannot hold."""
    if dtype.kind not in KINDS:
        raise TypeError(f"a tensor holds floats, integers or booleans, not {dtype}")


def as_floats(*data: Any) -> Array:
    """Zeros if `data` is sizes, and else its one item, as an array of the default dtype."""
    if all(isinstance(size, (int, np.integer)) for size in data):
        return np.zeros(data or 0, default_float)
    (values,) = data
    check_not_a_shape(values)
    if isinstance(values, Wrapper):
        return cast(values, default_float)
    check_dtype((values := from_data(values)).dtype)
    return values.astype(default_float, order="C")


def check_not_a_shape(data: Any) -> None:
    """PyTorch tells `FloatTensor(x.shape)` from `FloatTensor((2, 3))`. Here a shape is a tuple."""
    if type(data) is tuple and data and all(type(n) is int and n >= 0 for n in data):
        raise TypeError(
            f"{data} could be a shape or data: write zeros({data}) for the one, and pass the list "
            f"{list(data)} for the other"
        )


def as_operand(x: Any, device: Device) -> Any:
    """An argument as ops take it: a NumPy array is copied, and a NumPy number becomes Python's."""
    if isinstance(x, (np.ndarray, np.generic, complex)):
        check_dtype(np.result_type(x))
        return transfer(x, device) if isinstance(x, np.ndarray) else x.item()  # type: ignore[union-attr]
    return tuple(x) if isinstance(x, list) else x


def promote(values: list[Any], positions: list[int], integers: bool, device: Device) -> None:
    """Cast the arrays at `positions` to one dtype. Python numbers stay, unless all are such."""
    arrays, numbers = [], []
    for i in positions:
        if hasattr(values[i], "dtype"):
            arrays.append((values[i].dtype, bool(values[i].shape)))
        elif isinstance(values[i], (int, float)):
            numbers.append(values[i].__class__)
    if not positions and not any(map(is_array, values)):
        raise TypeError(f"expected a tensor among the arguments, not only {values}")
    dtype = result_type(tuple(arrays), tuple(numbers), integers, default_float)
    for i in positions:
        if getattr(values[i], "dtype", dtype) != dtype:
            values[i] = cast(values[i], dtype)
        elif not arrays and isinstance(values[i], (int, float)):
            values[i] = module(device).full((), values[i], dtype)
    if device == CUDA:
        values[:] = [_for_cupy(x, dtype.kind == "f") for x in values]


def _for_cupy(x: Any, on_floats: bool) -> Any:
    if on_floats and type(x) is int and abs(x) >= 2**63:
        return float(x)  # CuPy would make it an int64 first
    return keeping_order(x)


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
