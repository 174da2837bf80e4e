"""Compiles a program for the GPU, gives it memory, and runs its stages."""

import functools
import itertools
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .... import backend
from ....backend import Array
from ....core.op import quiet
from ...ir import draws, passes
from ...ir.program import Program, Value
from ...kernels import arena, repeats
from ...kernels.lowering import RULES, Lowering, Unsupported, Weak
from ...kernels.repeats import Repeat, flattened
from ...kernels.statements import Buffer, Call, Product, View
from ...kernels.target import Target
from ..numpy import printer
from . import host, products, source
from .grids import THREADS, WARP
from .stages import Launch, Schedule, Stage, Wait, buffers_of

Action = Callable[[], None]


def _atomically(to: Lowering, step: Value, *args: Any) -> View:
    """The rule for a sum whose terms go to scattered places, if CUDA has atomics for it."""
    if step.dtype.itemsize < 4 or (args[-1] == "maximum" and step.dtype.kind == "f"):
        raise Unsupported
    return RULES[step.function](to, step, *args)


GPU = Target(
    source.supports,
    products.multiply,
    lanes=WARP,
    rules={**repeats.RULES, backend.scatter: _atomically, backend.overlap: _atomically},
)


class Compiled:
    """A program on the GPU. Its `table` has each buffer's address, or for a number its bits."""

    def __init__(self, program: Program, fixed: dict[Value, Array], numbers: set[Value]) -> None:
        self.cupy = backend.module("cuda")
        passes.simplify_for_kernels(program)
        lowered = Lowering(program, {x: _model(array) for x, array in fixed.items()}, GPU)
        for x in numbers:
            lowered.views[x].buffer.kind = "number"
        self.passed, self.outputs = lowered.passed, program.outputs
        stages = Schedule(lowered.statements, GPU).stages
        self.arrays = {lowered.views[x].buffer: array for x, array in fixed.items()}
        self.flags = {x: self._flags(x) for x in flattened(stages) if isinstance(x, Wait)}
        uses = [buffers_of(stage) for stage in stages]
        self.arrays |= arena.place(uses, functools.partial(self.cupy.empty, dtype=np.uint8))
        buffers = dict.fromkeys(itertools.chain(lowered.passed, lowered.outputs, *uses))
        self.arrays |= {x: self.cupy.array(x.array) for x in buffers if x.kind == "constant"}
        self.slots = {buffer: i for i, buffer in enumerate(buffers)}
        self.table = np.zeros(len(buffers), np.int64)
        for buffer in buffers.keys() & self.arrays.keys():
            self.table[self.slots[buffer]] = self.arrays[buffer].data.ptr
        self.launches = [x for x in flattened(stages) if isinstance(x, Launch)]
        self.module = self.cupy.RawModule(code=source.module(self.launches), options=source.OPTIONS)
        self.actions = [self._action(stage) for stage in stages]
        self.lock = threading.Lock()  # the table and the scratch serve one call at a time

    def _flags(self, wait: Wait) -> Array:
        """One array for the flags of all the checks, so that one copy brings them to the host."""
        flags = self.cupy.empty(len(wait.checks), bool)
        for i, flag in enumerate(check.only_if.buffer for check in wait.checks if check.only_if):
            flag.kind, self.arrays[flag] = "fixed", flags[i:]
        return flags

    def __call__(self, passed: Iterable[Any]) -> list[Array]:
        given = [self._ready(x, buffer) for x, buffer in zip(passed, self.passed)]
        out = [self.cupy.empty(x.shape, x.dtype) for x in self.outputs]
        entries = [x if type(x) is int else x.data.ptr for x in given + out]
        with self.lock:
            self.table[: len(entries)] = entries
            for action in self.actions:
                action()
        return out

    def _ready(self, x: Any, buffer: Buffer) -> Any:
        if buffer.kind == "number":
            return int.from_bytes(buffer.array.dtype.type(x).tobytes(), "little", signed=True)
        return self.cupy.asarray(x, order="C")

    def _action(self, stage: Stage) -> Action:
        if isinstance(stage, Launch):
            return self._launch(stage)
        if isinstance(stage, Wait):
            return self._wait(stage)
        if isinstance(stage, Repeat):
            return self._repeat(stage)
        if isinstance(stage, Product):
            return products.bind(stage, self._address)
        assert isinstance(stage, Call)
        return self._call(stage)

    def _address(self, view: View) -> Callable[[], int]:
        slot, offset = self.slots[view.buffer.memory], view.offset * view.dtype.itemsize
        return lambda: self.table.item(slot) + offset

    def _launch(self, launch: Launch) -> Action:
        kernel = self.module.get_function(f"launch{self.launches.index(launch)}")
        slots = np.array([self.slots[buffer] for buffer in launch.buffers])
        struct = np.dtype([("entries", np.int64, slots.shape)])
        blocks = sum(launch.chains.values())
        return lambda: kernel((blocks,), (THREADS,), (self.table[slots].view(struct),))

    def _wait(self, wait: Wait) -> Action:
        flags, calls = self.flags[wait], [self._call(check) for check in wait.checks]

        def look() -> None:
            for i in np.flatnonzero(flags.get()):
                calls[i]()

        return look

    def _repeat(self, repeat: Repeat) -> Action:
        actions = [self._action(stage) for stage in repeat.body]
        rows = {self.slots[x]: view for x, view in repeat.rows.items() if x in self.slots}
        starts, slots = [self._address(view) for view in rows.values()], np.array([*rows], int)
        steps = np.array([view.array.strides[0] for view in rows.values()], np.int64)

        def run() -> None:
            self.table[slots] = [start() for start in starts]
            for _ in range(repeat.turns):
                for action in actions:
                    action()
                self.table[slots] += steps

        return run

    def _call(self, call: Call) -> Action:
        target, args = self._real(call.target), [self._real(x) for x in call.args]

        def make_call() -> None:
            given = [float(self._real(x.view)) if isinstance(x, Weak) else x for x in args]
            target[...] = self.cupy.asarray(quiet.copy().run(call.function, *given))

        return make_call

    def _real(self, x: Any) -> Any:
        """The CuPy array that a View stands for."""
        if not isinstance(x, View):
            return x
        if not x.array.size:
            return self.cupy.empty(x.shape, x.dtype)
        start = self.arrays[x.buffer].data + x.offset * x.dtype.itemsize
        first = self.cupy.ndarray((), x.dtype, start)
        return self.cupy.lib.stride_tricks.as_strided(first, x.shape, x.array.strides)


