"""A small pool of threads that share the parts of a job, without the GIL.

Each thread starts on its own stretch of the parts, which is mostly the data that it wrote itself,
and then helps with what is left of the others'. So a thread that gets no core holds nobody up:
its work is done for it, and the offer is taken back. An idle thread spins briefly, as the next job
is usually microseconds away, and then sleeps on a lock of CPython's, which every platform has.
"""

import contextlib
import ctypes
import functools
import os
import platform
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import binding, ir

from . import ssa
from .machine_code import MachineCode
from .ssa import BYTES, INDEX, INT, VOID

SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
MOST = 64
PAUSES, PATIENCE = 32, 400  # a helper's spins before each yield, and its yields before it sleeps

JOB = ir.FunctionType(VOID, [INDEX, INDEX, BYTES.as_pointer()])  # (thread, part, pointers)
# Each thread has a desk with these fields. The caller's is the first, and is BUSY during a job.
STATE, NEXT, END, FUNCTION, POINTERS, THREADS, BELL = range(7)
IDLE, OFFERED, BUSY, ASLEEP = range(4)
DESK = 32  # numbers from one desk to the next, so that no two share a cache line

_desks = np.zeros((MOST, DESK), np.int64)
_workers: list[threading.Thread] = []
_hiring = threading.Lock()


def count() -> int:
    """How many threads to use: one for each core that we may run on, unless a setting says less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    settings = [os.environ.get(name, "").partition(",")[0].strip() for name in SETTINGS]
    return min(cores or 1, MOST, *(int(n) for n in settings if n.isdecimal() and int(n)))


def start(threads: int) -> None:
    """Get ready for code that shares its jobs among so many threads. Call it before loading it."""
    new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
    with _hiring:
        work = ctypes.CFUNCTYPE(None, ctypes.c_int64)(_code().addresses["work"])
        for thread in range(len(_workers) + 1, threads):
            _desks[thread, BELL] = new_lock()
            worker = threading.Thread(target=work, args=[thread], name="tl.jit", daemon=True)
            worker.start()
            _workers.append(worker)


def share(builder: Any, job: Any, parts: int, threads: int, pointers: Any) -> None:
    """Write a call of `job(thread, part, pointers)` for every part. `job` has the type JOB."""
    if threads > 1:
        job, pointers = (builder.ptrtoint(x, INDEX) for x in (job, pointers))
        numbers = INDEX(parts), INDEX(min(parts, threads))
        ssa.intrinsic(builder, "tinygrad_lr_share", VOID, job, pointers, *numbers)
    else:
        with ssa.loop(builder, parts) as part:
            builder.call(job, [INDEX(0), part, pointers])


def _after_fork() -> None:
    """A child process has none of its parent's threads."""
    global _hiring
    _hiring, threads = threading.Lock(), len(_workers) + 1
    _workers.clear()
    _desks[:] = 0
    start(threads)


@functools.cache
def _code() -> MachineCode:
    windows = os.name == "nt"
    system = ctypes.CDLL("kernel32" if windows else None)
    routines: dict[str, Any] = {
        "yield": system["SwitchToThread" if windows else "sched_yield"],
        "wait": ctypes.pythonapi["PyThread_acquire_lock"],
        "ring": ctypes.pythonapi["PyThread_release_lock"],
        "desks": _desks.ctypes.data,
    }
    for name, routine in routines.items():
        binding.add_symbol(f"tinygrad_lr_{name}", ctypes.cast(routine, ctypes.c_void_p).value)
    code = MachineCode("the pool", lambda: Pool().module, ["share", "work"])
    binding.add_symbol("tinygrad_lr_share", code.addresses["share"])
    # A helper may still be spinning while Python shuts down, so these must never be freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((code, _desks)))
    if not windows:
        os.register_at_fork(after_in_child=_after_fork)
    return code


