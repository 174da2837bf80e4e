"""What an optimizer's step needs to be quick in NumPy. Other arrays get the formula as it is."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .dispatch import Array
from .primitives import cast
from .summation import total

BLOCK = 1 << 16  # elements: few enough to stay in a core's cache, enough to hide the cost of a call


def elementwise(formula: Callable[..., None], numbers: tuple[Any, ...], *arrays: Array) -> None:
    """`formula(numbers, *arrays)`, which works in place, element by element, on equal shapes."""
    first = arrays[0]
    if type(first) is not np.ndarray:
        formula(numbers, *arrays)
        return
    numbers = _as_arrays(numbers, first.dtype)
    if first.size <= BLOCK:
        formula(numbers, *arrays)
        return
    rows = max(1, BLOCK * len(first) // first.size)
    for start in range(0, len(first), rows):  # every pass over a block finds it in the cache
        formula(numbers, *[x[start : start + rows] for x in arrays])


@functools.lru_cache(16)
def _as_arrays(numbers: tuple[float, ...], dtype: Any) -> tuple[Array, ...]:
    """NumPy would convert a Python number on each use, which is a third of a small call."""
    return tuple(np.array(number, dtype) for number in numbers)


def joint_norm(arrays: list[Array], p: float) -> Array:
    """The p-norm of all the elements together, in float32 at least."""
    arrays = list(map(widened, arrays))
    if p == 2 and set(map(type, arrays)) == {np.ndarray}:
        squares = sum([(flat := x.ravel("K")).dot(flat) for x in arrays])
        if 1e-20 < squares < math.inf:  # nothing overflowed, or was too small to be squared
            return np.sqrt(squares)
    return _norm(np.stack([_norm(x, p) for x in arrays]), p)


def _norm(x: Array, p: float) -> Array:
    """Measured in units of the largest element, so that its power cannot overflow."""
    sizes = np.abs(x).reshape(-1)
    largest = np.max(sizes)
    if p == math.inf:
        return largest
    unit = np.where((largest > 0) & (largest < math.inf), largest, 1)
    return unit * total((sizes / unit) ** p, (0,), False) ** (1 / p)


def widened(x: Array) -> Array:
    """`x`, or float32 in place of float16, in which 0.0001² is 0 and 256² is inf."""
    return cast(x, np.dtype("float32")) if x.dtype.char == "e" else x
