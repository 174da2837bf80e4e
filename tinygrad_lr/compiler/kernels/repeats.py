"""A loop of the program as a statement that repeats other statements."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ... import backend
from ..ir.program import Body, Value, result
from .lowering import Lowering
from .statements import Buffer, Statement, View, allocate


@dataclass(eq=False)
class Repeat(Statement):
    """Runs `body` for each of `turns` turns, which it counts from 0 in `target`.

    The buffers in `rows` have no memory of their own: on turn i, `buffer` is `rows[buffer][i]`.
    `sources` has all that the body reads or writes, other than its own scratch.
    """

    turns: int = 1
    body: list[Any] = field(default_factory=list)  # statements, and tasks once they are fused
    rows: dict[Buffer, View] = field(default_factory=dict)


def flattened(tasks: list[Any]) -> Iterator[Any]:
    """Each task, and after a Repeat those in it."""
    for task in tasks:
        yield task
        if isinstance(task, Repeat):
            yield from flattened(task.body)


def results_of(body: Body) -> list[View]:
    """Memory for the last state, and for the stacked outputs."""
    last = [allocate(x.shape, x.dtype) for x in body.program.updates]
    return last + [allocate((body.turns, *x.shape), x.dtype) for x in body.program.outputs]


def repeat(to: Lowering, body: Body, operands: list[View], results: list[View]) -> Repeat:
    """The statement of a loop, once those that it needs first have been added.

    Each turn updates the state, and a row of each output.
    """
    program, direction = body.program, -1 if body.reverse else 1
    given = dict(zip(program.inputs, operands))
    moving = {x: view for x, view in given.items() if x in body.rows}
    for state, view in zip(program.updates, results):
        to.loop(view, "copy", [given[state]], overwritten=True)
        moving[state] = view.spread((body.turns, *view.shape))
    places = {Value(x.shape, x.dtype): x for x in program.outputs}
    moving |= zip(places, results[len(program.updates) :])
    rows = {}
    for value, view in moving.items():
        in_order = view.seen(lambda x: x[::direction])
        first = in_order.array[0, ...]
        given[value] = View(Buffer(first, "passed"), first)
        rows[given[value].buffer] = in_order
    turn = replace(program, inputs=list(given), outputs=[], updates=program.updates | places)
    lowered = Lowering(turn, {}, to.target, given)
    to.seen_by_python |= lowered.seen_by_python
    before, inside = _hoisted(lowered.statements, set(rows))
    outer = [*operands, *results, *(statement.target for statement in before)]
    to.statements += before
    return Repeat(allocate((), np.int64), outer, body.turns, inside, rows)


def _hoisted(statements: list[Statement], changing: set[Buffer]) -> tuple[list[Any], list[Any]]:
    """The statements that do the same on every turn, such as packing a weight, and the others."""
    for statement in flattened(statements):
        views = [statement.target, *statement.sources]
        if isinstance(statement, Repeat):
            changing.update(view.buffer for view in [statement.target, *statement.rows.values()])
        elif any({view.buffer, view.buffer.memory} & changing for view in views):
            changing.add(statement.target.buffer)
    inside = [statement for statement in statements if statement.target.buffer in changing]
    return [statement for statement in statements if statement not in inside], inside


def _loop(to: Lowering, step: Value, body: Body, *operands: Value) -> list[View]:
    results = results_of(body)
    to.statements.append(repeat(to, body, [to.view(x) for x in operands], results))
    return results


# What stands for the loop's own step is the list of its results.
RULES: dict[Any, Any] = {backend.loop: _loop, result: lambda to, step, loop, i: to.views[loop][i]}
