"""A step runs natively whatever state the cache is in, from any thread, and after Ctrl-C."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from common import close

import tinygrad_lr as tl
from tinygrad_lr.compiler.targets.cpu import cache, machine_code

pytestmark = [
    pytest.mark.cpu_only("native code is for the CPU"),
    pytest.mark.filterwarnings("error"),
]


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """The optimised code of each module that is compiled, starting from an empty cache."""
    monkeypatch.setenv("TINYGRAD_LR_CACHE", str(tmp_path))
    monkeypatch.delenv("TINYGRAD_LR_AUDIT", raising=False)  # an audit runs no replay
    texts, optimised = [], machine_code.optimised

    def noting(*args):
        module = optimised(*args)
        texts.append(str(module))
        return module

    monkeypatch.setattr(machine_code, "optimised", noting)
    return texts


def check_a_step(size=3):
    fast, x = tl.jit(lambda x: x * 2 + 1, backend="native"), tl.randn(size)
    for _ in range(3):
        close(fast(x), x * 2 + 1)
    assert fast.traces == 1


def test_loops_vectorise(compiled):
    fast = tl.jit(lambda x: (x.exp(), x.tanh(), x.erf(), x.log()))
    fast(tl.ones(4096))
    kernels = [x for x in compiled[0].split("\ndefine ") if "@kernel" in x.partition("\n")[0]]
    assert len(kernels) == 4 and all("@llvm.fmuladd.v" in text for text in kernels)


LATER = """
import sys
import tinygrad_lr as tl
from tinygrad_lr.compiler.targets.cpu import entry
entry.Entry.write = None
fast = tl.jit(lambda x: x * 2 + 1, backend="numba")
print(*(fast(tl.ones(3)).sum().item() for _ in range(2)), "numba" in sys.modules)
"""


def test_a_later_process_finds_the_code_and_needs_no_numba(compiled):
    check_a_step()
    command, environment = [sys.executable, "-Werror", "-c", LATER], {"NUMBA_DISABLE_JIT": "1"}
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.stdout.split() == ["9.0", "9.0", "False"], done.stderr


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry, other: b"",
        lambda entry, other: entry[: len(entry) // 2],
        lambda entry, other: entry[:200] + bytes([entry[200] ^ 1]) + entry[201:],
        lambda entry, other: other,
    ],
    ids=["empty", "cut", "one bit", "another step's"],
)
def test_a_damaged_entry_is_replaced(compiled, damage):
    check_a_step()
    (path,) = cache.folder().iterdir()
    check_a_step(5)
    (other,) = set(cache.folder().iterdir()) - {path}
    path.write_bytes(damage(path.read_bytes(), other.read_bytes()))
    check_a_step(), check_a_step()
    assert len(compiled) == 3


def test_a_cache_that_cannot_be_made_or_is_full_only_costs_time(compiled, monkeypatch):
    def full(path, data):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    cache.folder().write_text("a file is in the way")
    check_a_step()
    cache.folder().unlink()
    monkeypatch.setattr(Path, "write_bytes", full)
    check_a_step(), check_a_step()
    assert len(compiled) == 3


@pytest.mark.parametrize(("bound", "value"), [("MAX_BYTES", 3500), ("MAX_ENTRIES", 3)])
def test_the_entries_used_longest_ago_make_room(compiled, monkeypatch, bound, value):
    monkeypatch.setattr(cache, bound, value)
    for age, key in enumerate("abc"):
        cache.write(key, bytes(1000))
        os.utime(cache.folder() / f"{key}.code", (age, age))
    assert cache.read("a") == bytes(1000)
    cache.write("d", bytes(1000))
    assert [key for key in "abcd" if cache.read(key)] == ["a", "c", "d"]


def test_threads_make_their_first_calls_together(compiled):
    def step(x):
        return (x @ x.T).tanh().sum(0)

    shared, ready = tl.jit(step, backend="native"), threading.Barrier(4)

    def work(x):
        ready.wait()
        own = tl.jit(step, backend="native")
        return [fast(x) for fast in (shared, own) * 20]

    inputs = [tl.randn(20, 30) for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        for x, results in zip(inputs, list(threads.map(work, inputs))):
            close(tl.stack(results), step(x).expand(40, 20), atol=1e-4)
    assert compiled and shared.eager_reason is None


def test_ctrl_c_does_not_wait_for_llvm_and_the_next_call_works(compiled, monkeypatch):
    optimised, caught, finished = machine_code.optimised, threading.Event(), threading.Event()

    def interrupted(*args):
        monkeypatch.setattr(machine_code, "optimised", optimised)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        caught.wait(10)
        finished.set()
        return optimised(*args)

    monkeypatch.setattr(machine_code, "optimised", interrupted)
    fast, x = tl.jit(lambda x: x.exp() + tl.rand(7) * 0, backend="native"), tl.randn(7)
    with pytest.raises(KeyboardInterrupt):
        fast(x)
    assert not finished.is_set()
    caught.set()
    close(fast(x), x.exp()), close(fast(x), x.exp())
    assert fast.eager_reason is None and compiled
