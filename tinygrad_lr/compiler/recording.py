"""One traced call of a step, and the decision whether it can be replayed."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from ..backend import devices
from ..core import promotion
from ..core.graph import ancestors
from ..core.memory import owner
from ..core.mode import mode
from ..core.tensor import Tensor
from ..nn import Module
from ..optim import Optimizer
from .code import Coverage, Names
from .reach import Reach, is_constant, same
from .replay import Replay, is_tree
from .tensors import UNTOUCHED, Tensors
from .tracer import Trace


def leaves(x: Any) -> Iterator[Any]:
    """The containers of a tree, their keys, and all that is in them."""
    yield x
    if is_tree(x):
        for item in x.items() if isinstance(x, dict) else x:
            yield from (leaves(item) if not isinstance(x, dict) else (item[0], *leaves(item[1])))


class Recording:
    """Calls the step. Then either `obstacle` or `changed` is set, or `replay` is ready."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.coverage = coverage = Coverage()
        self.trace = Trace(getattr(function, "__name__", "step"), coverage)
        self.tensors = Tensors(self.trace)
        self.program = self.trace.program
        self.changed: str | None = None  # Python state that the step changed

        devices.get_default_device()
        given, recording = [*leaves(args), *leaves(kwargs)], mode.recording
        before = self._reach(given, None)

        def snapshot_globals(code: Any, scope: dict[str, Any]) -> None:
            names = Names()
            names.add(code, scope)
            before.add_names(names)

        coverage.on_new_code, coverage.on_line = snapshot_globals, self.tensors.name_variables
        with self.trace.running(), self.tensors.watching(), coverage.following():
            self.result = function(*args, **kwargs)

        self.names = coverage.names()
        self.reach = self._reach(given, self.names)
        now = [*leaves(args), *leaves(kwargs)]
        if len(now) != len(given) or any(a is not b for a, b in zip(now, given)):
            self.changed = "an argument"
        if mode.recording != recording:
            self.changed = "the grad mode"
        coverage.lines.clear()  # what follows is not about any one line
        self._compare(before)
        self._name_inputs()
        self.replay = Replay()
        self.replay.guard(f"mode.recording is {recording}", "the grad mode")

    @property
    def obstacle(self) -> str | None:
        return self.trace.obstacle

    def _reach(self, given: list[Any], names: Names | None) -> Reach:
        reach = Reach(names)
        reach.fact(promotion, "attr", "default_float", promotion.default_float, "the default dtype")
        reach.fact(devices, "attr", "default", devices.default, "the default device")
        reach.add(self.function, self.program.name)
        for x in given:
            if not is_tree(x) and not isinstance(x, Tensor):
                reach.add(x, f"an argument of type {type(x).__name__}")
        if names is not None:
            reach.add_names(names)
        return reach

    def _compare(self, before: Reach) -> None:
        """The facts that a replay will check must have been true before the step too."""
        if self.reach.unknown:
            self.trace.give_up(f"it uses {self.reach.unknown[0]}, whose effects cannot be checked")
        for key, fact in self.reach.facts.items():
            if key not in before.facts or not same(before.facts[key].value, fact.value):
                self.changed = self.changed or fact.path

    def _name_inputs(self) -> None:
        names = {key: path.rpartition(".")[2] for key, (_, path) in self.reach.found.items()}
        found = [x for x, _ in self.reach.found.values()]
        for module in reversed([x for x in found if isinstance(x, Module)]):
            for name, tensor in module.state_dict(keep_vars=True).items():
                *path, last = name.split(".")
                names[id(tensor)] = "_".join([last, *path] if name[:1].isdigit() else [*path, last])
        for optimizer in [x for x in found if isinstance(x, Optimizer)]:
            for parameter, state in optimizer.state.items():
                names |= {id(x): f"{key}_{names.get(id(parameter))}" for key, x in state.items()}
        for key, outside in self.tensors.outside.items():
            outside.value.name = names.get(key) or outside.value.name
        for outside in self.tensors.outside.values():
            if id(outside.grad_read) in self.tensors.outside:
                self.tensors.outside[id(outside.grad_read)].value.gradient_of = outside.value

    def plan(self, restless: Callable[[Any], bool]) -> dict[Any, Any]:
        """Write the guards and effects. Returns the arrays that are the same on every replay."""
        replay, inputs = self.replay, list(self.tensors.outside.values())
        reached = {key for key, (x, _) in self.reach.found.items() if isinstance(x, Tensor)}
        replay.tensors |= {key: replay.name(self.reach.found[key][0]) for key in reached}
        replay.argument("args", self.args, "an argument")
        replay.argument("kwargs", self.kwargs, "an argument")
        self._guard_facts()

        fixed = {}
        for x in inputs:
            if id(x.tensor) not in replay.tensors:
                self.trace.give_up(
                    "it uses a tensor that it reaches in a way that cannot be checked"
                )
                return {}
            x.rebound = self.tensors.get("_array", x.tensor) is not x.tracer
            if id(x.tensor) in reached and not x.rebound and not restless(x):
                fixed[x.value] = x.array
            replay.input(x, x.value in fixed)
            replay.grad_read(x)
        owners = Counter(owner(x.array) for x in inputs)
        if any(x.changed and owners[owner(x.array)] > 1 for x in inputs):
            self.trace.give_up("it changes a tensor that shares memory with another that it uses")
        replay.separate(inputs)
        self._effects()
        self.returned = self._code_for(self.result)
        self.program.outputs = replay.outputs
        return fixed

    def _guard_facts(self) -> None:
        """A learning rate is an input and not a guard, unless the user's own code looks at it."""
        replay, settings = self.replay, self.trace.settings
        free = {(id(group), "item", key) for group, key in settings.values()}
        if self.names.attributes & {"param_groups", *(key for _, key in settings.values())}:
            free.clear()
        for subject, fact in self.reach.facts.items():
            if subject not in free:
                replay.fact(fact)
        for value, (group, key) in settings.items():
            replay.passed[value] = replay.let(f"float({replay.name(group)}[{key!r}])", key)

    def _effects(self) -> None:
        replay, value_of = self.replay, self.tensors.value_of
        inputs = list(self.tensors.outside.values())
        for x in inputs:
            tensor, final = replay.tensors[id(x.tensor)], self.trace.read(x.tracer)
            if x.written:
                self.program.updates[x.value] = final
            if x.rebound:
                replay.effects.append(f"set_data({tensor}, wrap(out[{len(replay.outputs)}]))")
                replay.outputs.append(value_of(x.tensor))
            if x.grad_written is not UNTOUCHED:
                if getattr(x.grad_written, "requires_grad", False):
                    self.trace.give_up("it leaves a .grad that is part of a graph")
                grad = x.grad_written is not None and replay.output(x.grad_written, value_of)
                replay.effects.append(f"{tensor}._grad = {grad or None}")
        replay.note_writes([x for x in inputs if x.written])

    def _code_for(self, x: Any) -> str:
        if isinstance(x, Tensor):
            if id(x) not in self.replay.tensors and _can_go_backward(x):
                self.trace.give_up(
                    "it returns a tensor that backward() could still be called on: call it inside "
                    "the step, or use no_grad() or detach()"
                )
            return self.replay.output(x, self.tensors.value_of)
        if isinstance(x, dict) and is_tree(x):
            return (
                "{"
                + "".join(f"{self._code_for(k)}: {self._code_for(v)}, " for k, v in x.items())
                + "}"
            )
        if is_tree(x):
            items = "".join(f"{self._code_for(item)}, " for item in x)
            return (
                f"[{items}]"
                if type(x) is list
                else f"{self.replay.name(type(x)) * (type(x) is not tuple)}({items})"
            )
        if not is_constant(x):
            self.trace.give_up(f"it returns a {type(x).__name__}, not tensors and plain values")
        return self.replay.name(x)

    def drop_graphs(self) -> None:
        """Make this call's results like a replay's, which have no graph behind them."""
        for x in leaves(self.result):
            if isinstance(x, Tensor) and id(x) not in self.tensors.outside and x.grad_fn:
                x.detach_()


def _can_go_backward(x: Tensor) -> bool:
    return x._node is not None and all(node.edges is not None for node in ancestors([x._node]))
