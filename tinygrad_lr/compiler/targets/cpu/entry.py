"""The one native function of a step, which runs its tasks in order. Numba compiles and caches it.

It takes a table of addresses, so that its code does not depend on them; where to start; and the
`id` of a tuple of the arrays that differ from call to call. It returns 0 when it is done, or else
the number of a call that Python has to make before it goes on from there.
"""

import functools
import hashlib
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.extending import intrinsic

from ...kernels.statements import Buffer, Call, Product
from . import threads
from .tasks import Launcher, Task, buffers_of, describe
from .threads import BYTES, INDEX

ROUTINES = ["sgemm", "dgemm", *threads.ROUTINES]  # their addresses end the table
SIGNATURE = numba.int64(numba.int64, numba.int64, numba.int64)
_waiting: dict[str, "Entry"] = {}  # what is being compiled, by its key
_one_at_a_time = threading.Lock()


class Entry:
    """`objects` are the buffers in the tuple, of which `numbers` are Python floats."""

    def __init__(self, tasks: list[Task], objects: list[Buffer], numbers: list[Buffer]) -> None:
        self.tasks, self.objects, self.numbers = tasks, objects, numbers
        used = [buffer for task in tasks for buffer in buffers_of(task) if buffer not in objects]
        self.table: list[Any] = [*dict.fromkeys(used), *ROUTINES]
        self.slots = {x: i for i, x in enumerate([*objects, *self.table])}

    def key(self) -> str:
        """Identifies the code."""
        parts: list[Any] = [
            _own_source(),
            sys.version,
            threads.count(),
            [x in self.numbers for x in self.objects],
        ]
        for task in self.tasks:
            parts.append([self.slots[buffer] for buffer in buffers_of(task)])
            if isinstance(task, Call):
                parts.append(task.only_if and self.slots[task.only_if.buffer])
            else:
                parts.append(describe(task))
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]

    def compile(self) -> Callable[[int, int, int], int]:
        with _one_at_a_time:
            _waiting[key := self.key()] = self
            try:
                return _compiled(key).compile(SIGNATURE)  # the bare function, with no type dispatch
            finally:
                del _waiting[key]

    def emit(self, context: Any, builder: Any, table: Any, start: Any, objects: Any) -> Any:
        def field(pointer: Any, offset: int) -> Any:
            return builder.gep(builder.bitcast(pointer, BYTES), [INDEX(offset)])

        def follow(pointer: Any) -> Any:
            return builder.load(builder.bitcast(pointer, BYTES.as_pointer()))

        def address(x: Any) -> Any:
            slot = self.slots[x]
            if slot >= len(self.objects):
                return follow(field(builder.inttoptr(table, BYTES), 8 * (slot - len(self.objects))))
            # After the object header, a float has its value and an array the address of its data.
            item = follow(field(builder.inttoptr(objects, BYTES), tuple.__basicsize__ + 8 * slot))
            body = field(item, object.__basicsize__)
            return body if x in self.numbers else follow(body)

        if threads.count() == 1 or not any(isinstance(task, Product) for task in self.tasks):
            return self._emit_tasks(context, builder, address, start)
        with threads.blas_on_one(builder, *map(address, threads.ROUTINES[1:])):
            return self._emit_tasks(context, builder, address, start)

    def _emit_tasks(self, context: Any, builder: Any, address: Any, start: Any) -> Any:
        done, first = builder.append_basic_block(), builder.append_basic_block()
        resume = builder.switch(start, first)
        builder.position_at_end(done)
        result = builder.phi(INDEX)
        builder.position_at_end(first)
        launcher = Launcher(context)
        for number, task in enumerate(self.tasks, 1):
            if not isinstance(task, Call):
                launcher.launch(builder, task, address)
                continue
            # Python makes this call: return its number, and go on from `after` next time.
            after = builder.append_basic_block()
            resume.add_case(INDEX(number), after)
            result.add_incoming(INDEX(number), builder.block)
            if task.only_if is None:
                builder.branch(done)
            else:
                flag = builder.load(address(task.only_if.buffer))
                builder.cbranch(builder.icmp_unsigned("!=", flag, flag.type(0)), done, after)
            builder.position_at_end(after)
        result.add_incoming(INDEX(0), builder.block)
        builder.branch(done)
        builder.position_at_end(done)
        return result


@functools.cache
def _own_source() -> str:
    return "".join(
        path.read_text("utf-8") for path in sorted(Path(__file__).parents[2].rglob("*.py"))
    )


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _run_tasks(typing: Any, key: Any, table: Any, start: Any, objects: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _waiting[key.literal_value].emit(context, builder, *args[1:])

    return numba.int64(key, table, start, objects), emit


@functools.lru_cache(256)
def _compiled(key: str) -> Any:
    def step(table: int, start: int, objects: int) -> int:
        return _run_tasks(key, table, start, objects)

    step.__qualname__ = f"step_{key}"  # Numba names its cache files after this
    return numba.njit(step, cache=True, error_model="numpy", no_cfunc_wrapper=True)
