"""The jit's intermediate form: a list of primitive calls on values that never change.

A loop is one step, `backend.loop(Body, *operands)`, and `result` picks each of its results.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ... import backend
from ...backend import Array, Shape
from ...backend.dispatch import EFFECTS, FALLIBLE


@dataclass(eq=False, slots=True)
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
    def body(self) -> "Body | None":
        return self.args[0] if self.function is backend.loop else None

    @property
    def can_fail(self) -> bool:
        """Whether it may raise on other values than it was traced with."""
        if self.body:
            return any(step.can_fail for step in self.body.program.steps)
        return self.function in FALLIBLE

    @property
    def has_effect(self) -> bool:
        """Whether it must run even if nothing uses its result."""
        return self.function in EFFECTS or self.can_fail

    def replace(self, new: dict["Value", "Value"]) -> None:
        self.args = tuple(new.get(x, x) if isinstance(x, Value) else x for x in self.args)


@dataclass
class Program:
    """Runs `steps`, then writes each update into its input and returns copies of `outputs`."""

    name: str
    inputs: list[Value] = field(default_factory=list)
    steps: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    updates: dict[Value, Value] = field(default_factory=dict)

    def copy(self) -> "Program":
        """One with the same inputs and constants, and with steps of its own."""
        steps = {step: replace(step) for step in self.steps}
        for step in steps.values():
            if step.body:
                step.args = replace(step.body, program=step.body.program.copy()), *step.args[1:]
        program = replace(self, inputs=list(self.inputs), steps=list(steps.values()))
        program.replace(steps)
        return program

    def nested(self) -> Iterator["Program"]:
        """This program, and those of the loops in it."""
        yield self
        for step in self.steps:
            if step.body:
                yield from step.body.program.nested()

    def all_steps(self) -> Iterator[Value]:
        """The steps, with those inside loops."""
        return (step for program in self.nested() for step in program.steps)

    def used(self) -> Iterator[Value]:
        """Each value, once for each time that it is read."""
        for step in self.steps:
            yield from step.operands
        yield from (*self.outputs, *self.updates.values())

    def replace(self, new: dict[Value, Value]) -> None:
        """Read `new[x]` wherever `x` was read."""
        for step in self.steps:
            step.replace(new)
        self.outputs = [new.get(x, x) for x in self.outputs]
        self.updates = {old: new.get(x, x) for old, x in self.updates.items()}


@dataclass(eq=False, repr=False)
class Body:
    """One turn of a loop, as a program with an input for each of the loop's operands.

    The inputs that it updates are the state. Those in `rows` get a row of their operand on each
    turn, and the others all of it. The results are the last state, then the outputs, stacked.
    """

    program: Program
    turns: int
    reverse: bool
    rows: set[Value] = field(default_factory=set)


def result(results: tuple[Array, ...], i: int) -> Array:
    """One of the results of a loop."""
    return results[i]


def filled(shape: Shape, value: float, dtype: Any, device: str) -> Array:
    """`backend.full`, without depending on the array that only told it the device."""
    return backend.module(device).full(shape, value, dtype)


def counting(shape: Shape, device: str) -> Array:
    """The flat position of each element, which a kernel knows without reading memory."""
    return backend.module(device).arange(math.prod(shape), dtype=np.uint64).reshape(shape)
