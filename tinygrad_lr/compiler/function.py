"""The function that `tl.jit` returns: a small cache of replays, and eager execution behind it."""

import functools
import importlib.util
import sys
import types
import warnings
import weakref
from collections.abc import Callable
from typing import Any

from ..backend import Array, device_of
from ..core.mode import mode
from .guards.planning import Plan
from .guards.replay import MISS, Replay
from .ir import passes
from .ir.program import Value
from .targets.numpy import printer
from .tracing.recording import Recording
from .tracing.tensors import Outside

MAX_TRACES = 16  # kept at once, and made without asking whether they pay
HITS_PER_TRACE = 200
EARLY, WAIT = 4, 1000  # traces after the first 4 run on NumPy for this many replays
MAX_NATIVE_STEPS = 10_000  # LLVM takes too long on more, as from a long unrolled loop


class EagerWarning(UserWarning):
    """A step could not be replayed safely, so it runs as plain Python."""


class Jitted:
    """A step with the same results and effects as `__wrapped__`, only faster."""

    __slots__ = ("_replays", "_state", "__dict__", "__weakref__")
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], backend: str) -> None:
        functools.update_wrapper(self, function, updated=())
        self._replays: list[Callable[[Any, Any], Any]] = []
        self._state = State(function, backend)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if mode.watchers:  # explain, anomaly detection or another trace has to see the real ops
            return self.__wrapped__(*args, **kwargs)
        for replay in self._replays:
            result = replay(args, kwargs)
            if result is not MISS:
                self._state.hits += 1
                return result
        return self._state.miss(self._replays, args, kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        """A copy starts afresh: the replays belong to the original's tensors."""
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return Jitted, (self.__wrapped__, self._state.backend)

    @property
    def source(self) -> str:
        """The latest trace as NumPy code: forward, backward and update."""
        if self._state.source is None:
            reason = self._state.reason
            raise RuntimeError(
                f"this step runs eagerly: {reason}" if reason else "call the step first"
            )
        return self._state.source

    @property
    def constants(self) -> dict[str, Any]:
        """The last arguments of `source`, by name: large constants and foreign functions."""
        return self._state.constants

    @property
    def traces(self) -> int:
        """How many times the step has been traced."""
        return self._state.traces

    @property
    def eager_reason(self) -> str | None:
        """Why the step runs eagerly, or None if it does not."""
        return self._state.reason


class State:
    """What happens when no replay fits."""

    def __init__(self, function: Callable[..., Any], backend: str) -> None:
        self.function, self.backend = function, backend
        self.source: str | None = None
        self.constants: dict[str, Any] = {}
        self.reason: str | None = None
        self.traces = self.hits = self.kept = 0
        self.stopped = False
        self.changed: Any = None  # what the last trace changed, and `hits` at that time
        self.latest: Replay | None = None
        self.arrays: dict[int, Any] = {}  # by tensor: the array that it had in the last trace
        self.restless: set[int] = set()

    def miss(self, replays: list[Any], args: Any, kwargs: Any) -> Any:
        """Trace this call, or run it eagerly."""
        if self.stopped:
            return self.function(*args, **kwargs)
        # Past the first few, a trace has to be paid for by replays. Until then, misses are eager.
        if self.traces >= MAX_TRACES + self.hits // HITS_PER_TRACE:
            culprit = self.latest.culprit(args, kwargs) if self.latest else "its state"
            self.warn(f"{culprit} keeps changing, so only calls like the earlier ones are replayed")
            return self.function(*args, **kwargs)

        self.traces += 1
        recording = Recording(self.function, args, kwargs)
        plan = None if recording.trace.obstacle else Plan(recording, self.is_restless)
        reason = self.reason_to_stop(recording, planned=plan is not None)
        self.changed = recording.changed, self.hits
        if reason:
            self.stopped, self.source = True, None
            self.warn(reason)
        elif plan is not None and not recording.trace.obstacle:
            self.keep(plan, replays)
        return recording.result

    def reason_to_stop(self, recording: Recording, planned: bool) -> str | None:
        """Why the step has to run eagerly from now on, if it does."""
        if not planned or recording.changed is None:
            return recording.trace.obstacle
        # One call may change Python's state, for example to set up an optimizer.
        if (recording.changed, self.hits) == self.changed:
            return f"it changes {recording.changed[0]} on every call"
        return None

    def keep(self, plan: Plan, replays: list[Any]) -> None:
        """Print a trace, and add its replay unless the call changed Python's state."""
        passes.simplify(plan.trace.program)
        text = printer.Printer(plan.trace.program)
        self.source, self.constants = text.source, text.objects
        plan.recording.drop_graphs()
        if not plan.recording.changed:
            replays.insert(0, self.finish(plan, text))
            del replays[MAX_TRACES:]

    def finish(self, plan: Plan, text: printer.Printer) -> Any:
        """The replay of a plan, on the back end that suits it."""
        replay, program = plan.replay, plan.trace.program
        native = self.backend == "numba" and _can_be_native(plan)
        on_numpy = printer.build(text, plan.fixed)
        # A later trace may never be used again, so it has to earn its compile.
        wait = WAIT if self.kept >= EARLY else 0

        def build() -> Callable[..., list[Array]]:
            if not native:
                return on_numpy
            from .targets.cpu import build

            return build(program, plan.fixed)

        def run_while_waiting(*arrays: Array) -> list[Array]:
            nonlocal wait
            if wait > 0:
                wait -= 1
                return on_numpy(*arrays)
            run = replay.scope["run"] = build()
            return run(*arrays)

        run = run_while_waiting if self.kept else build()
        self.kept += 1
        self.latest = replay
        return replay.finish(run, program.inputs, plan.returned)

    def is_restless(self, x: Outside) -> bool:
        """Whether a tensor gets new arrays between calls, so that its address is no constant."""
        key = id(x.tensor)
        if key in self.arrays and self.arrays[key] != id(x.array):
            self.restless.add(key)
        if key not in self.arrays:
            weakref.finalize(x.tensor, self.arrays.pop, key, None)
        self.arrays[key] = id(x.array)
        return key in self.restless

    def warn(self, reason: str) -> None:
        if self.reason is None:
            name = getattr(self.function, "__name__", "the step")
            warnings.warn(f"tl.jit runs {name} eagerly, because {reason}", EagerWarning, 4)
        self.reason = reason


def _can_be_native(plan: Plan) -> bool:
    steps = list(plan.trace.program.all_steps())
    if len(steps) > MAX_NATIVE_STEPS or any(map(_needs_numpy, steps)):
        return False
    return all(_suits_native(x, x.value in plan.fixed) for x in plan.inputs)


def _suits_native(x: Outside, fixed: bool) -> bool:
    return (
        device_of(x.array) == "cpu"
        and x.array.dtype != "float16"
        and (fixed or not x.written or x.array.flags.c_contiguous)
    )


def _needs_numpy(step: Value) -> bool:
    on_gpu = any(isinstance(arg, str) and arg == "cuda" for arg in step.args)
    return on_gpu or any(x.dtype == "float16" for x in (step, *step.operands))


def jit(function: Callable[..., Any], *, backend: str | None = None) -> Jitted:
    """Compile a step, with its `zero_grad()`, `backward()` and `optimizer.step()`.

    The first call runs it and records its array calls. Later calls replay them, as long as
    everything that the step can see is as it was; otherwise it is traced again. A step that cannot
    be replayed safely runs eagerly, and says why once. `backend` is "numba", the default if
    llvmlite is installed, or "numpy", which runs the code in `.source`.
    """
    installed = importlib.util.find_spec("llvmlite") is not None
    if backend not in (None, "numpy", "numba") or not callable(function):
        raise ValueError("jit takes a function, and a backend of 'numpy', 'numba' or None")
    if backend == "numba" and not installed:
        raise RuntimeError("the 'numba' backend needs llvmlite: run `pip install llvmlite`")
    return Jitted(function, backend or ("numba" if installed else "numpy"))
