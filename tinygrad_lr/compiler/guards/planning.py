"""From a recording to the guards and effects of its replay."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from ...autograd.walks import ancestors
from ...backend import Array, owner
from ...core.tensor import Tensor
from ..ir.program import Value
from ..tracing.recording import Recording, walk
from ..tracing.tensors import UNTOUCHED, Outside
from .purity import is_constant
from .replay import Replay, is_tree


class Plan:
    """Fills `replay` and the program's outputs and updates, unless it gives up on the trace."""

    def __init__(self, recording: Recording, restless: Callable[[Outside], bool]) -> None:
        self.recording, self.trace, self.tensors = recording, recording.trace, recording.tensors
        self.inputs = list(self.tensors.outside.values())
        self.replay = Replay()
        self.fixed: dict[Value, Array] = {}  # the inputs whose arrays are the same on every replay
        self.returned = "None"
        reached = self._guard_python()
        if not self._guard_inputs(reached, restless):
            return
        self._guard_memory()
        self._effects()
        self.returned = self._code_for(recording.result)
        self.trace.program.outputs = self.replay.outputs

    def _guard_inputs(self, reached: set[int], restless: Callable[[Outside], bool]) -> bool:
        """Returns whether a replay can find every tensor that the step used."""
        used = {operand for step in self.trace.program.steps for operand in step.operands}
        for x in list(self.inputs):
            x.rebound = self.tensors.get("_array", x.tensor) is not x.tracer
            if id(x.tensor) not in self.replay.tensors:
                if x.changed or x.value in used:
                    self.trace.give_up("it uses a tensor only by way of a view of it, or a cache")
                    return False
                self.inputs.remove(x)  # the engine only looked at it
                self.trace.program.inputs.remove(x.value)
                continue
            if id(x.tensor) in reached and not x.rebound and not restless(x):
                self.fixed[x.value] = x.array
            self.replay.input(x, x.value in self.fixed)
            self.replay.grad_read(x)
        return True

    def _guard_python(self) -> set[int]:
        """Returns the tensors that the guards pin down as the very same objects."""
        recording, replay, settings = self.recording, self.replay, self.trace.settings
        after, names = recording.after, recording.after.names
        tensors = {key for key, (x, _) in after.found.items() if isinstance(x, Tensor)}
        reached = tensors & recording.before.found.keys()
        replay.tensors |= {key: replay.name(after.found[key][0]) for key in reached}
        replay.guard(f"mode.recording is {recording.grad_mode}", "the grad mode")
        replay.probed = names.probes
        replay.argument("args", recording.args, "an argument")
        replay.argument("kwargs", recording.kwargs, "an argument")
        # A learning rate is an input and not a guard, unless the user's own code looks at it.
        seen = names.attributes & {"param_groups", *(path[0] for _, path in settings.values())}
        ways = Counter(id(fact.value) for fact in after.facts.values())
        free = {
            (id(group), "item", path[0])
            for group, path in settings.values()
            if not seen and ways[id(group)] == 1
        }
        for subject, fact in after.facts.items():
            if subject in recording.stores:
                replay.argument(replay.place(fact), recording.stores[subject], fact.path)
            elif subject not in free and subject in recording.before.facts:
                replay.fact(fact)
        for value, (group, path) in settings.items():
            place = replay.name(group) + "".join(f"[{key!r}]" for key in path)
            replay.passed[value] = replay.let(f"float({place})", path[0])
        return reached

    def _guard_memory(self) -> None:
        owners = Counter(owner(x.array) for x in self.inputs)
        facts = self.recording.after.facts.values()
        owners.update(owner(fact.holder) for fact in facts if fact.kind == "contents")
        if any(x.changed and owners[owner(x.array)] > 1 for x in self.inputs):
            self.trace.give_up("it changes a tensor that shares memory with another that it uses")
        # A replay gives each new tensor its own memory, which would show in those that it keeps.
        stored = [self.recording.after.facts[subject].value for subject in self.recording.stores]
        kept, returned = (self._new_tensors(tree) for tree in (stored, self.recording.result))
        rebound = [self.tensors.get("_array", x.tensor) for x in self.inputs if x.rebound]
        blocks = [*map(owner, rebound), *(owner(x._array) for x in kept)]
        borrowed = {*map(owner, rebound)} & {owner(x._array) for x in returned}
        if borrowed or len(set(blocks)) < len(blocks) or not owners.keys().isdisjoint(blocks):
            self.trace.give_up("it keeps a tensor that shares memory with another: clone() it")
        self.replay.separate(self.inputs)

    def _new_tensors(self, tree: Any) -> set[Tensor]:
        tensors = {x for x in walk(tree) if isinstance(x, Tensor)}
        return {x for x in tensors if id(x) not in self.replay.tensors}

    def _effects(self) -> None:
        replay = self.replay
        for x in self.inputs:
            tensor, final = replay.tensors[id(x.tensor)], self.trace.read(x.tracer)
            if x.written:
                self.trace.program.updates[x.value] = final
            if x.rebound:
                replay.effects.append(f"set_data({tensor}, wrap(out[{len(replay.outputs)}]))")
                replay.outputs.append(self.tensors.value_of(x.tensor))
            if x.tensor.grad_fn not in (None, x.node):
                self.trace.give_up("it records a write to a tensor from outside the step")
            if x.tensor.requires_grad != (x.node is not None):
                replay.effects.append(f"{tensor}.requires_grad_({x.tensor.requires_grad})")
            if x.grad_written is not UNTOUCHED:
                replay.effects.append(f"{tensor}._grad = {self._code_for(x.grad_written)}")
        replay.note_writes([x for x in self.inputs if x.written])
        for subject in self.recording.stores:
            fact = self.recording.after.facts[subject]
            replay.store(fact, self._code_for(fact.value))

    def _code_for(self, x: Any) -> str:
        """An expression for something that is there after the step."""
        if isinstance(x, Tensor):
            return self.replay.tensors.get(id(x)) or self._new_tensor(x)
        if type(x) is dict:
            pairs = [f"{self._code_for(key)}: {self._code_for(x[key])}" for key in x]
            return f"{{{', '.join(pairs)}}}"
        if is_tree(x):
            items = "".join(f"{self._code_for(item)}, " for item in x)
            maker = "" if type(x) is tuple else self.replay.name(type(x))
            return f"[{items}]" if type(x) is list else f"{maker}({items})"
        if not is_constant(x):
            self.trace.give_up(f"it returns a {type(x).__name__}, not tensors and plain values")
        return self.replay.name(x)

    def _new_tensor(self, x: Tensor) -> str:
        if x._node is not None and all(node.edges is not None for node in ancestors([x._node])):
            self.trace.give_up(
                "it returns or keeps a tensor that backward() could still be called on: call it "
                "inside the step, or use no_grad() or detach()"
            )
        if vars(x) or type(x) is not Tensor:
            self.trace.give_up("it makes a Parameter, or a tensor with attributes of its own")
        if id(x) in self.tensors.outside:
            self.trace.give_up("it returns a tensor from a cache")
        name = self.replay.output(x, self.tensors.value_of(x))
        if x._grad is not None:
            self.replay.effects.append(f"{name}._grad = {self._code_for(x._grad)}")
        return name
