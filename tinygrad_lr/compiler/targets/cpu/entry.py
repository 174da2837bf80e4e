"""The native function of a step, which runs its tasks in order.

`step(table, moving, start)` takes two lists of addresses, so that its code does not depend on them:
those that stay, and those of the arrays that differ from call to call. It returns 0 when it is
done, or else the number of a call that Python has to make before it goes on from there.
`call(table, start, *objects)` is the same for Python, which passes the arrays themselves.
`scan(table, tracks, turn, end, start)` makes the steps from `turn[0]` to `end`, and returns as one
does. A track is (address, stride, mask): its array lies at `address + (turn & mask) * stride`.
"""

from typing import Any

from llvmlite import ir

from ...kernels.repeats import Repeat, flattened
from ...kernels.statements import Buffer, Call, View
from . import ssa, threads
from .machine_code import MachineCode
from .shares import Together
from .ssa import BYTES, INDEX
from .tasks import Job, Launcher, Task, buffers_of, describe

ADDRESSES = BYTES.as_pointer()


class Entry:
    """`objects` are the buffers that Python passes, of which `numbers` are Python floats."""

    def __init__(self, tasks: list[Task], objects: list[Buffer], numbers: list[Buffer]) -> None:
        self.tasks, self.objects, self.numbers = tasks, objects, numbers
        self.positions = {task: i for i, task in enumerate(flattened(tasks), 1)}
        self.repeats = {x: t for t in self.positions if isinstance(t, Repeat) for x in t.rows}
        used = dict.fromkeys(buffer for task in self.positions for buffer in buffers_of(task))
        self.table: list[Any] = [x for x in used if x not in objects and x not in self.repeats]
        self.launcher = Launcher()
        self.slots = {x: i for i, x in enumerate([*objects, *self.table, *self.repeats])}

    def compile(self) -> MachineCode:
        return MachineCode(self.describe(), self.write, ["call", "scan"])

    def describe(self) -> str:
        """All that the code depends on."""
        parts: list[Any] = [[x in self.numbers for x in self.objects]]
        for task in self.positions:
            parts.append([self.slots[buffer] for buffer in buffers_of(task)])
            if isinstance(task, Call):
                parts.append(task.only_if and self.slots[task.only_if.buffer])
            elif isinstance(task, Repeat):
                rows = [(self.slots[x.buffer.memory], *_bytes(x)) for x in task.rows.values()]
                parts.append((type(task).__name__, task.turns, len(task.body), rows))
            elif isinstance(task, Job):
                parts.append(describe(task))
        return repr(parts)

    def write(self) -> Any:
        """The LLVM module."""
        module = ir.Module()
        step = self._write_step(module)
        self._write_call(module, step)
        self._write_scan(module, step)
        return module

    def _write_scan(self, module: Any, step: Any) -> None:
        takes = [ADDRESSES, INDEX.as_pointer(), INDEX.as_pointer(), INDEX, INDEX]
        scan = ir.Function(module, ir.FunctionType(INDEX, takes), "scan")
        b, (table, tracks, turn, end, start) = ir.IRBuilder(scan.append_basic_block()), scan.args
        moving = b.alloca(BYTES, len(self.objects))
        with ssa.loop(b, b.sub(end, b.load(turn))) as i:
            with ssa.loop(b, len(self.objects)) as slot:
                track = b.gep(tracks, [b.mul(slot, INDEX(3))])
                first, stride, mask = (_item(b, track, field) for field in range(3))
                address = b.add(first, b.mul(b.and_(b.load(turn), mask), stride))
                b.store(b.inttoptr(address, BYTES), b.gep(moving, [slot]))
            position = b.select(b.icmp_signed("==", i, INDEX(0)), start, INDEX(0))
            stop = b.call(step, [table, moving, position])
            with b.if_then(b.icmp_signed("!=", stop, INDEX(0))):
                b.ret(stop)
            b.store(b.add(b.load(turn), INDEX(1)), turn)
        b.ret(INDEX(0))

    def _write_call(self, module: Any, step: Any) -> None:
        call = ir.Function(module, ir.FunctionType(BYTES, [BYTES, ADDRESSES, INDEX]), "call")
        b = ir.IRBuilder(call.append_basic_block())
        table, start, *objects = (_item(b, call.args[1], i) for i in range(2 + len(self.objects)))
        table, start = (ssa.intrinsic(b, "PyLong_AsLongLong", INDEX, x) for x in (table, start))
        moving = b.alloca(BYTES, len(objects))
        for slot, (buffer, python_object) in enumerate(zip(self.objects, objects)):
            # After the object header, a float has its value and an array the address of its data.
            body = b.gep(python_object, [INDEX(object.__basicsize__)])
            address = body if buffer in self.numbers else b.load(b.bitcast(body, ADDRESSES))
            b.store(address, b.gep(moving, [INDEX(slot)]))
        stop = b.call(step, [b.inttoptr(table, ADDRESSES), moving, start])
        b.ret(ssa.intrinsic(b, "PyLong_FromLongLong", BYTES, stop))

    def _write_step(self, module: Any) -> Any:
        step = ir.Function(module, ir.FunctionType(INDEX, [ADDRESSES, ADDRESSES, INDEX]), "step")
        builder, (table, moving, start) = ir.IRBuilder(step.append_basic_block()), step.args
        builder.ret(StepWriter(self, builder, table, moving).resumable(self.tasks, start))
        return step


