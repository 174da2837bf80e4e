"""What runs inside each library's own process."""

import importlib
import itertools
import os
import re
import time
from pathlib import Path

import numpy as np
from libraries import LIBRARIES, Trainer
from workloads import BATCHES, Workload

FIRST_CALLS = 3  # an optimizer's state appears in the first call, so a compiler may trace again
CHECKED_STEPS = 2 * BATCHES

trainer: Trainer
imported_megabytes: float


def megabytes(field: str) -> float:
    """This process's resident memory: "VmRSS" now, or "VmHWM" at its peak."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def load(name: str) -> int:
    """Import a library, and return the id of this process."""
    global imported_megabytes
    np.empty(31 << 20, np.uint8)  # as our import does, so that glibc keeps everyone's freed memory
    for module in ("numpy.random", *LIBRARIES[name].imports):
        importlib.import_module(module)
    imported_megabytes = megabytes("VmRSS")
    return os.getpid()


def start(name: str, workload: Workload, device: str) -> tuple[float, list[float]]:
    """Build the model. Return the seconds that its first calls took, and its first losses."""
    global trainer
    module = importlib.import_module(f"libraries.{LIBRARIES[name].module}")
    trainer = module.build(name, workload, device)
    calls = (trainer.read(trainer.step(x, y)) for x, y in itertools.cycle(trainer.batches))
    began = time.perf_counter()
    losses = [loss for _ in range(FIRST_CALLS) for loss in next(calls)]
    seconds = time.perf_counter() - began
    while len(losses) < CHECKED_STEPS:
        losses += next(calls)
    return seconds, losses[:CHECKED_STEPS]


def time_calls(count: int) -> float:
    """The seconds that `count` calls take, to the end of their work."""
    step, batches = trainer.step, itertools.islice(itertools.cycle(trainer.batches), count)
    began = time.perf_counter()
    for x, y in batches:
        loss = step(x, y)
    trainer.read(loss)
    return time.perf_counter() - began


def calibrate(seconds: float) -> int:
    """How many calls take about `seconds`."""
    count = 1
    while (took := time_calls(count)) < seconds / 4:
        count *= 2
    return max(2, round(count * seconds / took))


def time_round(count: int) -> float:
    """The seconds that one step takes, over `count` calls."""
    time_calls(max(1, count // 5))  # wake the thread pools and refill the caches
    return time_calls(count) / count / trainer.steps_per_call


def peak_megabytes() -> float:
    """The most memory that this process has held, above what it held after the import."""
    return megabytes("VmHWM") - imported_megabytes


def blas() -> str:
    """NumPy's BLAS, with the kernel that it chose for this processor."""
    from threadpoolctl import threadpool_info

    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return ", ".join(f"{p['internal_api']} {p['version']} ({p['architecture']})" for p in pools)


def gemm_rate(device: str, size: int = 1536) -> float:
    """Floating point operations a second in a large float32 product, at best."""
    import tinygrad_lr as tl

    a, b = (tl.rand(size, size, device=device) for _ in range(2))
    best = float("inf")
    for _ in range(10):
        began = time.perf_counter()
        a @ b
        if device == "cuda":
            tl.cuda.synchronize()
        best = min(best, time.perf_counter() - began)
    return 2 * size**3 / best
