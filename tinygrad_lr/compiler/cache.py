"""The replays of one step, and what happens when none fits: a new trace, or an eager call."""

import functools
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from ..backend import Array
from .building import Runner, native_target
from .guards.audit import AuditError, Summary
from .guards.planning import Plan
from .guards.replay import MISS, Replay
from .ir import passes
from .targets.numpy.printer import Printer
from .tracing.batches import has_batches
from .tracing.recording import Arguments, Recording
from .tracing.tensors import Outside

MAX_REPLAYS = 32  # kept at once
# So many are made without asking whether they pay. Each further one is earned by so many replays.
MAX_PROGRAMS, HITS_PER_PROGRAM = 16, 200
MAX_TRACES, HITS_PER_TRACE = 64, 10  # a program that was seen before costs only its trace
EARLY, WAIT = 4, 1000  # programs after the first 4 run on NumPy for this many replays

# One trace at a time, since two steps may share tensors. A thread that has waited this many
# seconds runs eagerly: the step that is being traced may be waiting for it.
tracing, PATIENCE = threading.RLock(), 5


class EagerWarning(UserWarning):
    """A step could not be replayed safely, so it runs as plain Python."""


class Kept(NamedTuple):
    function: Callable[..., Any]
    replay: Replay
    summary: Summary | None  # under audit


