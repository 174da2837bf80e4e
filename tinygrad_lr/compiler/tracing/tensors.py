"""What a step does to tensors: which arrays they hold, and whose `.grad` it reads or sets.

While a step is traced, the tensors that it can reach or that it makes hold tracers, just as they
hold batched arrays inside `vmap`. No other tensor is touched, and `release` puts the arrays back.
"""

import functools
import weakref
from collections import Counter
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from ...autograd.walks import ancestors
from ...backend import Array, Wrapper
from ...backend.trees import leaves, tree_map
from ...core.graph import Edge, Node
from ...core.mode import clock
from ...core.op import Op
from ...core.tensor import Tensor, wrap
from ...views.links import views_of
from ..guards.code import by_line
from ..ir.program import Value
from .coverage import Follower
from .tracer import Trace, Tracer, real

# Instructions that read no gradient. From Python 3.15, None is a "common constant".
SIMPLE = ("LOAD_CONST", "LOAD_COMMON", "LOAD_FAST", "STORE_ATTR", "JUMP", "RETURN", "EXTENDED")


@dataclass(eq=False)
class Outside:
    """A tensor that existed before the step, as it was then, and what the step did with it."""

    tensor: Tensor
    array: Array
    node: Node | None
    grad: Tensor | None
    tracer: Tracer
    value: Value
    watched: Any  # what `watchers_of` said of its node
    grad_read: bool = False
    grad_set_at: int | None = None  # if it was set before any read: how many steps had run
    rebound: bool = False  # it was given another array, as by `p.data = ...`

    @property
    def written(self) -> bool:
        return self.tracer.value is not self.value

    @property
    def grad_written(self) -> bool:
        return self.grad_set_at is not None or self.tensor._grad is not self.grad

    @property
    def changed(self) -> bool:
        return self.written or self.rebound or self.grad_written


