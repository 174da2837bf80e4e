"""Compiles a program and connects it to real memory."""

import ctypes
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ....backend import Array
from ....core.mode import quiet
from ...ir import draws, passes
from ...ir.program import Program, Value
from ...kernels import arena
from ...kernels.lowering import Lowering, Weak
from ...kernels.repeats import Repeat, flattened
from ...kernels.statements import Buffer, Call, Statement, View
from .entry import Entry
from .shares import Together
from .tasks import CPU, Task, buffers_of, schedule

# Written out for each program, as a loop over the arguments would cost as much as a small step.
TEMPLATE = """\
def run({parameters}):
    {prepare}
    {call}
    return [{outputs}]
"""
DIRECT = "call({table}, 0, {objects})"
RESUMING = """with lock:
        if stop := call({table}, 0, {objects}):
            finish(stop, {objects})"""
SCAN = ctypes.PYFUNCTYPE(*[ctypes.c_int64] * 6)


class Native:
    """The compiled function, and the memory that its table points to."""

    def __init__(self, program: Program, fixed: dict[Value, Array]) -> None:
        fixed = draws.expand(program, fixed)
        passes.simplify_for_kernels(program)
        lowered = Lowering(program, fixed, CPU)
        self.weak = [value.weak for value in program.inputs if value not in fixed]
        numbers = [buffer for buffer, weak in zip(lowered.passed, self.weak) if weak]
        tasks = _scheduled(lowered.statements)
        entry = Entry(tasks, lowered.passed + lowered.outputs, numbers)
        code = entry.compile()
        self.function, self.scan = code.builtin("call"), SCAN(code.addresses["scan"])
        scratch = arena.place([_needs(task) for task in tasks])
        self.arrays = [scratch.get(x, x.array) for x in entry.table]
        self.table = np.array([array.ctypes.data for array in self.arrays], np.uintp)
        self.address = self.table.ctypes.data
        self.calls = {
            i: _bound(task, scratch)
            for task, i in entry.positions.items()
            if isinstance(task, Call)
        }
        self.lock = threading.Lock()  # another thread could take the scratch during a Call

    def finish(self, position: int, *objects: Any) -> None:
        """Make the calls that native code asks for."""
        while position:
            quiet.copy().run(self.calls[position])
            position = self.function(self.address, position, *objects)

    def repeat(self, tracks: list[Array], done: Array, count: int, at_once: int) -> None:
        """Make `count` steps, and count them in `done`. A step that would raise is left undone.

        Turn i takes row i of each track. A track of one or two rows goes round.
        """
        rows = [(x.ctypes.data, x.strides[0], len(x) - 1 if len(x) <= 2 else -1) for x in tracks]
        table, position = np.array(rows, np.int64), 0
        addresses = self.address, table.ctypes.data, done.ctypes.data
        with self.lock:
            while done < count:
                position = self.scan(*addresses, min(int(done) + at_once, count), position)
                try:
                    if position:
                        quiet.copy().run(self.calls[position])
                except Exception:
                    return


def _bound(call: Call, scratch: dict[Buffer, Array]) -> Callable[[], None]:
    """A Call on real memory."""
    target, function = _real(call.target, scratch), call.function
    args = [_real(x.view if isinstance(x, Weak) else x, scratch) for x in call.args]
    weak = [isinstance(x, Weak) for x in call.args]

    def make_call() -> None:
        target[...] = function(*[float(x) if number else x for x, number in zip(args, weak)])

    return make_call


def _real(x: Any, scratch: dict[Buffer, Array]) -> Any:
    if not isinstance(x, View):
        return x
    if x.buffer.kind != "scratch":
        return x.array
    start = x.offset * x.dtype.itemsize if x.array.size else 0
    return np.ndarray(x.shape, x.dtype, scratch[x.buffer], start, x.array.strides)


def _scheduled(statements: list[Statement], parallel: bool = True) -> list[Task]:
    tasks = schedule(statements, parallel)
    for task in tasks:
        if isinstance(task, Repeat):
            task.body = _scheduled(task.body, parallel and not isinstance(task, Together))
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
    for i, x in enumerate(program.outputs):  # a lone number is read sooner than a tuple
        lines.append(f"out{i} = empty({x.size if len(x.shape) == 1 else x.shape}, dtype{i})")
    call = RESUMING if native.calls else DIRECT
    source = TEMPLATE.format(
        parameters=", ".join(passed),
        prepare="; ".join(lines),
        call=call.format(table=native.address, objects=", ".join(passed + made)),
        outputs=", ".join(made),
    )
    exec(compile(source, "<tl.jit native>", "exec"), scope)
    scope["run"].repeat = native.repeat
    return scope["run"]
