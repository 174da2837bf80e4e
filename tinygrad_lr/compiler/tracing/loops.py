"""Keeps a `backend.loop` as one step: its first turn is traced, and the others only run."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import backend
from ...backend.loops import Arrays
from ...backend.random import sample
from ..ir.program import Body, Program, Value, result

if TYPE_CHECKING:
    from .tracer import Trace


def looped(
    trace: Trace,
    unrolled: Callable[..., Any],
    body: Callable[..., Any],
    state: Arrays,
    inputs: Arrays,
    shared: Arrays,
    reverse: bool,
) -> tuple[Arrays, Arrays]:
    """`context.looped` while `trace` is running."""
    ours = trace.is_live and max(map(_depth, (*state, *inputs, *shared))) == 0
    if not ours or not all(hasattr(x, "dtype") for x in state):
        return unrolled(body, state, inputs, shared, reverse)
    loop = OpenLoop(trace, body, shared, Body(Program("turn"), inputs[0].shape[0], reverse))
    state, inputs = tuple(map(trace.lift, state)), tuple(map(trace.lift, inputs))
    loop.operands += map(trace.read, (*state, *inputs))
    last, stacked = unrolled(loop.turn, *map(_plain, (state, inputs, shared)), reverse)
    results = loop.finish([*(x.copy() for x in last), *stacked])
    return results[: len(state)], results[len(state) :]


class OpenLoop:
    """A loop that is being run, and the step that it becomes."""

    def __init__(self, trace: Trace, function: Any, shared: Arrays, body: Body) -> None:
        self.trace, self.function, self.shared, self.body = trace, function, shared, body
        self.operands: list[Value] = []  # one for each input of the body's program

    def turn(self, state: Arrays, rows: Arrays, shared: Arrays) -> tuple[Arrays, ...]:
        if not self.body.program.inputs:
            return tuple(map(_plain, self._trace_turn(state, rows)))
        with self.trace.coverage.paused():
            try:
                self.trace.active = False
                return tuple(map(_plain, self.function(state, rows, shared)))
            except Exception:
                self.trace.failed = True
                self.trace.give_up("it goes on after an array call has failed")
                raise
            finally:
                self.trace.active = True

    def _trace_turn(self, state: Arrays, rows: Arrays) -> tuple[Arrays, Arrays]:
        trace, program, outer = self.trace, self.body.program, self.trace.program
        trace.program = program
        try:
            state, rows = (tuple(trace.input(x) for x in xs) for xs in (state, rows))
            new_state, outputs = self.function(state, rows, self.shared)
        finally:
            trace.program = outer
        self.body.rows = set(program.inputs[len(state) :])
        after, made = ([trace.read(trace.lift(x)) for x in xs] for xs in (new_state, outputs))
        if [(x.shape, x.dtype) for x in state] != [(x.shape, x.dtype) for x in after]:
            trace.give_up("the state of a backend.loop changes its shape or dtype")
        if any(step.function is sample for step in program.steps):
            trace.give_up("it draws random numbers inside a backend.loop")
        program.updates, program.outputs = dict(zip(program.inputs[: len(state)], after)), made
        self._hoist()
        return new_state, outputs

    def _hoist(self) -> None:
        """Do before the loop what is the same on every turn. The body gets it as a new input."""
        program, steps = self.body.program, self.body.program.steps
        changing = set(program.inputs)
        for step in steps:
            if not changing.isdisjoint(step.operands):
                changing.add(step)
        self.trace.program.steps += [step for step in steps if step not in changing]
        program.steps = [step for step in steps if step in changing]
        outer = [x for x in program.used() if x not in changing and x.array is None]
        inner = {x: Value(x.shape, x.dtype, weak=x.weak) for x in outer}
        program.replace(inner)
        program.inputs += inner.values()
        self.operands += inner

    def finish(self, arrays: list[Any]) -> Arrays:
        """Note the step, and give a tracer for each of its results."""
        loop = self.trace.note(np.zeros((), np.int64), backend.loop, (self.body, *self.operands))
        return tuple(self.trace.note(x, result, (loop.value, i)) for i, x in enumerate(arrays))


def _plain(arrays: Arrays) -> Arrays:
    return tuple(x.base if _depth(x) == 0 else x for x in arrays)


def _depth(x: Any) -> float:
    """0 for a tracer, more for a Tensor or a batched array, and less for a plain one."""
    return x.depth if isinstance(x, backend.Wrapper) else -1
