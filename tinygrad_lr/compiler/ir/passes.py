"""Simplifications. Each takes a program and changes it in place."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import backend
from ...backend.dispatch import EFFECTS
from ...core.mode import quiet
from .program import Body, Program, Value, result

SMALL = 4096  # elements in a constant that is worth computing ahead


def simplify(program: Program) -> None:
    """Run every pass."""
    for part in list(program.nested()):
        share_constants(part)
        rewrite(part, CommonSubexpressions())
        rewrite(part, fold_constants)
        rewrite(part, drop_identities)
        rewrite(part, CommonSubexpressions())
    remove_dead_code(program)


def simplify_for_kernels(program: Program) -> None:
    """Every pass, and one that would not suit NumPy code."""
    for part in program.nested():
        rewrite(part, merge_reshapes)
    simplify(program)


def rewrite(program: Program, better: Callable[[Value], Value]) -> None:
    """Put `better(step)` in the place of each step. It returns the step, or an earlier value."""
    replaced: dict[Value, Value] = {}
    for step in program.steps:
        step.replace(replaced)
        if (new := better(step)) is not step:
            replaced[step] = new
            if new.function is not None:
                new.name = new.name or step.name
                new.gradient_of = step.gradient_of or new.gradient_of
    program.steps = [step for step in program.steps if step not in replaced]
    program.replace(replaced)


def share_constants(program: Program) -> None:
    """Keep one copy of a small constant, however often a Python loop made it."""
    first: dict[Any, Value] = {}
    small = [x for x in program.used() if isinstance(x.array, np.ndarray) and x.size <= SMALL]
    program.replace({x: first.setdefault((*_kind(x), x.array.tobytes()), x) for x in small})


def fold_constants(step: Value) -> Value:
    """Compute now what depends on no input."""
    operands = list(step.operands)
    if step.function in EFFECTS or step.body or any(x.array is None for x in operands):
        return step
    if step.size > max([SMALL, *(x.size for x in operands)]):
        return step
    assert step.function is not None
    args = [arg.array if isinstance(arg, Value) else arg for arg in step.args]
    return Value(step.shape, step.dtype, array=quiet.copy().run(step.function, *args).copy())


def drop_identities(step: Value) -> Value:
    """Skip copies, x * 1, and rearrangements that move nothing or undo each other."""
    function, args = step.function, step.args
    if function is np.transpose and args[0].function is np.transpose:
        source, first = args[0].args
        step.args = args = (source, tuple(first[axis] for axis in args[1]))
    if function is np.multiply and _is_one(args[0]):
        args = args[::-1]
    if function is backend.assign and args[2] == (...,):
        function, args = backend.copy, args[1:]
    unchanged = (
        function in (backend.copy, backend.cast, np.reshape, np.broadcast_to)
        or (function is np.transpose and list(args[1]) == sorted(args[1]))
        or (function in (np.multiply, np.divide, np.power) and _is_one(args[1]))
    )
    source = args[0] if unchanged else None
    if isinstance(source, Value) and _kind(source) == _kind(step):
        return source
    return step


def merge_reshapes(step: Value) -> Value:
    """For the native back end only: NumPy code may reshape twice on purpose, to pack its memory."""
    if step.function is np.reshape and step.args[0].function is np.reshape:
        step.args = (step.args[0].args[0], step.args[1])
    return step


def _kind(value: Value) -> tuple[Any, ...]:
    return value.shape, value.dtype, value.weak


def _is_one(x: Any) -> bool:
    return bool(x.array is not None and (x.array == 1).all()) if isinstance(x, Value) else x == 1


class CommonSubexpressions(dict[Any, Value]):
    """Compute once what the forward pass and the rules, or two rules, both compute."""

    def __call__(self, step: Value) -> Value:
        if step.function in EFFECTS:
            return step
        key = [arg if isinstance(arg, Value) else repr(arg) for arg in step.args]
        return self.setdefault((step.function, *key), step)


def remove_dead_code(program: Program) -> None:
    """Drop the steps that reach no output, update or effect."""
    live = {*program.outputs, *program.updates.values()}
    picks: dict[Value, list[Value]] = {}  # the live results of each loop
    for step in reversed(program.steps):
        if step in live or step.has_effect:
            if step.function is result:
                picks.setdefault(step.args[0], []).append(step)
            if step.body:
                _trim_loop(step, step.body, picks.get(step, []))
            live.update([step, *step.operands])
    program.steps = [step for step in program.steps if step in live]


def _trim_loop(step: Value, body: Body, picks: list[Value]) -> None:
    """Drop the outputs that nothing picks, and the operands that only those needed."""
    program, states = body.program, len(body.program.updates)
    stacked = [pick for pick in reversed(picks) if pick.args[1] >= states]
    program.outputs = [program.outputs[pick.args[1] - states] for pick in stacked]
    for i, pick in enumerate(stacked, states):
        pick.args = step, i
    remove_dead_code(program)
    needed = {*program.updates, *program.used()}
    operands = {x: operand for x, operand in zip(program.inputs, step.operands) if x in needed}
    program.inputs, step.args = list(operands), (body, *operands.values())