class Tensors:
    """What each tensor holds during one trace. It also gives the Values names."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.outside: dict[int, Outside] = {}
        self.ways: Counter[int] = Counter()  # by which each of those was reached
        self.made: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self.held: dict[int, Array] = {}  # by tensor: what it held when it was released
        self.graph: dict[Node, list[Edge]] = {}  # and what the nodes that were left had saved
        self.values: dict[int, Value] = {}  # by the time of a node
        self.start = next(clock)
        self.labelled = 0  # how many steps have been seen by `forward`

    def enrol(self, tensor: Tensor) -> None:
        """Give a tracer to a tensor from outside, and to those that it leads to."""
        waiting = [tensor]
        while waiting:
            x = waiting.pop()
            self.ways[id(x)] += 1
            if id(x) in self.outside or id(x) in self.made:
                continue
            if isinstance(array := real(x._array), Wrapper):
                self.trace.give_up("it was called inside vmap")
                continue
            tracer = Tracer(array, Value(array.shape, array.dtype), self.trace)
            self.outside[id(x)] = Outside(
                x, array, x._node, x._grad, tracer, tracer.value, watchers_of(x._node)
            )
            x._array = tracer
            if x._node is not None:
                self.values[x._node.time] = tracer.value
            waiting += [
                other for other in (x._grad, x._alias and x._alias.root) if other is not None
            ]

    def release(self) -> None:
        """Leave real arrays in every tensor, and in the graph behind it."""
        known = [*(x.tensor for x in self.outside.values()), *self.made.values()]
        for tensor in known:
            self.held[id(tensor)], tensor._array = tensor._array, real(tensor._array)
        for key, x in self.outside.items():
            x.rebound = self.held[key] is not x.tracer
            # A write derives the views again, even those that the step cannot reach.
            for view in views_of(x.tensor) if x.tensor._alias and (x.written or x.rebound) else ():
                view._array = real(view._array)
        for node in ancestors([x._node for x in known if x._node], self.start):
            if node.time > self.start and isinstance(node.edges, list):
                self.graph[node] = _give_back(node)

    def value_of(self, tensor: Tensor) -> Value:
        """The Value that a tensor was left with."""
        return self.trace.read(self.trace.lift(self.held[id(tensor)]))

    # Python has no hook on an attribute, so these follow the few functions of ours that matter.

    def follower(self, code: CodeType) -> Follower | None:
        """What is to follow the lines of a function of ours, if anything."""
        if code is wrap.__code__ or (code.co_name == "__init__" and "_array" in code.co_names):
            return self._on_birth
        return (
            functools.partial(self._on_grad, _grad_uses(code)) if "_grad" in code.co_names else None
        )

    def _on_birth(self, frame: FrameType, event: str, result: Any) -> None:
        tensor = frame.f_locals.get("self", result) if event == "return" else None
        if isinstance(tensor, Tensor) and hasattr(tensor, "_array"):
            self.made[id(tensor)] = tensor
            if getattr(tensor._array, "depth", 0) == 0:
                tensor._array = (self.trace.lift if self.trace.is_live else real)(tensor._array)

    def _on_grad(self, uses: dict[Any, Any], frame: FrameType, event: str, arg: Any) -> None:
        for variable, sets in uses.get(frame.f_lineno, ()) if event == "line" else ():
            if variable is None:
                self.read_all_grads()
            elif x := self.outside.get(id(frame.f_locals.get(variable))):
                if x.grad_set_at is None and sets:
                    x.grad_set_at = len(self.trace.program.steps)
                    self._let_go_of_grad(x)
                x.grad_read |= x.grad_set_at is None

    def _let_go_of_grad(self, x: Outside) -> None:
        """An old gradient that the step has no other way to is freed as early as it is eagerly."""
        if x.grad is not None and not x.grad_read and self.ways[id(x.grad)] == 1:
            del self.ways[id(x.grad)]
            x.grad._array, x.grad = self.outside.pop(id(x.grad)).array, None

    def read_all_grads(self) -> None:
        for x in self.outside.values():
            x.grad_read |= x.grad_set_at is None

    def forward(self, op: Op, args: tuple[Any, ...], result: Any) -> None:
        if any(id(x) not in self.outside and id(x) not in self.made for x in _tensors(args)):
            self.trace.give_up("it uses a tensor only by way of a view of it, or a cache")
        steps = self.trace.program.steps
        for x in _tensors(result):
            if self.trace.obstacle and x._node is not None and isinstance(x._node.edges, list):
                _give_back(x._node)  # the rest of the step is plain eager code
            if isinstance(x._array, Tracer):
                x._array.value.made_by = op.name
                if x._node is not None:
                    self.values[x._node.time] = x._array.value
                    for step in steps[self.labelled :]:  # a recorded op is never part of an update
                        step.phase = "forward" if step.phase == "update" else step.phase
        self.labelled = len(steps)

    def backward(self, node: Node, edge: Edge, grad: Array, share: Array) -> None:
        if node.time < self.start:
            self.trace.give_up("its backward pass goes into a graph from before the call")
        for gradient, of in ((grad, node), (share, edge[0])):
            if isinstance(gradient, Tracer):
                gradient.value.gradient_of = gradient.value.gradient_of or self.values.get(of.time)

    def name_variables(self, frame: FrameType) -> None:
        """Name Values after the local variables that hold them."""
        for name, local in frame.f_locals.items():
            known = id(local) in self.outside or id(local) in self.made
            tracer = local._array if known else local
            if issubclass(type(tracer), Tracer) and name.isidentifier():
                tracer.value.name = tracer.value.name or name


def watchers_of(node: Node | None) -> Any:
    """The hooks on a node, and whose `.grad` it fills."""
    return node and (list(node.hooks or ()), id(node.keeper))


def _give_back(node: Node) -> list[Edge]:
    """Put real arrays in what a node saved. Returns its edges as they were."""
    edges: Any = node.edges
    before = list.copy(edges)
    edges[:] = [(x, rule, tree_map(real, saved)) for x, rule, saved in before]
    return before


def _tensors(tree: Any) -> list[Tensor]:
    return [x for x in leaves(tree) if isinstance(x, Tensor)]


@functools.cache
def _grad_uses(code: CodeType) -> dict[int | None, list[tuple[str | None, bool]]]:
    """For each line, whose `_grad` it uses, and whether it does nothing but set it.

    The tensor is given by its local variable. If that cannot be told, it is None: any tensor.
    """
    uses: dict[int | None, list[tuple[str | None, bool]]] = {}
    for line, instructions in by_line(code).items():
        assigned = [x.argval for x in instructions if x.opname.startswith("STORE_FAST")]
        simple = all(x.opname.startswith(SIMPLE) for x in instructions)
        for before, x in zip([None, *instructions], instructions):
            if x.argval == "_grad":
                local = before and before.opname.startswith(("LOAD_FAST", "LOAD_DEREF"))
                variable = leaves(before.argval)[-1] if before and local else None
                known = variable not in leaves(assigned)
                uses.setdefault(line, []).append((variable if known else None, simple))
    return uses
