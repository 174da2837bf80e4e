"""Spells random draws out as integer arithmetic, which is then fused like any other."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import backend
from ...backend import Array, Generator, Shape
from ...backend.dispatch import ArrayLike
from ...backend.random import sample
from ...backend.splitmix import FORMULAS, bounds
from . import passes
from .program import Program, Value, counting


class Symbol(ArrayLike):
    """A Value that a formula can compute with. Each elementwise call on it adds a step."""

    depth = 0
    __imul__ = ArrayLike.__mul__  # type: ignore[assignment]
    __ixor__ = ArrayLike.__xor__

    def __init__(self, value: Value, steps: list[Value]) -> None:
        self.value, self.steps, self.shape, self.dtype = value, steps, value.shape, value.dtype

    def handle(self, function: Callable[..., Any], args: tuple[Any, ...]) -> "Symbol":
        symbols = [x for x in args if isinstance(x, Symbol)]
        dtype = function(
            *[np.empty(0, x.dtype) if isinstance(x, Symbol) else x for x in args]
        ).dtype
        shape = np.broadcast_shapes(*[x.shape for x in symbols])
        self.steps.append(Value(shape, dtype, function, tuple(map(_operand, args))))
        return Symbol(self.steps[-1], self.steps)

    def astype(self, dtype: Any) -> "Symbol":
        return backend.cast(self, np.dtype(dtype))


def _operand(x: Any) -> Any:
    if isinstance(x, np.generic):
        return Value((), x.dtype, array=np.array(x))
    return x.value if isinstance(x, Symbol) else x


def expand(program: Program, fixed: dict[Value, Array]) -> dict[Value, Array]:
    """Replace the draws. Returns `fixed`, with a new input for the counter of each generator."""
    steps: list[Value] = []
    counters: dict[Generator, Symbol] = {}
    used: dict[Generator, int] = {}
    drawn: dict[Value, Value] = {}
    for step in program.steps:
        if step.function is not sample or step.args[1] not in FORMULAS:
            steps.append(step)
            continue
        shape, kind, dtype, device, source, *ends = step.args
        counter = counters.setdefault(source, Symbol(Value((), np.dtype(np.uint64)), steps))
        own = _counters(counter, used.get(source, 0), shape, device)
        drawn[step] = FORMULAS[kind](np, own, dtype, *bounds(*ends)).astype(dtype).value
        used[source] = used.get(source, 0) + math.prod(shape)
        steps.append(step)
    for source, counter in counters.items():
        program.inputs.append(counter.value)
        program.updates[counter.value] = (counter + np.uint64(used[source])).value
    program.steps = steps
    passes.rewrite(program, lambda step: drawn.get(step, step))
    return fixed | {counter.value: source._counter for source, counter in counters.items()}


def _counters(first: Symbol, skipped: int, shape: Shape, device: str) -> Symbol:
    """One for each element of `shape`, once `skipped` numbers have gone to earlier draws."""
    first.steps.append(places := Value(shape, first.dtype, counting, (shape, device)))
    return Symbol(places, first.steps) + (first + np.uint64(skipped))
