"""A kernel as an LLVM function: plain loops with constant bounds, which LLVM then vectorises."""

import contextlib
from typing import Any

import numpy as np
from llvmlite import ir

from ...kernels.fusion import Access, Kernel, Member
from ...kernels.statements import Buffer
from . import ssa, threads
from .scalars import Scalars
from .ssa import INDEX


def literal(buffer: Buffer) -> Any:
    """The number in a constant of one element, which goes into the code itself."""
    return buffer.array.item() if buffer.kind == "constant" and buffer.array.size == 1 else None


def parameters(kernel: Kernel) -> list[Buffer]:
    """The memory that a kernel touches."""
    made = {member.target.buffer for member in kernel.members}
    used = [x.buffer for m in kernel.members for x in m.sources if x.buffer not in made]
    used += [member.target.buffer for member in kernel.members if member.stored]
    held = [buffer for buffer in used if literal(buffer) is None and buffer.kind != "counting"]
    return list(dict.fromkeys(buffer.memory for buffer in held))


def describe(kernel: Kernel) -> str:
    """All that its code depends on. Kernels with one description share one function."""
    numbers = {
        buffer: i for i, buffer in enumerate(dict.fromkeys(x.buffer for x in kernel.accesses))
    }
    places = {buffer: i for i, buffer in enumerate(parameters(kernel))}

    def access(x: Access) -> tuple[Any, ...]:
        buffer = x.buffer
        return (
            numbers[buffer],
            places.get(buffer.memory),
            "counting" if buffer.kind == "counting" else literal(buffer),
            buffer.array.dtype,
            x.offset,
            x.strides,
        )

    members = [
        (m.loop.function, m.loop.dtypes, m.loop.combine, m.loop.initial, m.loop.indirect, m.stored,
         access(m.target), [access(x) for x in m.sources])
        for m in kernel.members
    ]  # fmt: skip
    return repr((kernel.sizes, kernel.parts, members))


class Emitter:
    """Writes one kernel's function, which takes a pointer for each of its `parameters`."""

    def __init__(self, module: Any, kernel: Kernel, name: str) -> None:
        self.kernel, buffers = kernel, parameters(kernel)
        self.function = threads.declare(module, name, len(buffers))
        if kernel.sizes:
            self.function.attributes.add("noinline")
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self.scalars = Scalars(self.builder)
        self.bases = dict(zip(buffers, self.function.args[1:]))
        # A kernel that is split gets the index of its first loop as an argument.
        self.indices: list[Any] = [self.function.args[0]] if kernel.parts > 1 else []
        self._nest()
        self.builder.ret_void()

    @contextlib.contextmanager
    def _loops(self, sizes: list[int]) -> Any:
        with contextlib.ExitStack() as stack:
            for size in sizes:
                self.indices.append(stack.enter_context(ssa.loop(self.builder, size)))
            yield
            del self.indices[len(self.indices) - len(sizes) :]

    def _nest(self) -> None:
        root, sizes = self.kernel.members[-1], self.kernel.sizes[len(self.indices) :]
        if root.loop.combine is None:
            with self._loops(sizes):
                self._body()
        else:
            self._reduction(root, root.loop.combine, sizes)

    def _reduction(self, root: Member, combine: str, sizes: list[int]) -> None:
        """The inner loops, along which the target does not move, add up in a register."""
        builder, scalars, dtype = self.builder, self.scalars, root.target.buffer.array.dtype
        strides, outer = root.target.strides[len(self.indices) :], len(sizes)
        while outer and strides[outer - 1] == 0 and root.loop.indirect is None:
            outer -= 1
        inner = sizes[outer:]
        start = scalars.constant(root.loop.initial, dtype)
        total = ssa.variable(builder, start.type)
        with self._loops(sizes[:outer]):
            builder.store(start, total)
            with self._loops(inner):
                value, index = self._body()
                if inner:
                    combined = scalars.combine(combine, builder.load(total), value, dtype)
                    builder.store(combined, total)
            if inner:
                value = builder.load(total)
            place = self._pointer(root.target, root.loop.indirect, index)
            combined = scalars.combine(combine, scalars.load(place, dtype), value, dtype)
            scalars.store(combined, place, dtype)

    def _body(self) -> tuple[Any, Any]:
        """One turn. Stores come last, because a result may overwrite a source."""
        values: dict[Buffer, Any] = {}
        for member in self.kernel.members:
            value, index = self._compute(member, values)
            values[member.target.buffer] = value
        for member in self.kernel.members:
            if member.stored and member.loop.combine is None:
                buffer = member.target.buffer
                self.scalars.store(values[buffer], self._pointer(member.target), buffer.array.dtype)
        return value, index

    def _compute(self, member: Member, values: dict[Buffer, Any]) -> tuple[Any, Any]:
        loop = member.loop

        def read(i: int, *indirect: Any) -> Any:
            buffer = member.sources[i].buffer
            if buffer in values:
                value = values[buffer]
            elif literal(buffer) is not None:
                value = self.scalars.constant(literal(buffer), buffer.array.dtype)
            elif buffer.kind == "counting":
                value = self._place(member.sources[i])
            else:
                value = self.scalars.load(
                    self._pointer(member.sources[i], *indirect), buffer.array.dtype
                )
            return self.scalars.cast(value, buffer.array.dtype, np.dtype(loop.dtypes[i]))

        if loop.indirect is not None:
            index = read(-1)
            return (read(0) if loop.combine else read(0, loop.indirect, index)), index
        args = [read(i) for i in range(len(member.sources))]
        return self.scalars.apply(loop.function, args, loop.dtypes), None

    def _pointer(self, access: Access, *indirect: Any) -> Any:
        base, dtype = self.bases[access.buffer.memory], access.buffer.array.dtype
        return self.scalars.pointer(base, dtype, self._place(access, *indirect))

    def _place(
        self, access: Access, indirect: tuple[int, int] | None = None, index: Any = None
    ) -> Any:
        b, terms = self.builder, list(zip(self.indices, access.strides))
        if indirect is not None:  # it has been checked, but may count from the end
            axis_stride, size = indirect
            negative = b.icmp_signed("<", index, INDEX(0))
            terms.append((b.select(negative, b.add(index, INDEX(size)), index), axis_stride))
        place = INDEX(access.offset)
        for counter, stride in terms:
            place = b.add(place, b.mul(counter, INDEX(stride), flags=["nsw"]), flags=["nsw"])
        return place
