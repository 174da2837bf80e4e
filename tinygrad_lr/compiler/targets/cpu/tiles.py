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
from .nests import Writer, registers, vector_bytes
from .scalars import Polynomials

CACHED = 1 << 18  # bytes that stay in a core's own cache, beside what else it works on
DEPTH = 1024  # terms to add before the next tile, so that the second source stays in the cache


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
    """Writes a Tiled kernel. A tile spans two of its loops, `row` and `column`."""

    kernel: Tiled

    def write(self) -> None:
        kernel, size = self.kernel, self.sizes.__getitem__
        self.target, self.first, self.second = kernel.accesses
        self.lane, self.lanes, self.folds = len(self.sizes) - 1, kernel.lanes, kernel.folds
        self.math = Polynomials(self.b, self.target.buffer.array.dtype, self.lanes)
        kept = [i for i in self.own if i in kernel.kept and i != self.lane]
        rows = [i for i in kept if not self.second.strides[i]]
        columns = [i for i in kept if i not in rows and not self.first.strides[i]]
        self.row = max(rows, key=size, default=None)
        self.column = max(columns, key=size, default=None) if self.folds else self.lane
        self.width = 1 if self.folds else self.lanes  # turns of the column loop in a register
        height, length = (1 if i is None else size(i) for i in (self.row, self.column))
        height, across = best_tile(height, math.ceil(length / self.width))
        with self.loops([i for i in kept if i not in rows and i != self.column]):
            for length in self.blocks(self.column, across * self.width):
                counts = [min(self.width, length - j) for j in range(0, length, self.width)]
                self._panel([i for i in rows if i != self.row], height, counts)

    def _panel(self, outer: list[int], height: int, counts: list[int]) -> None:
        """The tiles that use some columns of the second source, a stretch of terms at a time."""
        summed = [i for i in self.kernel.summed if i != self.lane]
        stretches = 1 if self.folds else math.ceil(self.kernel.turns(summed) / DEPTH)
        deep = summed.pop(0) if stretches > 1 else None
        step = 1 if deep is None else math.ceil(self.sizes[deep] / stretches)
        for depth in self.blocks(deep, step):
            with self.loops(outer):
                for rows in self.blocks(self.row, height):
                    zero = self.math.real(0)
                    sums = [[ssa.variable(self.b, zero) for _ in counts] for _ in range(rows)]
                    with self.within(deep, depth), self.loops(summed):
                        for terms in self.blocks(self.lane if self.folds else None, self.lanes):
                            self._multiply(sums, counts, terms)
                    self._finish(sums, counts, deep)

    def _multiply(self, sums: list[list[Any]], counts: list[int], terms: int) -> None:
        """One term of each sum in the tile, or one vector of `terms` if the sums are folded."""
        pointers = {id(x): self.pointer(x) for x in (self.first, self.second)}
        values: dict[Any, Any] = {}

        def read(x: Access, row: int, column: int) -> Any:  # once, and as late as can be
            distance = self._distance(x, row, column)
            count = terms if self.folds else counts[column] if x.strides[self.lane] else 1
            if (key := (id(x), distance, count)) not in values:
                pointer = self.moved(pointers[id(x)], distance)
                value = self.load(pointer, x.strides[self.lane], count)
                values[key] = self.padded(value, terms, self.math.real(0)) if self.folds else value
            return values[key]

        places = list(itertools.product(range(len(sums)), range(len(counts))))
        # The longer side goes in the outer loop, so that only the shorter one's reads are held.
        for row, column in sorted(places, key=lambda p: p[len(sums) < len(counts)]):
            factors = read(self.first, row, column), read(self.second, row, column)
            total = sums[row][column]
            self.b.store(self.math.llvm("fmuladd", *factors, self.b.load(total)), total)

    def _finish(self, sums: list[list[Any]], counts: list[int], deep: int | None) -> None:
        """Put a tile in the target, or add it to what is there."""
        b, start, stride = self.b, self.pointer(self.target), self.target.strides[self.lane]
        for row, column in itertools.product(range(len(sums)), range(len(counts))):
            value, count = b.load(sums[row][column]), counts[column]
            pointer = self.moved(start, self._distance(self.target, row, column))
            if self.folds:
                value = self.joined([self.math.folded(value)])
            if not (starts := self.kernel.starts) or deep is not None:
                more = b.fadd(value, self.load(pointer, stride, count))
                value = b.select(self.is_first([deep]), value, more) if starts else more
            self.store(value, pointer, stride, count)

    def _distance(self, access: Access, row: int, column: int) -> int:
        """How far a register of the tile is from the first, in elements."""
        steps = [(self.row, row), (self.column, column * self.width)]
        return sum(access.strides[i] * turns for i, turns in steps if i is not None)
