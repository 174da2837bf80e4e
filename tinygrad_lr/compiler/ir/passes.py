"""Simplifications. Each takes a program and changes it in place."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import backend
from ...core.op import quiet
from .program import Program, Value

SMALL = 4096  # elements in a constant that is worth computing ahead


def simplify(program: Program) -> None:
    """Run every pass."""
    rewrite(program, fold_constants)
    rewrite(program, drop_identities)
    rewrite(program, CommonSubexpressions())
    remove_dead_code(program)


def rewrite(program: Program, better: Callable[[Value], Value]) -> None:
    """Put `better(step)` in the place of each step. It returns the step, or an earlier value."""
    replaced: dict[Value, Value] = {}
    for step in program.steps:
        step.args = tuple(replaced.get(a, a) if isinstance(a, Value) else a for a in step.args)
        if (new := better(step)) is not step:
            replaced[step] = new
            if new.function is not None:
                new.name = new.name or step.name
                new.gradient_of = step.gradient_of or new.gradient_of
    program.steps = [step for step in program.steps if step not in replaced]
    program.outputs = [replaced.get(value, value) for value in program.outputs]
    program.updates = {old: replaced.get(new, new) for old, new in program.updates.items()}


def fold_constants(step: Value) -> Value:
    """Compute now what depends on no input."""
    operands = list(step.operands)
    if step.has_effect or any(x.array is None for x in operands):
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
        if step.has_effect and step.function is not backend.check_range:
            return step
        key = [arg if isinstance(arg, Value) else repr(arg) for arg in step.args]
        return self.setdefault((step.function, *key), step)


def remove_dead_code(program: Program) -> None:
    """Drop the steps that reach no output, update or effect."""
    live = {*program.outputs, *program.updates.values()}
    for step in reversed(program.steps):
        if step in live or step.has_effect:
            live.update([step, *step.operands])
    program.steps = [step for step in program.steps if step in live]
