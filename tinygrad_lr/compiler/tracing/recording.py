"""One traced call of a step, and what it did to Python's side."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ... import backend
from ...autograd.watchers import Watcher
from ...backend import Array
from ...core.graph import Edge, Node, backpropagate
from ...core.mode import mode
from ...core.op import Op
from ...core.tensor import Tensor
from ...nn import Module
from ...optim import Optimizer
from ..guards.bodies import survey, tests_types
from ..guards.code import Names, is_standard, room_of
from ..guards.purity import is_tree, same
from ..guards.reach import Fact, Reach, is_large, reach
from .batches import is_batch, stand_ins
from .coverage import Coverage, Follower
from .tensors import Tensors, watchers_of
from .tracer import Trace

Arguments = tuple[tuple[Any, ...], dict[str, Any]]  # args and kwargs


def walk(x: Any) -> Iterator[Any]:
    """The containers of a tree, their keys, and all that is in them."""
    yield x
    if is_tree(x):
        for item in [*x, *x.values()] if isinstance(x, dict) else x:
            yield from walk(item)


class Recording(Watcher):
    """Calls `step.__wrapped__`, and looks at what it can reach before and after.

    With `batches`, the NumPy arrays among the arguments get stand-ins, and are inputs too. A
    `rehearsal` passes the arrays themselves, to find out whether the step could tell.
    """

    def __init__(self, step: Any, call: Arguments, batches: bool, rehearsal: bool) -> None:
        self.step, self.call, self.has_batches = step, call, batches or rehearsal
        self.coverage = Coverage()
        self.trace = Trace(getattr(step, "__name__", "step"), self.coverage)
        self.tensors = Tensors(self.trace)
        self.grad_mode, self.watchers = mode.recording, mode.watchers
        # Python state that it changed in a way we cannot repeat: a description, and an identity.
        self.changed: tuple[str, Any] | None = None
        self.stores: dict[Any, Any] = {}  # those that we can: the old value, by the fact's subject
        self.enrolled = 0  # how many of the objects in `before` have been looked at

        shown, self.batches = stand_ins(call, self.trace) if batches else (call, {})
        self.given, passed = list(walk(call))[1:], list(walk(shown))[1:]
        self.before = Reach(Names(), everything=True)
        self.result = self._run(step.__wrapped__, *shown)

        self.after = reach(self._start, self.coverage.names(self.before.names))
        if list(map(id, passed)) != list(map(id, walk(shown)))[1:]:
            self.changed = "an argument", None
        self._check()
        self._compare()
        if self.stores:  # what they hold is another tensor on each call
            self.after = reach(self._start, self.after.names, skip=self.stores)
        self._name_inputs()

    def _run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        try:
            self._start(self.before)
            self.before.add_names()
            self._enrol(self.given)
            with self.trace.running(), self, self.coverage.following(self):
                return function(*args, **kwargs)
        finally:
            self.tensors.release()

    def _start(self, found: Reach) -> None:
        """The roots of all that the step can see, but for the globals that it names."""
        dtypes, devices = backend.dtypes, backend.devices
        found.fact(dtypes, "attr", "default_float", dtypes.default_float, "the default dtype")
        found.fact(devices, "attr", "default", backend.get_default_device(), "the device")
        found.fact(self.step, "attr", "__wrapped__", self.step.__wrapped__, self.trace.program.name)
        for x in self.given:
            passed_in = is_tree(x) or (isinstance(x, Tensor) and not vars(x))
            passed_in |= self.has_batches and is_batch(x)
            found.add([(type(x) if passed_in else x, f"an argument of type {type(x).__name__}")])

    def _enrol(self, given: Iterable[Any] = ()) -> None:
        """Trace the tensors that have come into reach, before any code uses them."""
        found = (x for x, _ in itertools.islice(self.before.found.values(), self.enrolled, None))
        for x in [*found, *given]:
            if issubclass(type(x), Tensor):
                self.tensors.enrol(x)
        self.enrolled = len(self.before.found)

    # What the coverage and the engine tell it

    def knows(self, code: CodeType) -> bool:
        return id(code) in self.before.functions and not is_standard(code)

    def entering(self, code: CodeType, scope: dict[str, Any], room: str | None) -> Follower | None:
        if room is not None:
            self.before.names.add_ours(code, scope, room)
            return self.tensors.follower(code)
        self.before.names.add(code, scope)
        self.before.add_names()
        self._enrol()
        return None

    def on_line(self, frame: FrameType) -> None:
        if "_grad" in frame.f_code.co_names:
            self.tensors.read_all_grads()
        self.tensors.name_variables(frame)

    def forward(self, op: Op, args: tuple[Any, ...], result: Any) -> None:
        with self.coverage.paused():
            if id(op) not in self.before.names.ran:
                self.before.names.ran[id(op)] = op
                self.before.add_op(op)
                self.before.add([])
                self._enrol()
                for rule in op.rules.values() if op.built_in else ():
                    self._vet(rule.run)
            self.tensors.forward(op, args, result)

    def _vet(self, rule: Any) -> None:
        """A user's rule for a built-in op is called directly, so it would be given tracers."""
        if id(getattr(rule, "__code__", None)) in self.before.functions and tests_types(
            survey(rule)
        ):
            self.trace.give_up(f"the rule {rule.__name__} tests the type of its arrays")

    def backward(self, node: Node, edge: Edge, grad: Array, raw: Array, share: Array) -> None:
        self.tensors.backward(node, edge, grad, share)

    # Afterwards

    @property
    def went_backward(self) -> bool:
        return id(backpropagate.__code__) in self.before.names.ran

    def _check(self) -> None:
        """Give up unless all that ran was seen, and all that it could read can be checked."""
        give_up, after = self.trace.give_up, self.after
        if not self.coverage.complete:
            give_up("a debugger kept it from being followed")
        tensors = [x for x in (*after.objects(Tensor), *self.given) if isinstance(x, Tensor)]
        if any(x.watched != watchers_of(x.node) for x in self.tensors.outside.values()):
            give_up("it hangs a hook on a tensor from outside, or retains its gradient")
        if "grad_fn" in after.names.named and any(x.grad_fn for x in tensors):
            give_up("it looks at the graph from before the call")
        if self.went_backward and any(x._node and x._node.hooks for x in tensors):
            give_up("it uses a tensor that has a hook")
        if after.unknown:
            give_up(f"it uses {after.unknown[0]}, whose effects cannot be checked")
        for code, _, _ in self.coverage.lines.values():
            if id(code) not in after.functions and id(code) not in self.before.functions:
                where = f"{code.co_filename}:{code.co_firstlineno}"
                give_up(f"it calls {code.co_name} ({where}) in a way that cannot be checked")

    def _compare(self) -> None:
        """The facts that a replay will check must have been true before the step too."""
        if (mode.recording, mode.watchers) != (self.grad_mode, self.watchers):
            self.changed = "the grad mode", None
        for subject, fact in self.after.facts.items():
            old = self.before.facts.get(subject)
            if old is None:
                if not _is_news(fact):
                    continue
            elif same(old.value, fact.value) or (fact.kind == "rules" and old.value == fact.value):
                continue
            elif _is_repeatable(old, fact):
                self.stores[subject] = old.value
                continue
            self.changed = self.changed or (fact.path, subject)
        if any(
            not found.facts.keys().isdisjoint(self.stores) for found in self.trace.surveys.values()
        ):
            self.trace.give_up("it sets something that the body of an op reads")

    def could_take_stand_ins(self) -> bool:
        """Whether the step neither asks for exact types, nor keeps or returns a NumPy array."""
        kept = [x for x in self.after.objects(np.ndarray) if id(x) not in self.before.found]
        returned = [x for x in walk(self.result) if type(x) is np.ndarray]
        return not (kept or returned or self.after.finds([type]))

    def _name_inputs(self) -> None:
        """Name each input after its place in a model or optimizer, or else the way to it."""
        names = {key: path.rpartition(".")[2] for key, (_, path) in self.before.found.items()}
        for module in reversed(self.after.objects(Module)):
            for name, tensor in Module.state_dict(module, keep_vars=True).items():
                *path, last = name.split(".")
                names[id(tensor)] = "_".join([last, *path] if name[:1].isdigit() else [*path, last])
        for optimizer in self.after.objects(Optimizer):
            for parameter, entry in _items(vars(optimizer).get("state")):
                for key, x in _items(entry):
                    names[id(x)] = f"{key}_{names.get(id(parameter))}"
        outside = self.tensors.outside
        for key, x in outside.items():
            x.value.name = (names.get(key) if key in self.after.found else None) or x.value.name
            if x.grad_read and id(x.grad) in outside:
                outside[id(x.grad)].value.gradient_of = x.value


