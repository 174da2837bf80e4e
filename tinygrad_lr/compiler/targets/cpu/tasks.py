"""What the CPU tells lowering and fusion, and the tasks that it makes of their statements."""

import math
from collections.abc import Callable
from typing import Any

from ...kernels import repeats
from ...kernels.fusion import Kernel, fuse
from ...kernels.statements import Buffer, Product, Statement
from ...kernels.target import Target
from . import blas, loops, products, scalars, threads, transposes
from .ssa import INDEX

Task = Kernel | Statement


def _arrange(kernel: Kernel) -> None:
    _choose_lanes(kernel)
    _share(kernel)


def _choose_lanes(kernel: Kernel) -> None:
    touched = kernel.touched

    def cost(i: int) -> float:  # of one element, if loop i is the innermost
        jumps = sum(x.strides[i] not in (0, 1) for x in touched)
        across = kernel.members[-1].target.strides[i] == 0  # a sum across the lanes ends each run
        return jumps + (16 if across else 8) / kernel.sizes[i] + (len(kernel.sizes) - i) / 100

    if kernel.sizes:
        best = min(range(len(kernel.sizes)), key=cost)
        kernel.reorder([*kernel.loops_except(best), best])


def _share(kernel: Kernel) -> None:
    """Split a long kernel over threads, along a loop whose turns write to separate places."""
    root = kernel.members[-1]
    if math.prod(kernel.sizes) < threads.WORTH_SPLITTING or (
        root.loop.indirect and root.loop.combine
    ):
        return
    steps = [abs(stride) for stride in root.target.strides]
    for i, size in enumerate(kernel.sizes):
        near = sum(
            (n - 1) * step
            for j, (n, step) in enumerate(zip(kernel.sizes, steps))
            if j != i and step <= steps[i]
        )
        far = all(step >= steps[i] * size for step in steps if step > steps[i])
        if near < steps[i] and far and threads.parts_of(size) > 1:
            kernel.parts = threads.parts_of(size)
            kernel.split(i, size // kernel.parts)
            kernel.reorder([i, *kernel.loops_except(i)])
            return


CPU = Target(scalars.supports, products.multiply, _arrange, products.LANES, repeats.RULES)


def schedule(statements: list[Statement]) -> list[Task]:
    """The tasks to run, in order. Statements that are no loop or product stay as they are."""
    return fuse(statements, CPU)


def buffers_of(task: Task) -> list[Buffer]:
    """The memory that a task touches."""
    if isinstance(task, Kernel):
        return loops.parameters(task)
    return [view.buffer.memory for view in (*task.sources, task.target)]


def describe(task: Task) -> str:
    """All that a task's code depends on."""
    if isinstance(task, Kernel):
        return loops.describe(task)
    return repr([(x.shape, x.strides, x.offset, x.dtype) for x in (*task.sources, task.target)])


class Launcher:
    """Writes the calls of tasks into a function, and their code into its module."""

    def __init__(self) -> None:
        self.functions: dict[str, Any] = {}

    def launch(self, builder: Any, task: Task, address: Callable[[Any], Any]) -> None:
        """Run `task`, on several threads if it is split. `address` gives a buffer's pointer."""
        if (text := describe(task)) not in self.functions:
            self.functions[text] = self._emit(builder.module, task, f"kernel{len(self.functions)}")
        function, pointers = self.functions[text], [address(x) for x in buffers_of(task)]
        parts = task.parts if isinstance(task, Kernel) else 1
        if isinstance(task, Product):
            parts = blas.parts(task)
            pointers.append(address(blas.routine(task)))
        if parts > 1:
            threads.call(builder, address(threads.ROUTINES[0]), function, parts, pointers)
        else:
            builder.call(function, [INDEX(0), *pointers])

    def _emit(self, module: Any, task: Task, name: str) -> Any:
        if isinstance(task, Kernel):
            return loops.Emitter(module, task, name).function
        return (blas.emit if isinstance(task, Product) else transposes.emit)(module, task, name)
