"""A product as an LLVM function that keeps a tile of the result in vector registers.

With a tile of r x c, each r + c reads feed r * c multiply-adds. The loops may have any strides, so
this is a matrix product, a convolution or its gradients alike. The lanes run along the last loop:

- If the target moves along it, a tile is r rows of c vectors. The first source is broadcast.
- If not, both sources are read as vectors, and each of the r x c sums is folded at the end.
"""

import itertools
import math
from typing import Any

from ...kernels.fusion import Access, Kernel
from . import ssa
from .nests import Writer, vector_bytes
from .scalars import Polynomials
from .ssa import INDEX

CACHED = 1 << 18  # bytes that stay in a core's own cache, beside what else it works on
DEPTH = 1024  # terms to add before the next tile, so that the second source stays in the cache


def registers() -> int:
    """How many vector registers there are."""
    return 32 if vector_bytes() == 64 else 16


class Tiled(Kernel):
    """A kernel of one member, `target += first * second`, to be computed in tiles."""

    def moving(self, first: bool, second: bool, target: bool) -> list[int]:
        """The loops along which just these move."""
        return [
            i
            for i, size in enumerate(self.sizes)
            if size > 1 and [bool(x.strides[i]) for x in self.accesses] == [target, first, second]
        ]

    @property
    def lanes(self) -> int:
        return vector_bytes() // self.members[0].target.buffer.array.itemsize

    @property
    def panel(self) -> int:
        """The elements across a tile of the usual shape."""
        return registers() // 8 * self.lanes

    @property
    def kept(self) -> list[int]:
        return [i for i, stride in enumerate(self.members[0].target.strides) if stride]

    @property
    def summed(self) -> list[int]:
        return [i for i, size in enumerate(self.sizes) if size > 1 and i not in self.kept]

    @property
    def folds(self) -> bool:
        return len(self.sizes) - 1 not in self.kept

    def reuse(self, source: Access) -> int:
        """How often each of its elements is read."""
        return self.turns(i for i in self.kept if not source.strides[i])


