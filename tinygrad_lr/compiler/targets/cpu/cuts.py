"""The ways to cut a kernel into parts that can run in any order, and what a part then touches."""

import math
from dataclasses import dataclass

from ...kernels.fusion import Access, Kernel, literal
from ...kernels.statements import Buffer
from .nests import vector_bytes
from .tiles import CACHED, Tiled

RUN = 64  # elements in a row, below which a part is not worth a call
TERMS = 16  # that a partial sum adds up at least; many times more in a product


@dataclass
class Cut:
    """Parts take stretches of the innermost `turns` of a loop, in multiples of `grain` turns.

    If the loop is summed over, the cut is partial: each part gets a target of its own.
    """

    kernel: Kernel
    loop: int
    turns: int
    grain: int

    @property
    def partial(self) -> bool:
        return not self.kernel.members[-1].target.strides[self.loop]

    @property
    def most(self) -> int:
        """A partial sum has to add up enough terms to pay for its target."""
        kernel, size, least = self.kernel, self.kernel.members[-1].target.buffer.array.size, TERMS
        if isinstance(kernel, Tiled):  # it adds far quicker than it writes, once that is not cached
            least *= 64 if kernel.folds else 16 if size > RUN * RUN else 4
        terms = math.prod(kernel.sizes) // size
        return max(terms // least, 1) if self.partial else self.turns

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
    found = [Cut(kernel, i, kernel.sizes[i], grain) for i, grain in grains.items()]
    return [cut for cut in found if cut.is_safe and (kernel.starts or not cut.partial)]


def _loop_grains(kernel: Kernel) -> dict[int, int]:
    large = [x for x in kernel.touched if math.prod(kernel.extent(x)) > RUN * RUN]
    return {
        i: max([1, *(math.ceil(RUN / abs(x.strides[i])) for x in large if x.strides[i])])
        for i in range(len(kernel.sizes))
    }


def _tiled_grains(kernel: Tiled, threads: int) -> dict[int, int]:
    """Batches and long sums first, and then one side of the target, or both if it takes that."""
    sizes, (target, _, second) = kernel.sizes, kernel.accesses
    grains = dict.fromkeys(kernel.moving(True, True, True), 1)
    if target.buffer.array.nbytes <= CACHED:
        grains |= {i: 1 for i in kernel.summed if Cut(kernel, i, sizes[i], 1).most >= 2}
    rows = {i: 16 if sizes[i] >= 64 else 4 for i in kernel.moving(True, False, True)}
    columns = dict.fromkeys(kernel.moving(False, True, True), 4 if kernel.folds else 1)
    # Each part of the rows reads all of the second source. That is cheap if it is small, or if it
    # is windows, whose elements are read many times for each fetch.
    read, array = kernel.turns([*kernel.summed, *columns]), second.buffer.array
    cheap = read * array.itemsize <= CACHED or array.nbytes <= CACHED or read >= 4 * array.size
    for side in (rows, columns) if cheap else (columns, rows):
        grains |= side
        safe = [i for i in side if Cut(kernel, i, sizes[i], 1).is_safe]
        if len(sizes) - 1 in grains:
            grains[len(sizes) - 1] = kernel.panel
        if any(sizes[i] / grains[i] >= 2 * threads for i in safe):
            break
    return grains
