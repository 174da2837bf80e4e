"""The pool of native threads: every part is done once, whatever else the process does."""

import ctypes
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from llvmlite import ir

from tinygrad_lr.compiler.targets.cpu import ssa, threads
from tinygrad_lr.compiler.targets.cpu.machine_code import MachineCode
from tinygrad_lr.compiler.targets.cpu.ssa import INDEX

pytestmark = pytest.mark.cpu_only("the pool is the CPU's")
PARTS, THREADS = 13, 5


def module():
    """`run(counts, jobs)`: each part of each job adds 1 to its own count, and to its thread's."""
    module = ir.Module()
    job = ir.Function(module, threads.JOB, "job")
    b, (thread, part, pointers) = ir.IRBuilder(job.append_basic_block()), job.args
    counts = b.bitcast(pointers, INDEX.as_pointer())
    for place in (b.gep(counts, [i]) for i in (part, b.add(thread, INDEX(PARTS)))):
        b.store(b.add(b.load(place), INDEX(1)), place)
    b.ret_void()
    run = ir.Function(module, ir.FunctionType(ssa.VOID, [pointers.type, INDEX]), "run")
    b = ir.IRBuilder(run.append_basic_block())
    with ssa.loop(b, run.args[1]):
        threads.share(b, job, PARTS, THREADS, run.args[0])
    b.ret_void()
    return module


@pytest.fixture(scope="module")
def run():
    threads.start(THREADS)
    code = MachineCode(f"counting {PARTS} parts on {THREADS} threads", module, ["run"])
    native = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(code.addresses["run"])

    def run(jobs):
        """How many parts each thread did."""
        counts = np.zeros(PARTS + THREADS, np.int64)
        native(counts.ctypes.data, jobs)
        assert counts[:PARTS].tolist() == [jobs] * PARTS and counts[PARTS:].sum() == jobs * PARTS
        return counts[PARTS:]

    yield run


def soon(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_helpers_sleep_when_idle_and_wake_for_work(run):
    for _ in range(2):
        soon(lambda: (threads._desks[1:THREADS, threads.STATE] == threads.ASLEEP).all())
        soon(lambda: run(5000)[1:].any())


def test_callers_on_several_threads_each_get_their_work_done(run):
    done = []
    callers = [threading.Thread(target=lambda: done.append(run(20_000))) for _ in range(3)]
    for step in (threading.Thread.start, threading.Thread.join):
        for caller in callers:
            step(caller)
    assert len(done) == 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_helpers_of_its_own(run):
    run(10)
    if (child := os.fork()) == 0:
        status = 1
        try:
            soon(lambda: run(5000)[1:].any())
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    run(10)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, 6),
        ({"OMP_NUM_THREADS": "4,2"}, 4),
        ({"OMP_NUM_THREADS": "4", "MKL_NUM_THREADS": " 3"}, 3),
        ({"OPENBLAS_NUM_THREADS": "1"}, 1),
        ({"OPENBLAS_NUM_THREADS": "99"}, 6),
        ({"OMP_NUM_THREADS": "0", "MKL_NUM_THREADS": "many"}, 6),
    ],
)
def test_the_count_follows_the_cores_and_the_settings(settings, expected, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(6), raising=False)
    for name in threads.SETTINGS:
        monkeypatch.setenv(name, settings.get(name, ""))
    assert threads.count() == expected


def test_a_shared_step_needs_no_scipy_and_lets_the_process_end():
    code = """
import sys, threading, tinygrad_lr as tl
from tinygrad_lr.compiler.targets.cpu import threads
threads.count = lambda: 3
step, x = tl.jit(lambda x: (x @ x).sum()), tl.ones(251, 251, device="cpu")
ratio = step(x).item() / step(x).item()
helpers = [thread.name for thread in threading.enumerate()].count("tl.jit")
print(round(ratio, 4), helpers, "scipy" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stdout.split()) == (0, ["1.0", "2", "False"])
