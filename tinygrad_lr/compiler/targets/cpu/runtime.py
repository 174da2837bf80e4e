"""Compiles a program and connects it to real memory."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ....backend import Array
from ....core.op import quiet
from ...ir import draws, passes
from ...ir.program import Program, Value
from ...kernels import arena
from ...kernels.lowering import Lowering, Weak
from ...kernels.repeats import Repeat, flattened
from ...kernels.statements import Buffer, Call, Statement, View
from .entry import Entry
from .tasks import CPU, Task, buffers_of, schedule

# Written out for each program, as a loop over the arguments would cost as much as a small step.
TEMPLATE = """\
def run({parameters}):
    {prepare}
    with lock:
        if stop := call({table}, 0, {objects}):
            finish(stop, {objects})
    return [{outputs}]
"""


class Native:
    """The compiled function, and the memory that its table points to."""

    def __init__(self, program: Program, fixed: dict[Value, Array]) -> None:
        fixed = draws.expand(program, fixed)
        for part in program.nested():
            passes.rewrite(part, passes.merge_reshapes)
        passes.simplify(program)
        lowered = Lowering(program, fixed, CPU)
        self.weak = [value.weak for value in program.inputs if value not in fixed]
        numbers = [buffer for buffer, weak in zip(lowered.passed, self.weak) if weak]
        tasks = _scheduled(lowered.statements)
        entry = Entry(tasks, lowered.passed + lowered.outputs, numbers)
        self.function = entry.compile().builtin("call")
        self.scratch = arena.place([_needs(task) for task in tasks])
        self.arrays = [self.scratch.get(x, x.array) for x in entry.table]
        self.table = np.array([array.ctypes.data for array in self.arrays], np.uintp)
        self.address = self.table.ctypes.data
        self.calls = {
            i: self._bind(task) for task, i in entry.positions.items() if isinstance(task, Call)
        }
        self.lock = threading.Lock()  # another thread could take the scratch during a Call

    def _real(self, x: Any) -> Any:
        if not isinstance(x, View):
            return x
        if x.buffer.kind != "scratch":
            return x.array
        start = x.offset * x.dtype.itemsize if x.array.size else 0
        return np.ndarray(x.shape, x.dtype, self.scratch[x.buffer], start, x.array.strides)

    def _bind(self, call: Call) -> Callable[[], None]:
        target, function = self._real(call.target), call.function
        args = [self._real(x.view if isinstance(x, Weak) else x) for x in call.args]
        weak = [isinstance(x, Weak) for x in call.args]

        def make_call() -> None:
            target[...] = function(*[float(x) if number else x for x, number in zip(args, weak)])

        return make_call

    def finish(self, position: int, *objects: Any) -> None:
        """Make the calls that native code asks for."""
        while position:
            quiet.copy().run(self.calls[position])
            position = self.function(self.address, position, *objects)


def _scheduled(statements: list[Statement]) -> list[Task]:
    tasks = schedule(statements)
    for task in tasks:
        if isinstance(task, Repeat):
            task.body = _scheduled(task.body)
    return tasks


def _needs(task: Task) -> list[Buffer]:
    """The memory that has to stay in place while a task runs."""
    return [buffer for inner in flattened([task]) for buffer in buffers_of(inner)]


def build(program: Program, fixed: dict[Value, Array]) -> Callable[..., Any]:
    """The program as a function of the inputs that are not `fixed`."""
    native = Native(program, fixed)
    scope: dict[str, Any] = {"call": native.function, "finish": native.finish, "lock": native.lock}
    scope |= {"empty": np.empty, "dense": np.ascontiguousarray}
    scope |= {f"dtype{i}": value.dtype for i, value in enumerate(program.outputs)}
    passed = [f"a{i}" for i in range(len(native.weak))]
    made = [f"out{i}" for i in range(len(program.outputs))]
    lines = [f"{a} = dense({a})" for a, weak in zip(passed, native.weak) if not weak]
    lines += [f"out{i} = empty({x.shape}, dtype{i})" for i, x in enumerate(program.outputs)]
    source = TEMPLATE.format(
        parameters=", ".join(passed),
        prepare="; ".join(lines),
        table=native.address,
        objects=", ".join(passed + made),
        outputs=", ".join(made),
    )
    exec(compile(source, "<tl.jit native>", "exec"), scope)
    return scope["run"]
