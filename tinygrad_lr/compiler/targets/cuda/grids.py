"""How the turns of a kernel are dealt to the GPU's threads."""

import math
from collections import Counter

from ...kernels.fusion import Access, Kernel, parameters, partial_sums, written

THREADS, WARP = 256, 32  # in a block, and that read memory together
TURNS = 4  # for a thread, so that it is worth starting
BUSY = 256  # blocks that keep a large GPU busy


class Grid:
    """Each block has an equal stretch of the target's `elements`.

    In a reduction, `lanes` threads share the `length` turns of one element. A long one is cut into
    `parts`, each with blocks and a target of its own.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.parts = kernel, 1
        sizes, strides = kernel.sizes, kernel.members[-1].target.strides
        self.reduced = [i for i, stride in enumerate(strides) if kernel.starts and not stride]
        self.kept = [i for i in range(len(sizes)) if i not in self.reduced]
        self.length = math.prod(sizes[i] for i in self.reduced)
        self.elements = math.prod(sizes[i] for i in self.kept)
        # Neighbouring threads go along the last loop, which goes along memory.
        self.lanes_first = len(sizes) - 1 in self.reduced
        room = THREADS if self.lanes_first else THREADS // min(WARP, _power_of_two(self.elements))
        self.lanes = min(room, _power_of_two(math.ceil(self.length / TURNS)))
        each = THREADS // self.lanes if self.reduced else THREADS * TURNS
        self.blocks = math.ceil(self.elements / each)  # that it would like, for each part

    def slabs(self, access: Access) -> int:
        """N, if the n-th of N stretches of elements stays in the n-th of N slabs of the buffer."""
        if any(m.loop.indirect and access in (m.target, m.sources[0]) for m in self.kernel.members):
            return 1
        sizes, count, span = self.kernel.sizes, 1, access.buffer.array.size
        moves = [stride * (size - 1) for size, stride in zip(sizes, access.strides)]
        for i in self.kept:
            stride, moves[i] = access.strides[i], 0
            if stride * sizes[i] != span or min(moves) < 0 or access.offset + sum(moves) >= stride:
                break
            count, span = count * sizes[i], stride
        return count


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def grids(kernel: Kernel) -> list[Grid]:
    """The kernel's grid, and if that has several parts, the grid that combines them."""
    grid = Grid(kernel)
    parts = min(grid.length // (grid.lanes * TURNS**2), BUSY // grid.blocks)
    if parts <= 1:
        return [grid]
    grid.parts, total = parts, partial_sums(kernel, parts)
    total.follow_memory()
    return [grid, Grid(total)]


def blocks_for(chain: list[Grid]) -> int | None:
    """How many blocks can each take their stretch through all these grids, if there are enough.

    Of the memory that one grid writes and another uses, each block must keep to a slab of its own.
    """
    wanted = max(grid.blocks * grid.parts for grid in chain)
    if len(chain) == 1:
        return wanted
    users = Counter(buffer for grid in chain for buffer in parameters(grid.kernel))
    shared = {buffer for grid in chain for buffer in written(grid.kernel) if users[buffer] > 1}
    slabs = math.gcd(
        *(grid.slabs(x) for grid in chain for x in grid.kernel.touched if x.buffer.memory in shared)
    )
    if TURNS * slabs < min(wanted, TURNS * BUSY) or any(grid.parts > 1 for grid in chain):
        return None
    divisors = [n for n in range(1, math.isqrt(slabs) + 1) if slabs % n == 0]
    return min((n for d in divisors for n in (d, slabs // d) if n >= wanted), default=slabs)