class StepWriter:
    """Writes tasks into a function that has the two lists of addresses."""

    def __init__(self, entry: Entry, builder: Any, table: Any, moving: Any) -> None:
        self.entry, self.builder, self.table, self.moving = entry, builder, table, moving

    def address(self, x: Any) -> Any:
        b, entry = self.builder, self.entry
        if repeat := entry.repeats.get(x):
            offset, stride = map(INDEX, _bytes(repeat.rows[x]))
            place = b.add(offset, b.mul(b.load(self._counter(repeat)), stride))
            return b.gep(self.address(repeat.rows[x].buffer.memory), [place])
        slot, count = entry.slots[x], len(entry.objects)
        return _item(b, self.moving, slot) if slot < count else _item(b, self.table, slot - count)

    def resumable(self, tasks: list[Task], start: Any) -> Any:
        """Run from after the Call at position `start`. Gives the position of the next, or 0."""
        b = self.builder
        self.done, first = b.append_basic_block(), b.append_basic_block()
        self.resume = b.switch(start, first)
        b.position_at_end(self.done)
        self.stop = b.phi(INDEX)
        b.position_at_end(first)
        self.run(tasks)
        self.stop.add_incoming(INDEX(0), b.block)
        b.branch(self.done)
        b.position_at_end(self.done)
        return self.stop

    def run(self, tasks: list[Task]) -> None:
        for task in tasks:
            if isinstance(task, Call):
                self._leave(task)
            elif isinstance(task, Together):
                self._together(task)
            elif isinstance(task, Repeat):
                self._repeat(task)
            elif isinstance(task, Job):
                self.entry.launcher.launch(self.builder, task, self.address)

    def _leave(self, call: Call) -> None:
        b, position = self.builder, INDEX(self.entry.positions[call])
        after = b.append_basic_block()
        self.resume.add_case(position, after)
        self.stop.add_incoming(position, b.block)
        if call.only_if is None:
            b.branch(self.done)
        else:
            flag = b.load(self.address(call.only_if.buffer))
            b.cbranch(b.icmp_unsigned("!=", flag, flag.type(0)), self.done, after)
        b.position_at_end(after)

    def _repeat(self, repeat: Repeat) -> None:
        b = self.builder
        turn, after = b.append_basic_block(), b.append_basic_block()
        b.store(INDEX(0), self._counter(repeat))
        b.branch(turn)
        b.position_at_end(turn)
        self.run(repeat.body)
        done = b.add(b.load(self._counter(repeat)), INDEX(1))
        b.store(done, self._counter(repeat))
        b.cbranch(b.icmp_signed("<", done, INDEX(repeat.turns)), turn, after)
        b.position_at_end(after)

    def _together(self, task: Together) -> None:
        b, module, count = self.builder, self.builder.module, len(task.body)
        job = ir.Function(module, threads.JOB, module.get_unique_name("loops"))
        job.linkage, (_, part, given) = "internal", job.args
        inside = ir.IRBuilder(job.append_basic_block())
        lists = [inside.bitcast(_item(inside, given, i), ADDRESSES) for i in range(2)]
        writer = StepWriter(self.entry, inside, lists[0], lists[1])
        for i, loop in enumerate(task.body):
            with inside.if_then(inside.icmp_signed("==", part, INDEX(i))):
                writer.run([loop])
        inside.ret_void()
        pair = b.bitcast(ssa.variable(b, ir.ArrayType(BYTES, 2)), ADDRESSES)
        for i, addresses in enumerate([self.table, self.moving]):
            b.store(b.bitcast(addresses, BYTES), b.gep(pair, [INDEX(i)]))
        threads.share(b, job, count, count, pair)

    def _counter(self, repeat: Repeat) -> Any:
        """The turn is kept in memory, where it outlasts a return to Python."""
        return self.builder.bitcast(self.address(repeat.target.buffer), INDEX.as_pointer())


def _bytes(rows: View) -> tuple[int, int]:
    """Where the first row begins, and how far it is to the next."""
    return rows.offset * rows.dtype.itemsize, rows.array.strides[0]


def _item(builder: Any, addresses: Any, slot: int) -> Any:
    return builder.load(builder.gep(addresses, [INDEX(slot)]))
