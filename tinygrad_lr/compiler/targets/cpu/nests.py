"""What the writers of kernels share: loops in steps of a vector, and strided reads and writes."""

import contextlib
import platform
from collections.abc import Iterator
from typing import Any

from llvmlite import ir

from ...kernels.fusion import Access, Kernel, literal, parameters
from . import machine_code, ssa
from .scalars import stored_type
from .ssa import BYTES, INDEX, INT, VOID

THREAD, PART = 0, 1  # a kernel's first two loops, whose indices its function is given


def vector_bytes() -> int:
    """The size of a vector register."""
    features = machine_code.features().split(",")
    return 64 if "+avx512f" in features else 32 if "+avx" in features else 16


def registers() -> int:
    """How many vector registers there are."""
    is_arm = platform.machine().lower() in ("arm64", "aarch64")
    return 32 if is_arm or vector_bytes() == 64 else 16


def describe(kernel: Kernel) -> str:
    """All that its code depends on. Kernels with one description share one function."""
    numbers = {x: i for i, x in enumerate(dict.fromkeys(x.buffer for x in kernel.accesses))}
    places = {buffer: i for i, buffer in enumerate(parameters(kernel))}
    accesses = [
        (numbers[x.buffer], places.get(x.buffer.memory), literal(x.buffer), x.offset, x.strides)
        for x in kernel.accesses
    ]
    dtypes = [buffer.array.dtype.char for buffer in numbers]
    loops = [(m.loop, m.stored, len(m.sources)) for m in kernel.members]
    members = [(x.function, x.dtypes, x.combine, x.initial, x.indirect, *r) for x, *r in loops]
    return repr((type(kernel), kernel.sizes[PART + 1 :], kernel.starts, members, accesses, dtypes))


class Writer:
    """Writes `function(thread, part, *parameters)`. Values are vectors of `lanes` elements."""

    lanes: int

    def __init__(self, module: Any, kernel: Kernel, name: str) -> None:
        self.kernel, self.sizes, self.root = kernel, kernel.sizes, kernel.members[-1]
        buffers = parameters(kernel)
        kind = ir.FunctionType(VOID, [INDEX, INDEX, *[BYTES] * len(buffers)])
        self.function = ir.Function(module, kind, name)
        self.function.linkage = "internal"
        self.function.attributes.add("noinline")
        thread, part, *pointers = self.function.args
        for pointer in pointers:
            pointer.add_attribute("noalias")
        self.bases = dict(zip(buffers, pointers))
        self.b = ir.IRBuilder(self.function.append_basic_block())
        self.at = {THREAD: thread, PART: part}  # the index of each loop that we are in
        self.own = [i for i in range(PART + 1, len(self.sizes)) if self.sizes[i] > 1]
        self.write()
        self.b.ret_void()

    def write(self) -> None:
        raise NotImplementedError

    @contextlib.contextmanager
    def loops(self, loops: list[int]) -> Iterator[None]:
        """Write whole loops, one inside another."""
        with contextlib.ExitStack() as stack:
            for i in loops:
                self.at[i] = stack.enter_context(ssa.loop(self.b, self.sizes[i]))
            yield
        for i in loops:
            del self.at[i]

    def blocks(self, i: int | None, step: int) -> Iterator[int]:
        """Write a loop in steps. It yields the turns in a block: `step`, and then what is left."""
        if i is None:
            yield 1
            return
        whole, rest = divmod(self.sizes[i], step)
        if whole:
            with ssa.loop(self.b, whole) as block:
                self.at[i] = self._times(block, step)
                yield step
        if rest:
            self.at[i] = INDEX(whole * step)
            yield rest
        del self.at[i]

    @contextlib.contextmanager
    def within(self, i: int | None, count: int) -> Iterator[Any]:
        """Write a loop over the turns of a block. It gives their number in the block."""
        if i is None:
            yield None
            return
        start = self.at[i]
        with ssa.loop(self.b, count) as turn:
            self.at[i] = self.b.add(start, turn, flags=["nsw"])
            yield turn
        self.at[i] = start

    def is_first(self, loops: list[Any]) -> Any:
        """Whether all these loops are on their first turn."""
        total = INDEX(0)
        for i in loops:
            total = self.b.or_(total, self.at[i])
        return self.b.icmp_signed("==", total, INDEX(0))

    def place(self, access: Access) -> Any:
        """The number of the element that this turn touches."""
        place = INDEX(access.offset)
        for i, index in self.at.items():
            if access.strides[i]:
                place = self.b.add(place, self._times(index, access.strides[i]), flags=["nsw"])
        return place

    def pointer(self, access: Access) -> Any:
        element = stored_type(access.buffer.array.dtype)
        base = self.b.bitcast(self.bases[access.buffer.memory], element.as_pointer())
        return self.moved(base, self.place(access))

    def moved(self, pointer: Any, distance: Any) -> Any:
        if isinstance(distance, int):
            return self.moved(pointer, INDEX(distance)) if distance else pointer
        return self.b.gep(pointer, [distance], inbounds=True)

    def load(self, pointer: Any, stride: int, count: int) -> Any:
        """`count` elements that lie `stride` apart. Spare lanes repeat the first."""
        if stride == 1 and count > 1:
            return self.resized(self.b.load(self._vector_at(pointer, count), align=1), self.lanes)
        places = [self.moved(pointer, i * stride) for i in range(count if stride else 1)]
        return self.joined([self.b.load(place) for place in places])

    def store(self, value: Any, pointer: Any, stride: int, count: int) -> None:
        if stride == 1 and count > 1:
            self.b.store(self.resized(value, count), self._vector_at(pointer, count), align=1)
            return
        for i in range(count):
            self.b.store(self.b.extract_element(value, INT(i)), self.moved(pointer, i * stride))

    def joined(self, elements: list[Any]) -> Any:
        vector = ir.VectorType(elements[0].type, self.lanes)(ir.Undefined)
        for i, element in enumerate(elements):
            vector = self.b.insert_element(vector, element, INT(i))
        order = [i if i < len(elements) else 0 for i in range(self.lanes)]
        return ssa.shuffle(self.b, vector, vector, order)

    def resized(self, vector: Any, count: int) -> Any:
        old = vector.type.count
        order = [i if i < old else 0 for i in range(count)]
        return vector if old == count else ssa.shuffle(self.b, vector, vector, order)

    def padded(self, vector: Any, count: int, filler: Any) -> Any:
        """The first `count` lanes of one vector, and the rest of another."""
        order = [i if i < count else self.lanes + i for i in range(self.lanes)]
        return vector if count == self.lanes else ssa.shuffle(self.b, vector, filler, order)

    def _vector_at(self, pointer: Any, count: int) -> Any:
        return self.b.bitcast(pointer, ir.VectorType(pointer.type.pointee, count).as_pointer())

    def _times(self, index: Any, factor: int) -> Any:
        return index if factor == 1 else self.b.mul(index, INDEX(factor), flags=["nsw"])
