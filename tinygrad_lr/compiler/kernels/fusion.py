"""Merges elementwise statements into the loops that use their results."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from .statements import Buffer, Loop, Statement, View, allocate, covers
from .target import Target


@dataclass
class Access:
    """Which element of a buffer one turn of a kernel's loops touches."""

    buffer: Buffer
    offset: int
    strides: list[int]  # one for each loop


@dataclass(eq=False)
class Member:
    """A Loop inside a kernel."""

    loop: Loop
    target: Access
    sources: list[Access]
    # False if only this kernel needs the result, which then stays in a register.
    stored: bool = True


class Kernel:
    """One nest of loops. It grows backwards from its last member."""

    def __init__(self, loop: Loop) -> None:
        self.sizes = list(loop.target.shape)
        self.starts = False  # whether a reduction has to set its target, and not add to it
        views = [Access(x.buffer, x.offset, list(x.strides)) for x in (loop.target, *loop.sources)]
        self.members = [Member(loop, views[0], views[1:])]

    @property
    def accesses(self) -> list[Access]:
        return [access for member in self.members for access in (member.target, *member.sources)]

    @property
    def touched(self) -> list[Access]:
        """The accesses that go to memory."""
        inside = {member.target.buffer for member in self.members}
        reads = [x for m in self.members for x in m.sources if x.buffer not in inside]
        return reads + [member.target for member in self.members if member.stored]

    @property
    def transposes(self) -> bool:
        """Whether all that it does is to copy elements into another order."""
        (root, *others), steps = self.members, zip(*(x.strides for x in self.accesses))
        copies = root.loop.function == "copy" and not (others or root.loop.combine)
        return copies and any(step[0] == 1 < step[1] for step in steps)

    def extent(self, access: Access) -> tuple[int, ...]:
        """The sizes of the loops, with 1 for those that leave an access where it is."""
        return tuple(size if stride else 1 for size, stride in zip(self.sizes, access.strides))

    def turns(self, loops: Iterable[int]) -> int:
        return math.prod(self.sizes[i] for i in loops)

    def absorb(self, loop: Loop) -> bool:
        """Take in the loop that makes a source, if each turn uses one new element of that."""
        made = loop.target
        reads = [x for member in self.members for x in member.sources if x.buffer is made.buffer]
        indexed = [
            m.sources[0].buffer for m in self.members if m.loop.indirect and not m.loop.combine
        ]
        read = reads[0]
        if any(x != read for x in reads) or read.offset or made.buffer in indexed:
            return False
        if not covers(tuple(self.sizes), tuple(read.strides), made.buffer.array.size):
            return False
        if not self.split_like(read, made):
            return False
        sources = [self.translated(x, made, read) for x in loop.sources]
        # An input that this kernel overwrites may only be read at the element being written.
        for member in self.members:
            for x in sources:
                same = (x.offset, x.strides) == (member.target.offset, member.target.strides)
                if x.buffer is member.target.buffer.home and (loop.indirect or not same):
                    return False
        self.members.insert(0, Member(loop, Access(made.buffer, 0, list(read.strides)), sources))
        return True

    def split_like(self, read: Access, made: View | Access) -> bool:
        """Split loops so that, as they read a dense buffer, each stays on one axis of `made`."""
        return all(self._split_at(read, stride) for stride in made.strides)

    def _split_at(self, read: Access, boundary: int) -> bool:
        """Split the loop, if there is one, that would run across the end of a producer's axis."""
        for i, (size, stride) in enumerate(zip(self.sizes, read.strides)):
            if stride < boundary < stride * size:
                inner = boundary // stride
                if boundary % stride or size % inner:
                    return False
                self.split(i, inner)
                break
        return True

    def split(self, i: int, inner: int) -> None:
        """Make two loops of loop `i`, the second of `inner` turns."""
        self.sizes[i : i + 1] = [self.sizes[i] // inner, inner]
        for access in self.accesses:
            access.strides.insert(i, access.strides[i] * inner)

    def translated(self, source: View | Access, made: View | Access, read: Access) -> Access:
        """A source of the producer, in terms of this kernel's loops."""
        axes = sorted(zip(made.strides, source.strides), reverse=True)
        strides = [
            next((step // own * theirs for own, theirs in axes if 0 < own <= step), 0)
            for step in read.strides
        ]
        return Access(source.buffer, source.offset, strides)

    def follow_memory(self) -> None:
        """Order the loops so that the innermost runs along memory, and merge those that can be."""
        touched = self.touched
        leader = max(reversed(touched), key=lambda access: math.prod(self.extent(access)))
        order = [i for i, size in enumerate(self.sizes) if size > 1]
        order.sort(
            key=lambda i: -abs(leader.strides[i]) or -max(abs(x.strides[i]) for x in touched)
        )
        self.reorder(order)
        for i in reversed(range(1, len(self.sizes))):
            if all(x.strides[i - 1] == x.strides[i] * self.sizes[i] for x in touched):
                self.sizes[i] *= self.sizes[i - 1]
                self.reorder(self.loops_except(i - 1))

    def loops_except(self, i: int) -> list[int]:
        return [j for j in range(len(self.sizes)) if j != i]

    def reorder(self, order: list[int]) -> None:
        self.sizes = [self.sizes[i] for i in order]
        for access in self.accesses:
            access.strides = [access.strides[i] for i in order]


def literal(buffer: Buffer) -> Any:
    """The number in a constant of one element, which goes into the code itself."""
    return buffer.array.item() if buffer.kind == "constant" and buffer.array.size == 1 else None


def parameters(kernel: Kernel) -> list[Buffer]:
    """The memory that a kernel touches."""
    memories = [x.buffer.memory for x in kernel.touched if x.buffer.kind != "counting"]
    return list(dict.fromkeys(buffer for buffer in memories if literal(buffer) is None))


def written(kernel: Kernel) -> set[Buffer]:
    """The memory that a kernel changes."""
    return {member.target.buffer.memory for member in kernel.members if member.stored}


def partial_sums(kernel: Kernel, parts: int) -> Kernel:
    """Give a reduction a target with a row for each part. Returns the kernel that combines them."""
    root = kernel.members[-1]
    buffer, loop = root.target.buffer, root.loop
    partial = allocate((parts, buffer.array.size), buffer.array.dtype)
    root.target.buffer = partial.buffer
    whole = View(buffer, buffer.array.reshape(-1)).spread(partial.shape)
    total = Kernel(Loop(whole, [partial], "copy", [partial.dtype], loop.combine, loop.initial))
    total.starts = True
    return total


def fuse(statements: list[Statement], target: Target) -> list[Any]:
    """Go backwards, and move each loop into the first kernel that reads its result."""
    tasks: list[Kernel | Statement] = []  # last first, so a greater index runs earlier
    readers: dict[Buffer, list[int]] = {}
    overwriter: dict[Buffer | None, int] = {}
    for statement in reversed(statements):
        made = statement.target.buffer
        place = max(readers.get(made, [-1]))
        deadline = max([0, *(overwriter.get(x.buffer, 0) for x in statement.sources)])
        host = tasks[place] if place >= deadline else None
        elsewhere = any(reader != place for reader in readers.get(made, []))
        stored = elsewhere or made.memory.kind != "scratch"
        if (
            isinstance(host, Kernel)
            and isinstance(statement, Loop)
            and statement.is_map
            and not (stored and host.transposes)  # it would have to write in both directions
            and host.absorb(statement)
        ):
            host.members[0].stored = stored
        else:
            place = len(tasks)
            tasks.append(Kernel(statement) if isinstance(statement, Loop) else statement)
        for source in statement.sources:
            readers.setdefault(source.buffer, []).append(place)
        overwriter[made.home] = place
    for task in tasks:
        if isinstance(task, Kernel):
            task.follow_memory()
            target.arrange(task)
    return tasks[::-1]


def drop_fills(tasks: list[Any]) -> list[Any]:
    """For targets whose reductions can start from `initial` by themselves, with no fill before."""
    fills = set()
    for before, task in itertools.pairwise(tasks):
        if isinstance(before, Kernel) and isinstance(task, Kernel):
            root, target = task.members[-1].loop, task.members[-1].target
            whole = covers(task.extent(target), tuple(target.strides), target.buffer.array.size)
            filled = before.members[-1].target.buffer is target.buffer
            if root.combine and not root.indirect and whole and filled:
                task.starts = True
                fills.add(before)
    return [task for task in tasks if task not in fills]
