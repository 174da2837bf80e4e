"""Splits a program into what the host computes first, such as Adam's step size, and the rest."""

from collections.abc import Iterable
from dataclasses import replace

from .... import backend
from ....backend import CPU, CUDA
from ....backend.random import sample
from ...ir.program import Program, Value, counting, filled

# These say where their result goes, in the argument at this position.
DESTINATIONS = {backend.transfer: 1, sample: 3, filled: 3, counting: 1}


class Split:
    """`early` runs on the host, and then `late` on the GPU. Both use the program's own Values.

    `late` updates only inputs on the GPU. The new values of the others are among the outputs.
    """

    def __init__(self, program: Program, on_gpu: Iterable[Value]) -> None:
        constants = [x for x in program.used() if x.array is not None]
        self.on_gpu = {*on_gpu, *(x for x in constants if backend.device_of(x.array) == CUDA)}
        late = set(self.on_gpu)
        for step in program.steps:
            if self._ends_on_gpu(step):
                self.on_gpu.add(step)
            uploads = step.function in (backend.transfer, sample)
            if late.intersection(step.operands) or (step in self.on_gpu and not uploads):
                late.add(step)
        self.host_updates = {old: new for old, new in program.updates.items() if old not in late}
        results = dict.fromkeys([*program.outputs, *self.host_updates.values()])
        self.late = Program(
            program.name,
            steps=[step for step in program.steps if step in late],
            outputs=[x for x in results if x in late],
            updates={old: new for old, new in program.updates.items() if old in late},
        )
        handed = dict.fromkeys(x for x in self.late.used() if x not in late and x.array is None)
        self.late.inputs = [*(x for x in program.inputs if x in late), *handed]
        self.early = Program(
            program.name,
            inputs=[x for x in program.inputs if x not in late],
            steps=[step for step in program.steps if step not in late],
            outputs=[x for x in results | handed if x not in late and (x.function or x in results)],
        )

    def _ends_on_gpu(self, step: Value) -> bool:
        if step.function in DESTINATIONS:
            return step.args[DESTINATIONS[step.function]] == CUDA
        return not self.on_gpu.isdisjoint(step.operands)


def as_if_on_cpu(program: Program) -> Program:
    """A copy for the passes and for lowering, which compute with NumPy."""
    copies = {x: replace(x, function=None, args=()) for x in program.inputs}
    copies |= {x: replace(x) for x in program.steps}
    program = replace(
        program,
        inputs=[copies[x] for x in program.inputs],
        steps=[copies[x] for x in program.steps],
        updates={copies[old]: new for old, new in program.updates.items()},
    )
    program.replace(copies)
    for part in program.nested():
        constants = {x for x in part.used() if x.array is not None}
        part.replace({x: replace(x, array=backend.to_host(x.array)) for x in constants})
        for step in part.steps:
            if step.function is backend.transfer:
                step.function, step.args = backend.copy, step.args[:1]
            elif step.function in DESTINATIONS:
                at = DESTINATIONS[step.function]
                step.args = (*step.args[:at], CPU, *step.args[at + 1 :])
    return program
