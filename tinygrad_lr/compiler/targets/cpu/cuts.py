"""The ways to cut a kernel into parts that can run in any order, and what a part then touches."""

import math
from dataclasses import dataclass

from ...kernels.fusion import Access, Kernel, literal
from ...kernels.statements import Buffer
from .nests import vector_bytes
from .tiles import CACHED, Tiled

RUN = 64  # elements in a row, below which a part is not worth a call
TERMS = 16  # that a partial sum adds up at least; in a product, 16 times as many for each lane


@dataclass
class Cut:
    """Parts take stretches of the innermost `turns` of a loop, in multiples of `grain` turns.

    If it is `partial`, the loop is summed over: each part gets a target of its own.
    """

    kernel: Kernel
    loop: int
    turns: int
    grain: int
    partial: bool

    def period(self, access: Access) -> int | None:
        """P, if turn t touches only elements e with e % P in the t-th of `turns` equal stretches.

        Two cuts with one period for a buffer therefore agree on which part has which element.
        """
        stride = access.strides[self.loop]
        if stride <= 0:
            return None
        period, (low, high) = stride * self.turns, self._reach(access)
        return period if -low <= access.offset % period < stride - high else None

    def _reach(self, access: Access) -> tuple[int, int]:
        """How far back and forth the other loops move an access, apart from whole periods."""
        kernel, period = self.kernel, access.strides[self.loop] * self.turns
        loops = [(access.strides[i], kernel.sizes[i]) for i in kernel.loops_except(self.loop)]
        loops += [indirect for x, indirect in indexed(kernel) if x is access]
        moves = [stride * (size - 1) for stride, size in loops if stride % period]
        return sum(min(move, 0) for move in moves), sum(max(move, 0) for move in moves)

    def uses(self) -> list[tuple[Buffer, int | None, bool]]:
        """The memory that the kernel touches, each with its period and whether it is written."""
        stored = [member.target for member in self.kernel.members]
        return [
            (x.buffer.memory, self.period(x), any(x is target for target in stored))
            for x in self.kernel.touched
            if literal(x.buffer) is None
        ]

    @property
    def is_safe(self) -> bool:
        """Whether no two parts write to one place."""
        members = self.kernel.members[: -1 if self.partial else None]
        for target in (member.target for member in members if member.stored):
            stride = abs(target.strides[self.loop])
            low, high = self._reach(target) if stride else (0, 0)
            if high - low >= stride:
                return False
        return True


def indexed(kernel: Kernel) -> list[tuple[Access, tuple[int, int]]]:
    """The accesses that an index moves, each with its stride and size."""
    members = [(m, m.loop.indirect) for m in kernel.members if m.loop.indirect]
    return [(m.target if m.loop.combine else m.sources[0], indirect) for m, indirect in members]


def work(kernel: Kernel) -> float:
    """Roughly the cycles that a kernel takes."""
    vectors = math.prod(kernel.sizes) * 4 / vector_bytes()
    if isinstance(kernel, Tiled):
        return vectors / 2
    return vectors * (len(kernel.members) + 2 * len(kernel.touched))


def cuts(kernel: Kernel, threads: int) -> list[Cut]:
    """The cuts of whole loops that leave a kernel efficient, best first."""
    grains = _tiled_grains(kernel, threads) if isinstance(kernel, Tiled) else _loop_grains(kernel)
    target = kernel.members[-1].target
    found = [Cut(kernel, i, kernel.sizes[i], n, not target.strides[i]) for i, n in grains.items()]
    return [cut for cut in found if cut.is_safe and (kernel.starts or not cut.partial)]


def _loop_grains(kernel: Kernel) -> dict[int, int]:
    target, size = kernel.members[-1].target, math.prod(kernel.sizes)
    large = [x for x in kernel.touched if math.prod(kernel.extent(x)) > RUN * RUN]
    grains = {}
    for i, turns in enumerate(kernel.sizes):
        grains[i] = max([1, *(math.ceil(RUN / abs(x.strides[i])) for x in large if x.strides[i])])
        if not target.strides[i]:
            terms = size // turns // target.buffer.array.size or 1
            grains[i] = max(grains[i], math.ceil(TERMS / terms))
    return grains


def _tiled_grains(kernel: Tiled, threads: int) -> dict[int, int]:
    """Each part reads all of one source, so that should be the smaller."""
    sizes, (target, _, second) = kernel.sizes, kernel.accesses
    lane, array = len(sizes) - 1, target.buffer.array
    folds, terms = kernel.folds, kernel.turns(kernel.summed)
    grains = dict.fromkeys(kernel.moving(True, True, True), 1)
    least = 16 * TERMS * (4 if folds else 1)
    if array.nbytes <= CACHED and terms >= 4 * least:
        grains |= {i: math.ceil(least * sizes[i] / terms) for i in kernel.summed}
    rows = {i: 16 if sizes[i] >= 64 else 4 for i in kernel.moving(True, False, True)}
    columns = dict.fromkeys(kernel.moving(False, True, True), 4 if folds else 1)
    shared = kernel.turns([*kernel.summed, *columns])
    small = min(shared, second.buffer.array.size) * array.itemsize <= CACHED
    for side in (rows, columns) if small else (columns, rows):
        grains |= side
        if lane in grains:
            grains[lane] = math.ceil(grains[lane] / kernel.panel) * kernel.panel
        safe = [i for i in side if Cut(kernel, i, sizes[i], 1, False).is_safe]
        if any(sizes[i] / grains[i] >= 2 * threads for i in safe):
            break
    return grains