def _model(array: Array) -> Any:
    """A NumPy array with the same layout, for lowering to work on. Its memory is never written."""
    reaches = [stride * (n - 1) for n, stride in zip(array.shape, array.strides) if n]
    memory = np.empty(sum(map(abs, reaches)) + array.itemsize, np.uint8)
    start = -sum(reach for reach in reaches if reach < 0)
    return np.ndarray(array.shape, array.dtype, memory, start, array.strides)


def build(program: Program, fixed: dict[Value, Array], on_gpu: set[Value]) -> Callable[..., Any]:
    """The program as a function of the inputs that are not `fixed`. Some inputs are `on_gpu`."""
    fixed = draws.expand(program, fixed)
    split = host.Split(program, on_gpu)
    early, late = split.early, split.late
    run_early = printer.build(printer.Printer(early), {})
    copy = host.as_if_on_cpu(late)
    own = dict(zip(late.inputs, copy.inputs))
    resident = {x: array for x, array in fixed.items() if x in on_gpu}
    numbers = {own[x] for x in late.inputs if x not in split.on_gpu and not x.shape}
    run_late = Compiled(copy, {own[x]: array for x, array in resident.items()}, numbers)
    parameters = [x for x in program.inputs if x not in fixed]
    handed = [x for x in late.inputs if x not in resident]
    outputs = [(x, x in program.outputs[:i]) for i, x in enumerate(program.outputs)]

    def run(*passed: Any) -> list[Array]:
        inputs = fixed | dict(zip(parameters, passed))
        known = inputs | dict(zip(early.outputs, run_early(*[inputs[x] for x in early.inputs])))
        for x, array in zip(late.outputs, run_late(known[x] for x in handed)):
            known[x] = array if x in split.on_gpu else array.get()
        for old, new in split.host_updates.items():
            inputs[old][...] = known[new]
        return [known[x].copy() if twice else known[x] for x, twice in outputs]

    return run