def _items(x: Any) -> Iterable[tuple[Any, Any]]:
    return x.items() if isinstance(x, dict) else ()  # a user's optimizer may keep anything


def _is_news(fact: Fact) -> bool:
    """Whether a fact that was not noted before the step shows that the step changed something.

    Which of our own functions and of a library's need a check is only known afterwards.
    """
    holder = fact.holder
    of_library = isinstance(holder, Op) or (type(holder) is ModuleType and is_large(holder))
    of_library |= type(holder) is FunctionType and room_of(holder.__code__) is not None
    return not of_library and fact.kind not in ("lacks", "rules") and not _is_empty(fact)


def _is_empty(fact: Fact) -> bool:
    return fact.kind == "keys" and not fact.value  # a new tensor has no attributes


def _is_repeatable(old: Fact, new: Fact) -> bool:
    """Whether a store put tensors in the place of tensors, or set a flag such as `training`."""
    on_instance = new.kind == "attr" and not isinstance(new.holder, type)
    plain = on_instance or (new.kind == "item" and type(new.holder) in (dict, list))
    values = [*walk(old.value), *walk(new.value)]
    kinds = set(map(type, values))
    marked = any(vars(x) for x in values if type(x) is Tensor)  # with attributes of its own
    return plain and not marked and (kinds <= {Tensor, tuple, type(None)} or kinds == {bool})
