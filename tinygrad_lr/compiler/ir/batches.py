"""The body of a loop for a share of its batch, if the examples in a batch never meet.

A slice of each result is pushed back through the steps: rows 0:8 of `tanh(h @ w)` are
`tanh(h[0:8] @ w)`. If that leads to the same slice of the state, the share can loop on its own.
"""

import contextlib
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from ... import backend
from ...backend import Shape, primitives
from ...backend.dispatch import VIEWS
from . import passes
from .program import Body, Program, Value

ELEMENTWISE = (np.where, np.broadcast_to, backend.cast, backend.erf)  # and every ufunc
Axes = list[int | None]


class Entangled(Exception):
    """A share of a value needs more than that share of the state."""


class BatchPart:
    """`body` computes `share` of the state's `axis`, and of each of `axes` in the results.

    Its state is that share only. Its other inputs are whole.
    """

    def __init__(self, whole: Body, axis: int, share: slice) -> None:
        program, self.share = whole.program, share
        self.state, self.size = program.updates, next(iter(program.updates)).shape[axis]
        fits = all(x.shape[axis : axis + 1] == (self.size,) for x in self.state)
        if not fits or any(step.has_effect or step.body for step in program.steps):
            raise Entangled
        self.steps: dict[Value, list[Value]] = {x: [] for x in program.steps}  # in their order
        self.slices: list[Value] = []
        self.known: dict[tuple[Value, int | None], Value] = {
            (x, axis): Value(self._shape(x, axis), x.dtype) for x in self.state
        }
        updates = {self.cut(old, axis): self.cut(new, axis) for old, new in self.state.items()}
        found = [self._batch_axis(x) for x in program.outputs]
        self.axes = [axis] * len(updates) + [k + 1 for k in found]  # the turns come first
        turn = Program(
            program.name,
            [self.known.get((x, axis), x) if x in self.state else x for x in program.inputs],
            [*self.slices, *(step for steps in self.steps.values() for step in steps)],
            list(map(self.cut, program.outputs, found)),
            updates,
        )
        passes.remove_dead_code(turn)
        self.body = replace(whole, program=turn)

    def cut(self, x: Value, axis: int | None) -> Value:
        """The share of `x` along `axis`, or with None all of it."""
        if (x, axis) not in self.known:
            if x in self.state:
                raise Entangled
            self.known[x, axis] = self._step(x, axis) if x.function else self._input(x, axis)
        return self.known[x, axis]

    def _input(self, x: Value, axis: int | None) -> Value:
        if axis is None:
            return x
        key = backend.on_axis(axis, self.share)
        self.slices.append(Value(self._shape(x, axis), x.dtype, operator.getitem, (x, key)))
        return self.slices[-1]

    def _step(self, x: Value, axis: int | None) -> Value:
        operands, shape = list(x.operands), self._shape(x, axis)
        axes = iter([None] * len(operands) if axis is None else _axes_of(operands, x, axis))
        args = [self.cut(arg, next(axes)) if isinstance(arg, Value) else arg for arg in x.args]
        if x.function in (np.reshape, np.broadcast_to):
            args[1] = shape
        self.steps[x].append(replace(x, shape=shape, args=tuple(args)))
        return self.steps[x][-1]

    def _batch_axis(self, output: Value) -> int:
        for axis in (axis for axis, n in enumerate(output.shape) if n == self.size):
            with contextlib.suppress(Entangled):
                self.cut(output, axis)
                return axis
        raise Entangled

    def _shape(self, x: Value, axis: int | None) -> Shape:
        count = self.share.stop - self.share.start
        return tuple(count if i == axis else n for i, n in enumerate(x.shape))


def _axes_of(operands: list[Value], step: Value, axis: int) -> Axes:
    """The axis of each operand that `axis` of `step` runs along."""
    function, from_end = step.function, len(step.shape) - axis
    aligned = [len(x.shape) - from_end for x in operands]
    broadcast: Axes = [i if i >= 0 and x.shape[i] > 1 else None for x, i in zip(operands, aligned)]
    if function is np.matmul and from_end <= 2:
        return [broadcast[0], None] if from_end == 2 else [None, broadcast[1]]
    if isinstance(function, np.ufunc) or function in ELEMENTWISE:
        return broadcast
    if function is backend.concatenate and step.args[0] != axis:
        return broadcast
    if function in (backend.total, primitives.reduce):
        summed, keepdims = step.args[-2:]
        kept = [i for i in range(len(operands[0].shape)) if keepdims or i not in summed]
        return [kept[axis]]
    if function in VIEWS:
        return [_moved_from(operands[0], step, axis)]
    raise Entangled


def _moved_from(x: Value, step: Any, axis: int) -> int:
    """The axis of `x` that a rearrangement turns into `axis`, found by trying it on positions."""
    expected = _positions(step.shape, axis)
    for source in (i for i, n in enumerate(x.shape) if n == step.shape[axis]):
        if np.array_equal(step.function(_positions(x.shape, source), *step.args[1:]), expected):
            return source
    raise Entangled


def _positions(shape: Shape, axis: int) -> Any:
    return np.broadcast_to(np.indices(shape, sparse=True)[axis], shape)
