"""From a recording to the guards and effects of its replay."""

import functools
import operator
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from ...autograd.walks import ancestors
from ...backend import Array, owner
from ...core.graph import Node
from ...core.tensor import Tensor
from ...ops.shapes import inverse_order
from ...optim.optimizer import Optimizer, State
from ...views import links
from ..ir.program import Value
from ..tracing.recording import Recording, walk
from ..tracing.tensors import Outside
from .code import OPS
from .purity import is_constant, is_tree
from .replay import Replay


class Plan:
    """Fills `replay` and the program's inputs, outputs and updates, unless it gives up."""

    title = "tl.jit"

    def __init__(self, recording: Recording, restless: Callable[[Outside], bool]) -> None:
        self.recording, self.trace, self.tensors = recording, recording.trace, recording.tensors
        self.program, self.replay = self.trace.program, Replay()
        self.inputs: list[Outside] = []
        self.fixed: dict[Value, Array] = {}  # the inputs whose arrays are the same on every replay
        self.made: list[Tensor] = []  # the new tensors that are there after the step
        facts = recording.after.facts.values()
        self.constants = {owner(fact.holder) for fact in facts if fact.kind == "contents"}
        self._guard_python()
        self._guard_inputs(restless)
        self._guard_memory()
        self._effects()
        self.returned = self.code_for(recording.result)
        self.close()

    def _guard_python(self) -> None:
        recording, replay, after = self.recording, self.replay, self.recording.after
        outside, free = self.tensors.outside, self._free_settings()
        self.reached = [x for x in after.objects(Tensor) if id(x) in outside]
        for x in [*self.reached, *after.objects(list), *after.objects(dict)]:
            replay.places[id(x)] = replay.name(x)
        replay.guard(f"mode.recording is {recording.grad_mode}", "the grad mode")
        replay.probed = after.probes or after.names.catches
        replay.minds_layout = self._minds_layout()
        for variable, x in zip(("args", "kwargs"), recording.call):
            replay.items(variable, x, "an argument", recording.batches)
        for subject, fact in after.facts.items():
            if subject in recording.stores:
                replay.argument(replay.place(fact), recording.stores[subject], fact.path)
            elif subject not in free:
                replay.fact(fact)
            elif fact.kind == "keys":
                replay.fact(fact._replace(kind="len", value=len(fact.value)))
        for value, (group, path) in self.trace.settings.items():
            place = replay.name(group) + "".join(f"[{key!r}]" for key in path)
            kind: type = type(functools.reduce(operator.getitem, path, group))
            variable = replay.let(place, path[0])
            replay.guard(f"type({variable}) is {replay.name(kind)}", path[0])
            replay.passed[value] = variable if kind is float else f"float({variable})"

    def _minds_layout(self) -> bool:
        """Strides decide which ops give views, and the strides of what is computed from them."""
        ours = self.recording.after.names.our_names
        asked = "views" in ours or any("flags" in ours.get(room, ()) for room in OPS)
        left = [x for x in walk([self.stored(), self.recording.result]) if isinstance(x, Tensor)]
        return asked or any(x.ndim > 1 for x in left)

    def _free_settings(self) -> set[Any]:
        """The facts that only an optimizer sees and does not need checked: its learning rate, which
        is an input, and the order of its keys."""
        after, file = self.recording.after, Optimizer.step.__code__.co_filename
        ours = [x for x in after.names.ran.values() if "param_groups" in getattr(x, "co_names", ())]
        named = after.names.named | after.strings
        tells = [x.co_filename != file or x.co_name in ("state_dict", "__repr__") for x in ours]
        if "param_groups" in named or any(tells):
            return set()
        ways = Counter(id(fact.value) for fact in after.facts.values())
        holders = {id(fact.value): fact.holder for fact in after.facts.values()}

        def is_private(x: Any) -> bool:
            return ways[id(x)] == 1 and ways[id(holders[id(x)])] == 1

        settings = [(x, path[0]) for x, path in self.trace.settings.values() if is_private(x)]
        unordered = [group for group, _ in settings]
        for state in () if "state" in named or after.probes else after.objects(State):
            unordered += filter(is_private, state.values())
        free = {(id(group), "item", key) for group, key in settings}
        return free | {(id(x), "keys", None) for x in unordered}

    def _guard_inputs(self, restless: Callable[[Outside], bool]) -> None:
        replay, outside = self.replay, self.tensors.outside
        reached = set(map(id, self.reached))
        waiting = [outside[key] for key in replay.places if key in outside]
        for x in waiting:
            self.inputs.append(x)
            has_address = not isinstance(x.array, np.generic) and not x.rebound
            if id(x.tensor) in reached and has_address and not restless(x):
                self.fixed[x.value] = x.array
            replay.input(x, x.value in self.fixed, self.recording.went_backward)
            if x.grad_read:
                if x.grad is not None and id(x.grad) not in replay.places:
                    waiting.append(outside[id(x.grad)])
                replay.argument(f"{replay.places[id(x.tensor)]}._grad", x.grad, "a .grad")
        alike: dict[Any, list[Tensor]] = {}  # the guards above tell the others apart
        for x in self.inputs:
            alike.setdefault((x.array.shape, x.array.dtype, x.node is None), []).append(x.tensor)
        for tensors in alike.values():
            strangers = [replay.places[id(x)] for x in tensors if id(x) not in reached]
            replay.distinct(strangers, [x for x in tensors if id(x) in reached])

    def _guard_memory(self) -> None:
        batches = [owner(batch.base) for batch in self.recording.batches.values()]
        owners = Counter([*(owner(x.array) for x in self.inputs), *self.constants, *batches])
        if any(x.changed and owners[owner(x.array)] > 1 for x in self.inputs):
            self.trace.give_up("it changes a tensor that shares memory with another that it uses")
        if any(self.trace.writes[block] for block in (*self.constants, *batches)):
            self.trace.give_up("it writes to the memory of a NumPy array")
        self._map_memory(set(owners))
        changed = {x.value for x in self.inputs if x.changed}
        self.replay.separate(changed, self.fixed, self.constants)

    def _map_memory(self, old: set[int]) -> None:
        """Note which blocks of memory can be seen after the step, and how often."""
        self.taken = set(old)
        self.memory = {  # the code for each array that there is already
            (owner(x.array), x.tracer.value): f"{self.replay.places[id(x.tensor)]}._array"
            for x in self.inputs
            if not x.rebound
        }
        left = [self.stored(), self.recording.result, [x.tensor._grad for x in self.inputs]]
        new = {x for x in walk(left) if id(x) in self.tensors.made}
        new |= {x.tensor for x in self.inputs if x.rebound}
        self.blocks = Counter([*old, *(owner(x._array) for x in new)])

    def _effects(self) -> None:
        replay, steps = self.replay, self.program.steps
        fails_at = next((i for i, step in enumerate(steps) if step.can_fail), len(steps))
        for x in [x for x in self.inputs if x.tensor.requires_grad != (x.node is not None)]:
            change = "detach_()" if x.node and x.node.op else f"requires_grad_({x.node is None})"
            replay.effects.append(f"{replay.places[id(x.tensor)]}.{change}")
        self.switches = len(replay.effects)
        for x in self.inputs:
            tensor, final = replay.places[id(x.tensor)], self.trace.read(x.tracer)
            if x.written:
                self.program.updates[x.value] = final
            if x.rebound:
                replay.effects.append(f"links.set_data({tensor}, wrap({self._array(x.tensor)}))")
            if x.tensor.grad_fn not in (None, x.node):
                self.trace.give_up("it records a write to a tensor from outside the step")
            if x.grad_set_at is not None and x.grad_set_at <= fails_at and not x.grad_read:
                replay.preparations.append(f"{tensor}._grad = None")  # its memory is free sooner
            if x.grad_written:
                replay.effects.append(f"{tensor}._grad = {self.code_for(x.tensor._grad)}")
        for subject in self.recording.stores:
            fact = self.recording.after.facts[subject]
            replay.store(fact, self.code_for(fact.value))

    def code_for(self, x: Any) -> str:
        """An expression for something that is there after the step."""
        replay = self.replay
        if id(x) in replay.places:
            return replay.places[id(x)]
        if isinstance(x, Tensor):
            return self._new_tensor(x)
        if not is_tree(x):
            if not is_constant(x) and id(x) not in self.recording.after.found:
                self.trace.give_up(f"it returns a {type(x).__name__}, not tensors and plain values")
            return replay.name(x)
        if isinstance(x, dict):
            pairs = ", ".join(f"{self.code_for(key)}: {self.code_for(x[key])}" for key in x)
            maker = "" if type(x) is dict else replay.name(type(x))
            return self._variable(x, f"{maker}({{{pairs}}})")
        items = "".join(f"{self.code_for(item)}, " for item in x)
        if type(x) is list:
            return self._variable(x, f"[{items}]")
        return (
            f"({items})"
            if type(x) is tuple
            else f"tuple.__new__({replay.name(type(x))}, ({items}))"
        )

    def _variable(self, x: Any, expression: str) -> str:
        name = self.replay.places[id(x)] = f"t{len(self.replay.effects)}"
        self.replay.effects.append(f"{name} = {expression}")
        return name

    def _new_tensor(self, x: Tensor) -> str:
        if id(x) not in self.tensors.made:
            self.trace.give_up("it returns a tensor from a cache")
            return "None"
        if vars(x) or type(x) is not Tensor:
            self.trace.give_up("it makes a Parameter, or a tensor with attributes of its own")
        if self._is_shared(x) and (view := self._view(x)):
            name = self._variable(x, view)
        else:
            array = self._array(x)
            node = self.node_code(x, array) if x._node else None
            name = self._variable(x, "new(Tensor)")  # `wrap`, without the cost of a call
            self.replay.effects.append(f"{name}._array, {name}._node = {array}, {node}")
            self.replay.effects.append(f"{name}._grad = {name}._alias = None")
            if self._is_shared(x) and links.root_of(x)._alias.pinned:
                self.replay.effects.append(f"links.pin({name})")
        self.made.append(x)
        if x._grad is not None:
            self.replay.effects.append(f"{name}._grad = {self.code_for(x._grad)}")
        return name

    def _view(self, x: Tensor) -> str | None:
        """Code that makes `x` as a view again: of an input, or else of a new tensor."""
        root, path = links.root_of(x), x._alias.path
        parents = [root] if id(root) in self.tensors.made and root is not x else []
        for other in [other.tensor for other in self.inputs if other.tensor._alias]:
            start = other._alias.path
            leads_there = len(start) < len(path) and all(map(operator.is_, start, path))
            parents += [other] if links.root_of(other) is root and leads_there else []
        parent = max(parents, key=lambda parent: len(parent._alias.path), default=None)
        if parent is None or parent.requires_grad != x.requires_grad:
            return None
        code = self.code_for(parent)
        for op, options in path[len(parent._alias.path) :]:
            arguments = ", ".join([self.replay.name(op), code, *map(self.code_for, options)])
            code = f"links.make_view({arguments}, even_if_copied=True)"
        return code

    def _is_shared(self, x: Tensor) -> bool:
        """Whether the memory of a new tensor can be seen through something else too."""
        is_copy = x._alias is not None and x._alias.is_copy  # which follows its root
        return is_copy or self.blocks[owner(x._array)] > 1

    def _array(self, x: Tensor) -> str:
        """Code for a tensor's new array, which shares its memory with just what it did."""
        value, block = self.tensors.value_of(x), owner(x._array)
        views: list[Value] = []
        while (
            self._is_shared(x) and (block, value) not in self.memory and value in self.trace.views
        ):
            value, views = value.args[0], [value, *views]
        if (block, value) not in self.memory:
            if block in self.taken:
                self.trace.give_up("it returns or keeps a tensor that shares memory: clone() it")
            self.taken.add(block)
            self.memory[block, value] = self.output(value, isinstance(x._array, np.generic))
        for other in self.inputs:
            if other.tracer.value is value and owner(other.array) == block:
                self.replay.effects.append(f"links.pin({self.replay.places[id(other.tensor)]})")
        code = self.memory[block, value]
        for view in views:
            options = ", ".join(map(self.code_for, view.args[1:]))
            code = f"{self.replay.name(view.function)}({code}, {options})"
        return code

    def output(self, value: Value, scalar: bool = False) -> str:
        """Code for an array that the program returns, with its axes in the order that they had."""
        order, back = self.trace.orders.get(value), "[()]" * scalar
        if order is not None:
            shape = tuple(value.shape[axis] for axis in order)
            value = Value(shape, value.dtype, np.transpose, (value, order), phase=value.phase)
            self.program.steps.append(value)
            back = f".transpose({inverse_order(order)})"
        self.program.outputs.append(value)
        code = f"out[{len(self.program.outputs) - 1}]"
        if back:  # in the list itself, where a scan sees what became of it
            self.replay.reshapings.append(f"{code} = {code}{back}")
        return code

    def close(self) -> None:
        """Settle the graph behind the new tensors, and what the program takes and gives."""
        self.settle_graph()
        outside = {x.value for x in self.tensors.outside.values()}
        outside |= {batch.value for batch in self.recording.batches.values()}
        used = dict.fromkeys([*self.program.used(), *self.program.updates])
        inputs = [value for value in used if value in outside]
        reached = {self.tensors.outside[id(x)].value for x in self.reached}
        self.program.inputs[:0] = sorted(inputs, key=lambda value: value not in reached)
        self.fixed = {value: self.fixed[value] for value in inputs if value in self.fixed}
        unknown = [
            x for x in self.tensors.outside.values() if id(x.tensor) not in self.replay.places
        ]
        if any(x.changed or x.value in used for x in unknown):
            self.trace.give_up("it uses a tensor only by way of a view of it, or a cache")

    def node_code(self, x: Tensor, array: str) -> str:
        """A replay's results have no graph. That of a tensor that it keeps is seen to be freed."""
        assert x._node is not None
        if any(x is result for result in walk(self.recording.result)):
            return "None"
        spent = Node(x._array, x._node.op)
        spent.edges, spent.site = None, x._node.site
        return self.replay.name(spent, "<a freed node>")

    def settle_graph(self) -> None:
        for node in [x._node for x in self.made if x._node is not None]:
            if all(ancestor.edges is not None for ancestor in ancestors([node])):
                self.trace.give_up(
                    "it returns or keeps a tensor that backward() could still be called on: call "
                    "it inside the step, use no_grad() or detach(), or use tl.compile"
                )

    def align_first_call(self) -> None:
        """Make this call's results like a replay's."""
        for x in walk(self.recording.result):
            if id(x) in self.tensors.made and x.grad_fn:
                x._node = None

    def arrays(self) -> dict[Value, Array]:
        """What the program's inputs were in the traced call, but for Python's numbers."""
        arrays = {x.value: x.array for x in self.inputs}
        arrays |= {batch.value: batch.base for batch in self.recording.batches.values()}
        return {value: arrays[value] for value in self.program.inputs if value in arrays}

    def finish(self) -> Any:
        """The function that replays the step."""
        written = [x for x in self.inputs if x.written]
        arrays = [self.replay.passed.get(x.value) or self.replay.name(x.array) for x in written]
        return self.replay.finish(self.program.inputs, arrays, self.returned, self.repeats())

    def repeats(self) -> bool:
        """Whether the effects of the last of many runs are those of them all."""
        with_grads = [x for x in self.inputs if x.grad_written]
        kept = [*self.stored(), *(x.tensor._grad for x in with_grads)]
        # What it replaces may be a result of the run before, which a write would change too.
        replaced = [*self.recording.stores.values(), *(x.grad for x in with_grads)]
        changed = {id(x.tensor) for x in self.inputs if x.changed}
        if not changed.isdisjoint(map(id, walk(replaced))):
            return False
        return not any(id(x) in self.tensors.outside for x in walk(kept))

    def stored(self) -> list[Any]:
        """What the step has put in attributes and items."""
        return [self.recording.after.facts[subject].value for subject in self.recording.stores]
