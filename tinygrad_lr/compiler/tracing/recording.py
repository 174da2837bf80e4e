"""One traced call of a step, and what it did to Python's side."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ... import backend
from ...backend import dtypes
from ...core.mode import mode
from ...core.tensor import Tensor
from ...nn import Module
from ...optim import Optimizer
from ..guards.code import Coverage, Names
from ..guards.purity import same
from ..guards.reach import Fact, Reach
from ..guards.replay import is_tree
from ..ir.program import Value
from .tensors import Tensors
from .tracer import Trace

CAN_FAIL = ("take", "scatter", "check_range", "opaque", "inv", "solve", "cholesky", "linalg")


def walk(x: Any) -> Iterator[Any]:
    """The containers of a tree, their keys, and all that is in them."""
    yield x
    if is_tree(x):
        for item in [*x, *x.values()] if isinstance(x, dict) else x:
            yield from walk(item)


class Recording:
    """Calls the step, and looks at what it can reach before and after."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.coverage = Coverage()
        self.trace = Trace(getattr(function, "__name__", "step"), self.coverage)
        self.tensors = Tensors(self.trace)
        self.grad_mode = mode.recording
        # Python state that it changed in a way we cannot repeat: a description, and an identity.
        self.changed: tuple[str, Any] | None = None
        self.stores: dict[Any, Any] = {}  # those that we can: the old value, by the fact's subject

        given = list(walk((args, kwargs)))[1:]
        self.before = self._reach(given, Reach(Names(), everything=True))
        self.coverage.on_new_code = self._snapshot_globals
        self.coverage.on_line = self.tensors.name_variables
        with self.trace.running(), self.tensors.watching(), self.coverage.following():
            self.result = function(*args, **kwargs)

        self.after = self._reach(given, Reach(self.coverage.names()))
        self.coverage.lines.clear()  # what follows is not about any one line
        if list(map(id, given)) != list(map(id, walk((args, kwargs))))[1:]:
            self.changed = "an argument", None
        self._compare()
        if self.stores:  # what they hold is another tensor on each call
            self.after = self._reach(given, Reach(self.after.names, skip=self.stores))
        self._name_inputs()

    def _snapshot_globals(self, code: Any, scope: dict[str, Any]) -> None:
        self.before.names.add(code, scope)
        self.before.add_globals()

    def _reach(self, given: list[Any], reach: Reach) -> Reach:
        reach.fact(dtypes, "attr", "default_float", dtypes.default_float, "the default dtype")
        reach.fact(backend.devices, "attr", "default", backend.get_default_device(), "the device")
        reach.add(self.function, self.trace.program.name)
        for x in given:
            if not is_tree(x) and (not isinstance(x, Tensor) or vars(x)):
                reach.add(x, f"an argument of type {type(x).__name__}")
        reach.add_globals()
        return reach

    def _compare(self) -> None:
        """The facts that a replay will check must have been true before the step too."""
        if self.after.unknown:
            self.trace.give_up(f"it uses {self.after.unknown[0]}, whose effects cannot be checked")
        if self.after.names.catches and any(map(_can_fail, self.trace.program.all_steps())):
            self.trace.give_up("it has a try block, and calls that may fail on other values")
        if self.after.names.methods & {"get_state", "initial_seed"}:
            self.trace.give_up("it reads the state of a random generator")
        if mode.recording != self.grad_mode:
            self.changed = "the grad mode", None
        for subject, fact in self.after.facts.items():
            old = self.before.facts.get(subject)
            if old is not None and same(old.value, fact.value):
                continue
            if old is not None and _is_repeatable(old, fact):
                self.stores[subject] = old.value
                continue
            empty = old is None and fact.kind == "len" and fact.value == 0
            if not empty:  # a new tensor has no attributes, and that is no change
                self.changed = self.changed or (fact.path, subject)

    def _name_inputs(self) -> None:
        """Name each input after its place in a model or optimizer, or else the way to it."""
        names = {key: path.rpartition(".")[2] for key, (_, path) in self.before.found.items()}
        found = [x for x, _ in self.after.found.values()]
        for module in reversed([x for x in found if isinstance(x, Module)]):
            for name, tensor in Module.state_dict(module, keep_vars=True).items():
                *path, last = name.split(".")
                names[id(tensor)] = "_".join([last, *path] if name[:1].isdigit() else [*path, last])
        for optimizer in [x for x in found if isinstance(x, Optimizer)]:
            for parameter, entry in _items(vars(optimizer).get("state")):
                for key, x in _items(entry):
                    names[id(x)] = f"{key}_{names.get(id(parameter))}"
        outside = self.tensors.outside
        for key, x in outside.items():
            x.value.name = (names.get(key) if key in self.after.found else None) or x.value.name
            if id(x.grad_read) in outside:
                outside[id(x.grad_read)].value.gradient_of = x.value

    def drop_graphs(self) -> None:
        """Make this call's results like a replay's, which have no graph behind them."""
        for x in walk(self.result):
            if isinstance(x, Tensor) and id(x) not in self.tensors.outside and x.grad_fn:
                x.detach_()


def _items(x: Any) -> Iterable[tuple[Any, Any]]:
    return x.items() if isinstance(x, dict) else ()  # a user's optimizer may keep anything


def _can_fail(step: Value) -> bool:
    return getattr(step.function, "__name__", None) in CAN_FAIL


def _is_repeatable(old: Fact, new: Fact) -> bool:
    """Whether a store put tensors in the place of tensors, or set a flag such as `training`."""
    plain = new.kind == "attr" or (new.kind == "item" and type(new.holder) in (dict, list))
    values = [*walk(old.value), *walk(new.value)]
    kinds = set(map(type, values))
    marked = any(vars(x) for x in values if type(x) is Tensor)  # with attributes of its own
    return plain and not marked and (kinds <= {Tensor, tuple, type(None)} or kinds == {bool})
