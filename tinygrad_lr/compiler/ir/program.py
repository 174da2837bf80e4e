"""The jit's intermediate form: a straight list of primitive calls on values that never change."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ... import backend
from ...backend import Array, Shape
from ...backend.random import sample

# These give another view of their first argument's memory.
REARRANGEMENTS = (np.reshape, np.transpose, np.broadcast_to, operator.getitem, backend.windows)


@dataclass(eq=False)
class Value:
    """`function(*args)`; or with no function, a constant `array` or an input of the program."""

    shape: Shape
    dtype: Any
    function: Callable[..., Any] | None = None
    args: tuple[Any, ...] = ()  # Values, and options such as axes
    array: Array = None
    weak: bool = False  # a Python float, which takes the dtype of the array that it meets
    # The rest only helps to print it.
    phase: str = "forward"
    name: str | None = None  # what the user called it
    made_by: str | None = None  # the op that returned it
    gradient_of: "Value | None" = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def operands(self) -> Iterator["Value"]:
        return (arg for arg in self.args if isinstance(arg, Value))

    @property
    def has_effect(self) -> bool:
        """Whether it must run even if nothing uses its result."""
        return self.function in (sample, backend.opaque, backend.check_range)


@dataclass
class Program:
    """Runs `steps`, then writes each update into its input and returns copies of `outputs`."""

    name: str
    inputs: list[Value] = field(default_factory=list)
    steps: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    updates: dict[Value, Value] = field(default_factory=dict)


def filled(shape: Shape, value: float, dtype: Any, device: str) -> Array:
    """`backend.full`, without depending on the array that only told it the device."""
    return backend.module(device).full(shape, value, dtype)