def best_tile(rows: int, columns: int) -> tuple[int, int]:
    """The quickest shape of tile. Beside the sums, registers hold one side's reads and one more."""

    def cycles(r: int, c: int) -> float:  # two multiply-adds or reads a cycle, and 4 for each sum
        return r and c and max(r * c / 2, (r + c) / 2, 4) + (r + 2 * c) / 8

    def total(tile: tuple[int, int]) -> float:
        sides = [[(n // m, m), (1, n % m)] for n, m in zip((rows, columns), tile)]
        blocks = [i * j * cycles(r, c) for (i, r), (j, c) in itertools.product(*sides)]
        return sum(blocks) * (1 + sum(map(bool, blocks)) / 50)  # each kind of tile is more code

    tiles = itertools.product(range(1, min(rows, 16) + 1), range(1, min(columns, 8) + 1))
    return min(((r, c) for r, c in tiles if r * c + min(r, c) < registers()), key=total)


class TileWriter(Writer):
    kernel: Tiled

    def write(self) -> None:
        self.target, self.first, self.second = self.kernel.accesses
        self.lane, dtype = len(self.sizes) - 1, self.target.buffer.array.dtype
        self.lanes = self.kernel.lanes
        self.math = Polynomials(self.b, dtype, self.lanes)
        self.folds = self.kernel.folds
        self.summed = [i for i in self.own if not self.target.strides[i] and i != self.lane]
        kept = [i for i in self.own if self.target.strides[i] and i != self.lane]
        shared = [i for i in kept if not self.second.strides[i]]  # they reuse the second source
        apart = [i for i in kept if i not in shared and not self.first.strides[i]]
        self.row = max(shared, key=self.sizes.__getitem__, default=None)
        self.column = max(apart, key=self.sizes.__getitem__, default=None)
        if not self.folds:
            self.column = self.lane
        self.width = 1 if self.folds else self.lanes  # turns of the column loop in a register
        rows, columns = (1 if i is None else self.sizes[i] for i in (self.row, self.column))
        tile = best_tile(rows, math.ceil(columns / self.width))
        with self.loops([i for i in kept if i not in shared and i != self.column]):
            for columns in self.blocks(self.column, tile[1] * self.width):
                self._panel([i for i in shared if i != self.row], tile[0], columns)

    def _panel(self, outer: list[int], height: int, columns: int) -> None:
        """All the tiles that use some columns of the second source."""
        b, deep = self.b, self.summed[:1] if not self.folds else []
        size = self.kernel.turns(deep)
        stretches = min(size, math.ceil(self.kernel.turns(self.summed) / DEPTH)) if deep else 1
        step = math.ceil(size / stretches)
        with ssa.loop(b, math.ceil(size / step)) as stretch, self.loops(outer):
            begin = b.mul(stretch, INDEX(step), flags=["nsw"])
            left = b.sub(INDEX(size), begin)
            length = b.select(b.icmp_signed("<", left, INDEX(step)), left, INDEX(step))
            for rows in self.blocks(self.row, height):
                counts = [min(self.width, columns - j) for j in range(0, columns, self.width)]
                sums = [[ssa.variable(b, self.math.real(0)) for _ in counts] for _ in range(rows)]
                with ssa.loop(b, length if step < size else size) as i:
                    self.at |= dict.fromkeys(deep, b.add(begin, i, flags=["nsw"]))
                    with self.loops(self.summed[len(deep) :]):
                        for count in self.blocks(self.lane if self.folds else None, self.lanes):
                            self._multiply(sums, counts, count)
                for loop in deep:
                    del self.at[loop]
                self._finish(sums, counts, stretch if step < size else None)

    def _multiply(self, sums: list[list[Any]], counts: list[int], terms: int) -> None:
        """One term of each sum in the tile, or one vector of `terms` if the sums are folded."""
        pointers = {id(x): self.pointer(x) for x in (self.first, self.second)}
        values: dict[Any, Any] = {}

        def read(x: Any, row: int, column: int) -> Any:  # once, and as late as can be
            distance = self._distance(x, row, column)
            count = terms if self.folds else counts[column] if x.strides[self.lane] else 1
            if (key := (id(x), distance, count)) not in values:
                value = self.load(
                    self.moved(pointers[id(x)], distance), x.strides[self.lane], count
                )
                values[key] = self.padded(value, terms, self.math.real(0)) if self.folds else value
            return values[key]

        places = list(itertools.product(range(len(sums)), range(len(counts))))
        for row, column in sorted(places, key=lambda p: p[len(sums) < len(counts)]):
            factors = read(self.first, row, column), read(self.second, row, column)
            total = sums[row][column]
            self.b.store(self.math.llvm("fmuladd", *factors, self.b.load(total)), total)

    def _finish(self, sums: list[list[Any]], counts: list[int], stretch: Any) -> None:
        """Put a tile in the target, or add it to what is there."""
        b, start, stride = self.b, self.pointer(self.target), self.target.strides[self.lane]
        for row, column in itertools.product(range(len(sums)), range(len(counts))):
            value, count = b.load(sums[row][column]), counts[column]
            pointer = self.moved(start, self._distance(self.target, row, column))
            if self.folds:
                value = self.joined([self.math.folded(value)])
            if stretch is not None or not self.kernel.starts:
                more = b.fadd(value, self.load(pointer, stride, count))
                first = self.kernel.starts and b.icmp_signed("==", stretch, INDEX(0))
                value = b.select(first, value, more) if self.kernel.starts else more
            self.store(value, pointer, stride, count)

    def _distance(self, access: Any, row: int, column: int) -> int:
        """How far a register of the tile is from the first, in elements."""
        steps = [(self.row, row), (self.column, column * self.width)]
        return sum(access.strides[i] * turns for i, turns in steps if i is not None)
