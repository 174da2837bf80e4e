"""Time libraries side by side, each in a process of its own."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import numpy as np
import worker
from libraries import LIBRARIES
from workloads import Workload

CACHE_VARIABLES = (
    "TORCHINDUCTOR_CACHE_DIR",
    "JAX_COMPILATION_CACHE_DIR",
    "TINYGRAD_LR_CACHE",
    "CUPY_CACHE_DIR",
)


@dataclass
class Result:
    """One library on one workload."""

    seconds: float  # a step
    first_calls: float  # in seconds
    cached: bool  # its compiler found all that it needed in its cache
    megabytes: float


def set_environment() -> int:
    """Give every process started from now on equal settings. Return the thread count."""
    threads = len(os.sched_getaffinity(0))  # XLA takes all of these, so everyone else does too
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = str(threads)
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "TINYGRAD_LR_DEVICE"):
        os.environ.pop(name, None)
    # pip compiled the peers to bytecode. A checkout of ours must be allowed to keep its own.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.update(
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
        NVIDIA_TF32_OVERRIDE="0",  # full float32 in cuBLAS and cuDNN, whoever calls them
        CUPY_TF32="0",
        XLA_PYTHON_CLIENT_PREALLOCATE="false",  # or JAX leaves the others no GPU memory
    )
    return threads


def new_process() -> ProcessPoolExecutor:
    """A fresh interpreter that runs the functions it is sent."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def in_new_process(function, *args):
    """Call `function` under the workers' settings, which this process was started without."""
    with new_process() as process:
        return process.submit(function, *args).result()


class Contender:
    """A library's process. It is stopped between calls, because idle thread pools spin."""

    def __init__(self, name: str, cache: Path, stack: contextlib.ExitStack) -> None:
        os.environ.update(dict.fromkeys(CACHE_VARIABLES, str(cache)))
        self.name, self.process = name, stack.enter_context(new_process())
        self.loading = self.process.submit(worker.load, name)
        self.cache, self.stack = cache, stack

    def start(self, workload: Workload, device: str) -> list[float]:
        """Build the model, and note how its first calls went. Return its first losses."""
        before = set(self.cache.rglob("*"))
        self.first_calls, losses = self.call(worker.start, self.name, workload, device)
        self.cached = bool(before) and before >= set(self.cache.rglob("*"))
        return losses

    def wait_for_import(self) -> None:
        self.pid = self.loading.result()
        self.stack.callback(self.send, signal.SIGCONT)  # a stopped process cannot exit
        self.send(signal.SIGSTOP)

    def send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):  # a crash is reported by call()
            os.kill(self.pid, number)

    def call(self, function, *args):
        self.send(signal.SIGCONT)
        try:
            return self.process.submit(function, *args).result()
        except Exception as error:
            error.add_note(f"in the process of {self.name}")
            raise
        finally:
            self.send(signal.SIGSTOP)


def check_agreement(workload: Workload, losses: dict[str, list[float]]) -> None:
    """Stop unless all libraries gave the same losses: otherwise they do different work."""
    reference = "torch" if "torch" in losses else next(iter(losses))
    for name, values in losses.items():
        if not np.allclose(values, losses[reference], rtol=workload.tolerance, atol=0):
            raise SystemExit(
                f"{workload.name}: from equal weights, {name} gives the losses\n{values}\n"
                f"but {reference} gives\n{losses[reference]}"
            )


def measure(
    workload: Workload, caches: dict[str, Path], device: str, rounds: int, seconds: float
) -> dict[str, Result]:
    """Check and time the libraries that can run `workload`, of those that have a cache folder."""
    names = [name for name in caches if workload.model in LIBRARIES[name].models]
    if not names:
        return {}
    with contextlib.ExitStack() as stack:
        everyone = [Contender(name, caches[name], stack) for name in names]
        for each in everyone:
            each.wait_for_import()
        losses = {each.name: each.start(workload, device) for each in everyone}

        counts = {each.name: each.call(worker.calibrate, seconds) for each in everyone}
        times = {name: [] for name in names}
        for _ in range(rounds):
            for each in everyone:
                times[each.name].append(each.call(worker.time_round, counts[each.name]))
        results = {}
        for each in everyone:
            peak = each.call(worker.peak_megabytes)
            results[each.name] = Result(
                median(times[each.name]), each.first_calls, each.cached, peak
            )

        if workload.random:  # each library has its own random numbers, so compare without them
            steady = replace(workload, random=False)
            losses = {each.name: each.start(steady, device) for each in everyone}
    check_agreement(workload, losses)
    return results


def import_seconds(modules: list[str], rounds: int) -> dict[str, float]:
    """The median time that each import takes in a fresh interpreter."""

    def once(module: str) -> float:
        code = f"from time import perf_counter as now; t = now(); import {module}; print(now() - t)"
        return float(subprocess.check_output([sys.executable, "-c", code]))

    times = [[once(module) for module in modules] for _ in range(rounds)]
    return dict(zip(modules, map(median, zip(*times))))