class Cache:
    """Traces, plans and builds the replays of one step, within a budget."""

    def __init__(self, planner: type[Plan], native: bool, audit: bool) -> None:
        self.planner, self.native, self.audit = planner, native, audit
        self.entries: list[Kept] = []  # the newest first
        self.replays: tuple[Callable[..., Any], ...] = ()  # their functions; under audit, none
        self.source: str | None = None
        self.constants: dict[str, Any] = {}
        self.reason: str | None = None
        self.traces = self.hits = self.programs = 0
        self.stopped = self.warned = False
        self.takes_batches: bool | None = None  # None until a call has had a NumPy argument
        self.changed: Any = None  # what the last trace changed, and `hits` at that time
        self.waits: dict[int, list[int]] = {}  # for each program, by its hash: see `Runner`
        self.arrays: dict[int, Any] = {}  # by tensor: the array that it had in the last trace
        self.restless: set[int] = set()

    def empty(self, planner: type[Plan] | None = None) -> "Cache":
        """A cache with the same settings."""
        return Cache(planner or self.planner, self.native, self.audit)

    def miss(self, step: Any, args: Any, kwargs: Any) -> Any:
        """Trace this call, or run it eagerly."""
        result, runner = MISS, None
        if (self.audit or not self.stopped) and tracing.acquire(timeout=PATIENCE):
            try:
                result = self._retry(step, (args, kwargs))
                if result is MISS and not self.stopped and self._can_afford((args, kwargs)):
                    result, runner = self._trace(step, (args, kwargs))
            finally:
                tracing.release()
        if runner is not None and len(self.replays) == 1:  # a later one may never be used again
            runner.build()
        self._warn(step)
        return step.__wrapped__(*args, **kwargs) if result is MISS else result

    def failed(self, step: Any, error: str, args: Any, kwargs: Any) -> Any:
        """A replay has raised, and changed nothing. The step raises too, and leaves its state."""
        result = step.__wrapped__(*args, **kwargs)
        self._stop(f"it went on where its replay failed: {error}")
        self.entries, self.replays = [], ()
        self._warn(step)
        return result

    def _retry(self, step: Any, call: Arguments) -> Any:
        """Another thread's trace may have hidden the tensors from the guards, or left a replay."""
        for entry in self.entries:
            result = self._audited(step, call, entry) if self.audit else entry.function(*call)
            if result is not MISS:
                self.hits += 1
                return result
        return MISS

    def _can_afford(self, call: Arguments) -> bool:
        programs = MAX_PROGRAMS + self.hits // HITS_PER_PROGRAM
        if self.programs < programs and self.traces < MAX_TRACES + self.hits // HITS_PER_TRACE:
            return True
        if self.reason is None:
            culprit = self.entries[0].replay.culprit(*call) if self.entries else "its state"
            self.reason = f"{culprit} keeps changing, so only calls like earlier ones are replayed"
        return False

    def _trace(self, step: Any, call: Arguments) -> tuple[Any, Runner | None]:
        """The result of the call, and what will run its replay if it gets one."""
        rehearsal = self.takes_batches is None and has_batches(call)
        self.traces += not rehearsal
        recording = Recording(step, call, bool(self.takes_batches), rehearsal)
        trace, previous = recording.trace, self.changed
        self.changed = recording.changed, self.hits
        if trace.obstacle:
            self._stop(trace.obstacle)
        elif recording.changed and self.changed == previous:  # once may set up an optimizer
            self._stop(f"it changes {recording.changed[0]} on every call")
        else:
            plan = self.planner(recording, self._is_restless)
            if rehearsal:
                self.takes_batches = recording.could_take_stand_ins()
            if not trace.obstacle:
                return recording.result, self._keep(step, plan, rehearsal)
            if not recording.changed and not rehearsal:
                self._stop(trace.obstacle)
        return recording.result, None

    def _keep(self, step: Any, plan: Plan, rehearsal: bool) -> Runner | None:
        """Print a trace, and add its replay unless the call changed Python's state."""
        text = _printed(plan)
        self.source, self.constants = text.source, text.objects
        if plan.recording.changed or rehearsal:
            return None
        key = hash((text.source, *(x.shape for x in plan.program.inputs)))
        if key not in self.waits:
            self.waits[key] = [WAIT if self.programs >= EARLY else 0]
            self.programs += 1
        summary = Summary.of(plan, text) if self.audit else None
        entry, scope = Kept(plan.finish(), plan.replay, summary), plan.replay.scope
        scope["failed"] = functools.partial(self.failed, step)
        target = native_target(plan.program, plan.fixed, plan.arrays()) if self.native else None
        runner = Runner(text, plan.fixed, target, self.waits[key], scope)
        self.entries = [entry, *self.entries[: MAX_REPLAYS - 1]]
        self.replays = () if self.audit else tuple(entry.function for entry in self.entries)
        return runner

    def _audited(self, step: Any, call: Arguments, entry: Kept) -> Any:
        """If a replay fits, trace the call all the same, and compare the two."""
        if entry.summary is None or entry.replay.culprit(*call) is not None:
            return MISS
        recording = Recording(step, call, bool(self.takes_batches), False)
        trace = recording.trace
        plan = None if trace.obstacle else self.planner(recording, lambda x: False)
        if trace.failed or entry.summary.foreign != Summary.foreign_shapes(trace.program):
            self._stop("it went on where its replay failed")
            self.entries = []
        elif plan is None or trace.obstacle or recording.changed:
            why = trace.obstacle or f"it changes {(recording.changed or '?')[0]}"
            raise AuditError(f"{trace.program.name} would have been replayed, although {why}")
        else:
            entry.summary.check(Summary.of(plan, _printed(plan)))
        return recording.result

    def _is_restless(self, x: Outside) -> bool:
        """Whether a tensor gets new arrays between calls, so that its address is no constant."""
        key = id(x.tensor)
        if key not in self.arrays:
            weakref.finalize(x.tensor, _forget, self.arrays, self.restless, key)
        elif self.arrays[key] != id(x.array):
            self.restless.add(key)
        self.arrays[key] = id(x.array)
        return key in self.restless

    def _stop(self, reason: str) -> None:
        self.stopped, self.source, self.reason = True, None, reason

    def _warn(self, step: Any) -> None:
        if self.reason is not None and not self.warned:
            self.warned, name = True, getattr(step, "__name__", type(step.__wrapped__).__name__)
            message = f"{self.planner.title} runs {name} eagerly, because {self.reason}"
            warnings.warn(message, EagerWarning, 4)


def _printed(plan: Plan) -> Printer:
    plan.align_first_call()
    passes.simplify(plan.program)
    return Printer(plan.program)


def _forget(arrays: dict[int, Array], restless: set[int], key: int) -> None:
    arrays.pop(key, None)
    restless.discard(key)
