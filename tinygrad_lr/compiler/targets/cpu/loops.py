"""A fused kernel as an LLVM function. One of its loops runs along the lanes of a vector."""

import math
from typing import Any

import numpy as np

from ...kernels.fusion import Access, Member, literal
from ...kernels.statements import Buffer
from . import ssa
from .nests import Writer, registers, vector_bytes
from .scalars import BYTE, POLYNOMIALS, Scalars
from .ssa import INDEX, INT

SHORT, SMALL = 64, 8192  # a sum of few terms, or in a kernel of few turns, may be the inner loop


class LoopWriter(Writer):
    """Writes a kernel of elementwise members, whose last may be a reduction."""

    def write(self) -> None:
        self.touched, self.widest = self.kernel.touched, vector_bytes() // 4
        reduces = self.root.loop.combine and not self.root.loop.indirect
        self.summed = [i for i in self.own if reduces and not self.root.target.strides[i]]
        self.lane = min(reversed(self.own), key=self._cost, default=None)
        self.lanes = 1 if self.lane is None else self._lanes(self.lane)
        self.scalars = Scalars(self.b, self.lanes)
        self.staged: dict[int, Any] = {}  # by an access's id, where its transposed vector is
        others = [i for i in self.own if i != self.lane]
        if self.root.loop.combine:
            self._reduction(others)
        elif self.lane is not None and (across := self._across(self.lane)) is not None:
            self._transposing([i for i in others if i != across], self.lane, across)
        else:
            with self.loops(others):
                for count in self.blocks(self.lane, self.lanes):
                    self._body(count)

    def _lanes(self, lane: int) -> int:
        if self.root.loop.combine and self.root.loop.indirect:  # two lanes must not hit one place
            index = self.root.sources[-1]
            if index.strides[lane] or not self.root.target.strides[lane]:
                return 1
        size, several = self.sizes[lane], self.widest * registers() // 8
        # A polynomial is one long chain of waits, which several vectors at once fill in.
        waits = any(member.loop.function in POLYNOMIALS for member in self.kernel.members)
        fits = size % several == 0 or size > 8 * several
        if waits and fits and all(x.strides[lane] in (0, 1) for x in self.touched):
            return several
        return min(self.widest, 1 << (size - 1).bit_length())

    def _cost(self, lane: int) -> float:
        """Roughly the instructions for each element, if this loop runs along the lanes."""
        lanes, size, across = self._lanes(lane), self.sizes[lane], self._across(lane)
        turned = [] if across is None else self._turned(lane, across)
        jumps = sum(x.strides[lane] not in (0, 1) for x in self.touched) - len(turned)
        each = len(self.kernel.members) + len(self.touched) + 4 * len(turned) + 2 * lanes * jumps
        return (each * math.ceil(size / lanes) + (8 if lane in self.summed else 2)) / size

    def _turned(self, lane: int, across: int) -> list[Access]:
        """The sources that jump along the lanes, but are contiguous along another loop."""
        sources = [x for m in self.kernel.members if not m.loop.indirect for x in m.sources]
        in_memory = [x for x in sources if x in self.touched and x.buffer.kind != "counting"]
        return [x for x in in_memory if x.strides[lane] not in (0, 1) and x.strides[across] == 1]

    def _across(self, lane: int) -> int | None:
        """The loop to exchange with the lanes in registers, if that saves jumps."""
        loops = [] if self.root.loop.combine else [i for i in self.own if self.sizes[i] >= 4]
        return next((i for i in loops if self._turned(lane, i)), None)

    def _transposing(self, outer: list[int], lane: int, across: int) -> None:
        """Read square blocks along the way that they lie, and transpose them before use."""
        turned = self._turned(lane, across)
        # The inner loop over blocks should be the one along which most accesses are contiguous.
        order = [lane, across] if 2 * len(turned) >= len(self.touched) else [across, lane]
        with self.loops(outer):
            for height in self.blocks(order[0], self.lanes):
                for width in self.blocks(order[1], self.lanes):
                    count, depth = (height, width) if order[0] == lane else (width, height)
                    blocks = {id(x): self._block(x, count, depth) for x in turned}
                    with self.within(across, depth) as i:
                        self.staged = {key: self.moved(x, i) for key, x in blocks.items()}
                        self._body(count)

    def _block(self, access: Access, count: int, depth: int) -> Any:
        """Each perfect shuffle moves one bit of an element's position from its line to its lane."""
        start, stride, half = self.pointer(access), self._stride(access), self.lanes // 2
        lines = [self.load(self.moved(start, i * stride), 1, depth) for i in range(count)]
        lines += lines[:1] * (self.lanes - count)
        orders = [[at + i + s for i in range(half) for s in (0, 2 * half)] for at in (0, half)]
        for _ in range(half.bit_length()):
            pairs = zip(lines[:half], lines[half:])
            lines = [ssa.shuffle(self.b, *pair, order) for pair in pairs for order in orders]
        with self.b.goto_entry_block():
            block = self.b.alloca(lines[0].type, depth)
        for i, line in enumerate(lines[:depth]):
            self.b.store(line, self.moved(block, i))
        return block

    def _reduction(self, others: list[int]) -> None:
        """The inner loops, along which the target does not move, add up in a register."""
        inner = [i for i in self.summed if i != self.lane]
        if self.lane not in self.summed and self.kernel.turns(self.own) > SMALL:
            while self.kernel.turns(inner) > SHORT:
                del inner[0]
        outer = [i for i in others if i not in inner]
        start = self.scalars.constant(self.root.loop.initial, self.root.target.buffer.array.dtype)
        along, across = (self.lane, None) if self.lane in self.summed else (None, self.lane)
        with self.loops(outer):
            for width in self.blocks(across, self.lanes):
                total = ssa.variable(self.b, start)
                with self.loops(inner):
                    for count in self.blocks(along, self.lanes):
                        value, index = self._body(max(count, width))
                        value = value if along is None else self.padded(value, count, start)
                        self.b.store(self._combine(self.b.load(total), value), total)
                value = self.b.load(total) if along is None else self._fold(self.b.load(total))
                self._add_to_target(value, index, width, [i for i in outer if i in self.summed])

    def _add_to_target(self, value: Any, index: Any, count: int, summed: list[int]) -> None:
        target, stride = self.root.target, self._stride(self.root.target)
        pointer, dtype = self.pointer(target), target.buffer.array.dtype
        if self.root.loop.indirect:
            pointer = self.moved(pointer, self._jump(self.root, index, 0))
        if not (starts := self.kernel.starts) or summed:
            more = self._combine(self._in_register(self.load(pointer, stride, count), dtype), value)
            value = self.b.select(self.is_first(summed), value, more) if starts else more
        self.store(self._in_memory(value, dtype), pointer, stride, count)

    def _combine(self, total: Any, value: Any) -> Any:
        dtypes = [self.root.target.buffer.array.dtype] * 2
        return self.scalars.apply(str(self.root.loop.combine), [total, value], dtypes)

    def _fold(self, vector: Any) -> Any:
        """Combine all lanes into the first."""
        for bit in reversed(range(self.lanes.bit_length() - 1)):
            order = [i ^ (1 << bit) for i in range(self.lanes)]
            vector = self._combine(vector, ssa.shuffle(self.b, vector, vector, order))
        return vector

    def _body(self, count: int) -> tuple[Any, Any]:
        """`count` turns at once. Stores come last, because a result may overwrite a source."""
        values: dict[Buffer, Any] = {}
        for member in self.kernel.members:
            value, index = self._compute(member, values, count)
            values[member.target.buffer] = value
        for member in self.kernel.members:
            if member.stored and member.loop.combine is None:
                target = member.target
                stored = self._in_memory(values[target.buffer], target.buffer.array.dtype)
                self.store(stored, self.pointer(target), self._stride(target), count)
        return value, index

    def _compute(self, member: Member, values: dict[Buffer, Any], count: int) -> tuple[Any, Any]:
        loop = member.loop

        def read(i: int, index: Any = None) -> Any:
            source, dtype = member.sources[i], member.sources[i].buffer.array.dtype
            if source.buffer in values:
                value = values[source.buffer]
            elif literal(source.buffer) is not None:
                value = self.scalars.constant(literal(source.buffer), dtype)
            else:
                value = self._in_register(self._fetch(member, source, index, count), dtype)
            return self.scalars.cast(value, dtype, np.dtype(loop.dtypes[i]))

        if loop.indirect is not None:
            index = read(-1)
            return read(0, None if loop.combine else index), index
        args = [read(i) for i in range(len(member.sources))]
        return self.scalars.apply(loop.function, args, loop.dtypes), None

    def _fetch(self, member: Member, source: Access, index: Any, count: int) -> Any:
        b, stride = self.b, self._stride(source)
        if id(source) in self.staged:
            return b.load(self.staged[id(source)])
        if source.buffer.kind == "counting":
            first = self.joined([self.place(source)])
            return b.add(first, first.type([i * stride for i in range(self.lanes)]))
        pointer = self.pointer(source)
        if index is None:
            return self.load(pointer, stride, count)
        if not self._stride(member.sources[-1]):
            return self.load(self.moved(pointer, self._jump(member, index, 0)), stride, count)
        places = [b.add(self._jump(member, index, i), INDEX(i * stride)) for i in range(count)]
        return self.joined([b.load(self.moved(pointer, place)) for place in places])

    def _jump(self, member: Member, indices: Any, lane: int) -> Any:
        """How far an index moves an access. It has been checked, but may count from the end."""
        assert member.loop.indirect
        b, (stride, size) = self.b, member.loop.indirect
        index = b.extract_element(indices, INT(lane))
        negative = b.icmp_signed("<", index, INDEX(0))
        return b.mul(b.select(negative, b.add(index, INDEX(size)), index), INDEX(stride))

    def _stride(self, access: Access) -> int:
        return 0 if self.lane is None else access.strides[self.lane]

    def _in_register(self, value: Any, dtype: Any) -> Any:
        return self.scalars.cast(value, BYTE, dtype) if dtype.kind == "b" else value

    def _in_memory(self, value: Any, dtype: Any) -> Any:
        return self.scalars.cast(value, dtype, BYTE) if dtype.kind == "b" else value
