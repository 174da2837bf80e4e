"""From a program to a function that runs it: native code where that can be had, or else NumPy's."""

import functools
import importlib.util
import threading
import warnings
from collections.abc import Callable
from typing import Any

from ..backend import Array, Generator, device_of
from .ir.program import Program, Value
from .targets.numpy import printer

Run = Callable[..., list[Array]]  # takes the inputs that are not fixed, and returns the outputs
Builder = Callable[[Program, dict[Value, Array]], Run]
MAX_NATIVE_STEPS = 10_000  # LLVM takes too long on more, as from a long unrolled loop


class CompileWarning(UserWarning):
    """Native code could not be made, so a step is replayed on NumPy."""


def native_target(
    program: Program, fixed: dict[Value, Array], arrays: dict[Value, Array]
) -> Builder | None:
    """What compiles this program, whose inputs were these `arrays`. None leaves it to NumPy."""
    steps = list(program.all_steps())
    values = [*program.inputs, *steps, *(x for step in steps for x in step.operands)]
    if len(steps) > MAX_NATIVE_STEPS or any(x.dtype == "float16" for x in values):
        return None
    if not all(x in fixed or arrays[x].flags.c_contiguous for x in program.updates):
        return None
    on_gpu = {x for x, array in arrays.items() if device_of(array) == "cuda"}
    made_there = any(isinstance(arg, str) and arg == "cuda" for step in steps for arg in step.args)
    constants = [x.array for x in [*values, *program.used()] if x.array is not None]
    if on_gpu or made_there or any(device_of(x) == "cuda" for x in constants):
        return functools.partial(_on_gpu, on_gpu)
    return _on_cpu if importlib.util.find_spec("llvmlite") else None


def _on_cpu(program: Program, fixed: dict[Value, Array]) -> Run:
    from .targets.cpu import build

    return build(program, fixed)


def _on_gpu(inputs: set[Value], program: Program, fixed: dict[Value, Array]) -> Run:
    from .targets.cuda import build

    return build(program, fixed, inputs)


class Runner:
    """Runs a program on NumPy until it is compiled, and then leaves its place in `scope`.

    `waits` is shared by equal programs: how many more replays they need to earn a compile.
    """

    def __init__(
        self,
        text: printer.Printer,
        fixed: dict[Value, Array],
        target: Builder | None,
        waits: list[int],
        scope: dict[str, Any],
    ) -> None:
        self.text, self.program, self.fixed, self.target = text, text.program, fixed, target
        self.waits, self.scope = waits, scope
        self.generators = _generators(self.program)
        self.on_numpy: Run | None = None
        self.building = threading.Lock()
        scope["run"] = self

    def __call__(self, *arrays: Array) -> list[Array]:
        self.waits[0] -= 1
        if self.waits[0] < 0 and self.build():
            return self.scope["run"](*arrays)
        return self._numpy()(*arrays)

    def build(self) -> bool:
        """Returns False if another thread is at it. After Ctrl-C, the next call tries again."""
        if self.building.locked():
            return False
        with self.building:
            if self.scope["run"] is self:
                self.scope["run"] = self._native() or self._numpy()
        return True

    def _native(self) -> Run | None:
        target, self.waits[0] = self.target, 0
        if target is None:
            return None
        try:
            program = self.program.copy()  # a target rewrites it, and may be stopped halfway
            return _rewinding(target(program, self.fixed), _generators(program))  # the draws left
        except Exception as error:
            self.target = None
            message = f"{self.program.name} runs on NumPy, as it could not be compiled: {error!r}"
            warnings.warn(message, CompileWarning, 2)
            return None

    def _numpy(self) -> Run:
        if self.on_numpy is None:
            self.on_numpy = _rewinding(printer.build(self.text, self.fixed), self.generators)
        return self.on_numpy


def _generators(program: Program) -> list[Generator]:
    """Those that a program draws from, if it may fail afterwards."""
    steps = list(program.all_steps())
    drawn = {arg for step in steps for arg in step.args if isinstance(arg, Generator)}
    return list(drawn) if any(step.can_fail for step in steps) else []


def _rewinding(run: Run, generators: list[Generator]) -> Run:
    """A program that fails has written nothing. With this, it has drawn nothing either."""

    def rewinding(*arrays: Array) -> list[Array]:
        states = [generator.get_state() for generator in generators]
        try:
            return run(*arrays)
        except Exception:
            for generator, state in zip(generators, states):
                generator.set_state(state)
            raise

    return rewinding if generators else run
