"""What the CPU tells lowering and fusion, and the jobs that it makes of their kernels."""

import copy
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from .... import backend
from ...kernels import repeats
from ...kernels.arena import ALIGNMENT
from ...kernels.fusion import Access, Kernel, drop_fills, fuse, parameters, partial_sums
from ...kernels.statements import Buffer, Statement
from ...kernels.target import Target
from . import nests, products, scalars, shares, threads
from .cuts import Cut, indexed
from .groups import Group, grouped
from .loops import LoopWriter
from .nests import PART, THREAD
from .ssa import BYTES, INDEX
from .tiles import Tiled, TileWriter

RULES: dict[Any, Any] = repeats.RULES | {backend.loop: shares.lower}
CPU = Target(scalars.supports, products.multiply, lanes=16, rules=RULES, refine=products.refine)


@dataclass(eq=False)
class Job:
    """Runs `kernels` for each of `parts`. A shorter last part runs `last` in their place."""

    kernels: list[Kernel]
    last: list[Kernel]
    parts: int = 1
    threads: int = 1


Task = Job | Statement


def schedule(statements: list[Statement], parallel: bool = True) -> list[Task]:
    """The tasks to run, in order. Statements that are no loop or product stay as they are."""
    fused = drop_fills(fuse(statements, CPU))
    fused = [x.kernel() if isinstance(x, products.Contraction) else x for x in fused]
    groups = grouped(fused, threads.count() if parallel else 1)
    users = Counter(x for g in groups for x in (g.used if isinstance(g, Group) else buffers_of(g)))
    tasks: list[Task] = []
    for group in groups:
        tasks += _jobs(group, users) if isinstance(group, Group) else [group]
    return tasks


def _jobs(group: Group, users: Counter[Buffer]) -> list[Job]:
    """The job of a group, and after it those that add up its partial sums."""
    step = group.step()
    parts, rest = math.ceil(group.units / step), group.units % step
    if parts == 1:
        return [_whole(group.kernels)]
    sharing = min(group.threads, parts) if group.is_shared else 1
    if sharing > 1:
        threads.start(sharing)
    local, job, sums = _local(group, step, sharing, users), Job([], [], parts, sharing), []
    for cut in group.cuts:
        kernel, each, partial = cut.kernel, cut.turns // group.units, cut.partial
        loop = _cut(cut, each * step)
        for access in kernel.accesses:
            if access.buffer in local:
                _move(access, *local[access.buffer])
        if partial:
            target = kernel.members[-1].target
            target.strides[PART] = target.buffer.array.size
            sums.append(partial_sums(kernel, parts))
        job.kernels.append(kernel)
        if rest:
            job.last.append(copy.copy(kernel))
            job.last[-1].sizes = [*kernel.sizes[:loop], each * rest, *kernel.sizes[loop + 1 :]]
    return [job, *(x for total in grouped(sums, group.threads) for x in _jobs(total, users))]


def _whole(kernels: list[Kernel]) -> Job:
    for kernel in kernels:
        _add_first_loops(kernel)
    return Job(kernels, [])


def _add_first_loops(kernel: Kernel) -> None:
    """Those over threads and parts."""
    kernel.sizes[:0] = [1, 1]
    for access in kernel.accesses:
        access.strides = [0, 0, *access.strides]


def _cut(cut: Cut, step: int) -> int:
    """Make a kernel do one part, of `step` turns. Returns the number of the loop that was cut."""
    kernel, loop = (
        cut.kernel,
        PART + 1 + cut.loop + 1,
    )  # after the first two, the inner of the split
    kernel.split(cut.loop, cut.turns)
    _add_first_loops(kernel)
    kernel.sizes[loop] = step
    for access in kernel.accesses:
        access.strides[PART] = access.strides[loop] * step
    return loop


def _local(group: Group, step: int, sharing: int, users: Counter[Buffer]) -> dict[Buffer, Any]:
    """Scratch that no other task uses needs room for one part on each thread, and stays cached.

    Gives for each such buffer the smaller one, its period, and the span of a part in a period.
    """
    by_index = {access.buffer for kernel in group.kernels for access, _ in indexed(kernel)}
    inside = {x for x in group.written - by_index if x.kind == "scratch" and users[x] == 1}
    local = {}
    for buffer, period, _ in (use for cut in group.cuts for use in cut.uses()):
        if period and buffer in inside:
            span, line = period // group.units * step, ALIGNMENT // buffer.array.itemsize
            size = math.ceil(math.ceil(buffer.array.size / period) * span / line) * line
            local[buffer] = Buffer(np.empty((sharing, size), buffer.array.dtype)), period, span
    return local


def _move(access: Access, buffer: Buffer, period: int, span: int) -> None:
    access.buffer, access.offset = buffer, access.offset // period * span + access.offset % period
    access.strides = [n if n % period else n // period * span for n in access.strides]
    access.strides[THREAD], access.strides[PART] = buffer.array.shape[1], 0


def buffers_of(task: Task) -> list[Buffer]:
    """The memory that a task touches."""
    if isinstance(task, Job):
        return list(dict.fromkeys(x for kernel in task.kernels for x in parameters(kernel)))
    return [view.buffer.memory for view in (*task.sources, task.target)]


def describe(task: Job) -> str:
    """All that a job's code depends on."""
    slots = {buffer: i for i, buffer in enumerate(buffers_of(task))}
    kernels = [*task.kernels, *task.last]
    code = [(nests.describe(x), [slots[buffer] for buffer in parameters(x)]) for x in kernels]
    return repr((task.parts, task.threads, len(task.last), code))


class Launcher:
    """Writes the calls of jobs into a function, and their code into its module."""

    def __init__(self) -> None:
        self.functions: dict[str, Any] = {}

    def launch(self, builder: Any, job: Job, address: Callable[[Buffer], Any]) -> None:
        """Run all the parts of `job`. `address` gives a buffer's pointer."""
        if job.parts == 1:
            self._call(builder, job.kernels, [INDEX(0), INDEX(0)], address)
            return
        buffers = buffers_of(job)
        with builder.goto_entry_block():
            pointers = builder.alloca(BYTES, len(buffers))
        for i, buffer in enumerate(buffers):
            builder.store(address(buffer), builder.gep(pointers, [INDEX(i)]))
        threads.share(builder, self._part(builder.module, job), job.parts, job.threads, pointers)

    def _part(self, module: Any, job: Job) -> Any:
        """The function that does one part."""
        if (text := describe(job)) not in self.functions:
            function = ir.Function(module, threads.JOB, module.get_unique_name("job"))
            function.linkage, self.functions[text] = "internal", function
            b, (thread, part, pointers) = ir.IRBuilder(function.append_basic_block()), function.args
            slots = enumerate(buffers_of(job))
            addresses = {buffer: b.load(b.gep(pointers, [INDEX(i)])) for i, buffer in slots}
            if job.last:
                with b.if_then(b.icmp_signed("==", part, INDEX(job.parts - 1))):
                    self._call(b, job.last, [thread, part], addresses.__getitem__)
                    b.ret_void()
            self._call(b, job.kernels, [thread, part], addresses.__getitem__)
            b.ret_void()
        return self.functions[text]

    def _call(self, builder: Any, kernels: list[Kernel], first: list[Any], address: Any) -> None:
        for kernel in kernels:
            if (text := nests.describe(kernel)) not in self.functions:
                writer = TileWriter if isinstance(kernel, Tiled) else LoopWriter
                name = builder.module.get_unique_name("kernel")
                self.functions[text] = writer(builder.module, kernel, name).function
            builder.call(self.functions[text], [*first, *map(address, parameters(kernel))])