class Pool:
    """Writes the native side of the pool."""

    def __init__(self) -> None:
        self.module = ir.Module()
        self.desks = ir.GlobalVariable(self.module, INDEX, "tinygrad_lr_desks")
        self.take_parts = self._write("take_parts", 1, self._take_parts)
        self._write("share", 4, self._share)
        self._write("work", 1, self._work)

    def _take_parts(self, me: Any) -> None:
        b = self.b
        job = b.inttoptr(self._read(me, FUNCTION), JOB.as_pointer())
        pointers = b.inttoptr(self._read(me, POINTERS), JOB.args[2])
        threads = self._read(me, THREADS)
        with ssa.loop(b, threads) as distance:
            owner = b.urem(b.add(me, distance), threads)
            with self._forever() as leave_if:
                part = b.atomic_rmw("add", self._field(owner, NEXT), INDEX(1), "monotonic")
                leave_if(b.icmp_signed(">=", part, self._read(owner, END)))
                b.call(job, [me, part, pointers])

    def _share(self, job: Any, pointers: Any, parts: Any, threads: Any) -> None:
        b, me = self.b, INDEX(0)
        with b.if_then(b.not_(self._change(me, IDLE, BUSY))):  # the pool is at another job
            with ssa.loop(b, parts) as part:
                typed = b.inttoptr(pointers, JOB.args[2])
                b.call(b.inttoptr(job, JOB.as_pointer()), [me, part, typed])
            b.ret_void()
        with ssa.loop(b, threads) as thread:
            ends = [b.udiv(b.mul(parts, b.add(thread, INDEX(i))), threads) for i in (0, 1)]
            for field, value in enumerate([*ends, job, pointers, threads], NEXT):
                b.store(value, self._field(thread, field))
        with self._helpers(threads) as helper:
            before = b.atomic_rmw("xchg", self._field(helper, STATE), INDEX(OFFERED), "acq_rel")
            with b.if_then(b.icmp_signed("==", before, INDEX(ASLEEP))):
                ssa.intrinsic(b, "tinygrad_lr_ring", VOID, self._bell(helper))
        b.call(self.take_parts, [me])
        with self._helpers(threads) as helper:
            self._change(helper, OFFERED, IDLE)
            with self._forever() as leave_if:
                # A yield may cost the caller a whole time slice, so it first waits out a part.
                self._spin(PAUSES * PATIENCE, lambda: leave_if(b.not_(self._is(helper, BUSY))))
        b.store_atomic(INDEX(IDLE), self._field(me, STATE), "release", 8)

    def _work(self, me: Any) -> None:
        b = self.b
        ssa.intrinsic(b, "tinygrad_lr_wait", INT, self._bell(me), INT(1))  # a new lock is free
        with self._forever():
            with self._forever() as leave_if:
                with ssa.loop(b, PATIENCE):
                    self._spin(PAUSES, lambda: leave_if(self._is(me, OFFERED)))
                with b.if_then(self._change(me, IDLE, ASLEEP)):
                    ssa.intrinsic(b, "tinygrad_lr_wait", INT, self._bell(me), INT(1))
            with b.if_then(self._change(me, OFFERED, BUSY)):
                b.call(self.take_parts, [me])
                b.store_atomic(INDEX(IDLE), self._field(me, STATE), "release", 8)

    def _spin(self, times: int, look: Any) -> None:
        """Look so many times, and then let any other thread that needs this core have it."""
        with ssa.loop(self.b, times):
            look()
            if platform.machine().lower() in ("x86_64", "amd64"):
                ssa.intrinsic(self.b, "llvm.x86.sse2.pause", VOID)
        ssa.intrinsic(self.b, "tinygrad_lr_yield", INT)

    def _write(self, name: str, arguments: int, body: Any) -> Any:
        function = ir.Function(self.module, ir.FunctionType(VOID, [INDEX] * arguments), name)
        self.b = ir.IRBuilder(function.append_basic_block())
        body(*function.args)
        self.b.ret_void()
        return function

    def _field(self, thread: Any, field: int) -> Any:
        return self.b.gep(self.desks, [self.b.add(self.b.mul(thread, INDEX(DESK)), INDEX(field))])

    def _read(self, thread: Any, field: int) -> Any:
        return self.b.load_atomic(self._field(thread, field), "acquire", 8)

    def _bell(self, thread: Any) -> Any:
        return self.b.inttoptr(self._read(thread, BELL), BYTES)

    def _is(self, thread: Any, state: int) -> Any:
        return self.b.icmp_signed("==", self._read(thread, STATE), INDEX(state))

    def _change(self, thread: Any, old: int, new: int) -> Any:
        """Go from one state to another, and say whether it was in the first."""
        outcome = self.b.cmpxchg(self._field(thread, STATE), INDEX(old), INDEX(new), "seq_cst")
        return self.b.extract_value(outcome, 1)

    @contextlib.contextmanager
    def _helpers(self, threads: Any) -> Iterator[Any]:
        with ssa.loop(self.b, self.b.sub(threads, INDEX(1))) as i:
            yield self.b.add(i, INDEX(1))

    @contextlib.contextmanager
    def _forever(self) -> Iterator[Any]:
        """`while True`. It gives the function that writes `if condition: break`."""
        b, top, after = self.b, self.b.append_basic_block(), self.b.append_basic_block()

        def leave_if(condition: Any) -> None:
            with b.if_then(condition):
                b.branch(after)

        b.branch(top)
        b.position_at_end(top)
        yield leave_if
        b.branch(top)
        b.position_at_end(after)
