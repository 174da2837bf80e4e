"""The native function of a step, which runs its tasks in order.

`step(table, moving, start)` takes two lists of addresses, so that its code does not depend on them:
those that stay, and those of the arrays that differ from call to call. It returns 0 when it is
done, or else the number of a call that Python has to make before it goes on from there.
`call(table, start, *objects)` is the same for Python, which passes the arrays themselves.
"""

from typing import Any

from llvmlite import ir

from ...kernels.statements import Buffer, Call, Product
from . import ssa, threads
from .machine_code import MachineCode
from .ssa import BYTES, INDEX
from .tasks import Launcher, Task, buffers_of, describe

ROUTINES = ["sgemm", "dgemm", *threads.ROUTINES]  # their addresses end the table
ADDRESSES = BYTES.as_pointer()


class Entry:
    """`objects` are the buffers in the tuple, of which `numbers` are Python floats."""

    def __init__(self, tasks: list[Task], objects: list[Buffer], numbers: list[Buffer]) -> None:
        self.tasks, self.objects, self.numbers = tasks, objects, numbers
        used = [buffer for task in tasks for buffer in buffers_of(task) if buffer not in objects]
        self.table: list[Any] = [*dict.fromkeys(used), *ROUTINES]
        self.slots = {x: i for i, x in enumerate([*objects, *self.table])}

    def compile(self) -> MachineCode:
        return MachineCode(self.describe(), self.write, ["call"])

    def describe(self) -> str:
        """All that the code depends on."""
        parts: list[Any] = [threads.count(), [x in self.numbers for x in self.objects]]
        for task in self.tasks:
            parts.append([self.slots[buffer] for buffer in buffers_of(task)])
            if isinstance(task, Call):
                parts.append(task.only_if and self.slots[task.only_if.buffer])
            else:
                parts.append(describe(task))
        return repr(parts)

    def write(self) -> Any:
        """The LLVM module."""
        module = ir.Module()
        self._write_call(module, self._write_step(module))
        return module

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
        step.attributes.add("noinline")
        builder, (table, moving, start) = ir.IRBuilder(step.append_basic_block()), step.args

        def address(x: Any) -> Any:
            slot, count = self.slots[x], len(self.objects)
            return (
                _item(builder, moving, slot)
                if slot < count
                else _item(builder, table, slot - count)
            )

        if threads.count() == 1 or not any(isinstance(task, Product) for task in self.tasks):
            stop = self._emit_tasks(builder, address, start)
        else:
            with threads.blas_on_one(builder, *map(address, threads.ROUTINES[1:])):
                stop = self._emit_tasks(builder, address, start)
        builder.ret(stop)
        return step

    def _emit_tasks(self, builder: Any, address: Any, start: Any) -> Any:
        done, first = builder.append_basic_block(), builder.append_basic_block()
        resume = builder.switch(start, first)
        builder.position_at_end(done)
        result = builder.phi(INDEX)
        builder.position_at_end(first)
        launcher = Launcher()
        for number, task in enumerate(self.tasks, 1):
            if not isinstance(task, Call):
                launcher.launch(builder, task, address)
                continue
            # Python makes this call: return its number, and go on from `after` next time.
            after = builder.append_basic_block()
            resume.add_case(INDEX(number), after)
            result.add_incoming(INDEX(number), builder.block)
            if task.only_if is None:
                builder.branch(done)
            else:
                flag = builder.load(address(task.only_if.buffer))
                builder.cbranch(builder.icmp_unsigned("!=", flag, flag.type(0)), done, after)
            builder.position_at_end(after)
        result.add_incoming(INDEX(0), builder.block)
        builder.branch(done)
        builder.position_at_end(done)
        return result


def _item(builder: Any, addresses: Any, slot: int) -> Any:
    return builder.load(builder.gep(addresses, [INDEX(slot)]))
