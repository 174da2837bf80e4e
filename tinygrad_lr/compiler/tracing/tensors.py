"""Finds the tensors that a step uses, by watching it use them.

While a step is traced, three slots of Tensor are replaced by properties. The tracing thread sees a
tracer in `_array`, and each tensor from outside the step is noted when it is first touched. The
tensors themselves only ever hold real arrays, so nothing has to be undone afterwards.
"""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np

from ...autograd.watchers import Watcher
from ...backend import Array, Wrapper
from ...core.graph import Edge, Node
from ...core.mode import clock
from ...core.op import Op
from ...core.tensor import Tensor
from ..ir.program import Value
from .tracer import Trace, Tracer

SLOTS = {name: vars(Tensor)[name] for name in ("_array", "_node", "_grad")}
UNTOUCHED: Any = object()
one_at_a_time = threading.Lock()


@dataclass(eq=False)
class Outside:
    """A tensor that existed before the step, and what the step did with it."""

    tensor: Tensor
    array: Array
    node: Node | None
    tracer: Tracer
    value: Value
    grad_read: Tensor | None = UNTOUCHED  # its .grad as the step found it
    grad_written: Tensor | None = UNTOUCHED
    rebound: bool = False  # it was given another array, as by `p.data = ...`

    @property
    def written(self) -> bool:
        return self.tracer.value is not self.value

    @property
    def changed(self) -> bool:
        return self.written or self.rebound or self.grad_written is not UNTOUCHED


class Tensors(Watcher):
    """What each tensor holds during one trace. As a Watcher, it also gives the Values names."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.outside: dict[int, Outside] = {}
        self.held: dict[int, tuple[Array, Any]] = {}  # by tensor: its tracer, and a weak reference
        self.values: dict[int, Value] = {}  # by the time of a node
        self.start = next(clock)
        self.labelled = 0  # how many steps have been seen by `forward`

    def _meet(self, tensor: Tensor) -> Outside | None:
        if id(tensor) not in self.held:
            array, node = SLOTS["_array"].__get__(tensor), SLOTS["_node"].__get__(tensor)
            if isinstance(array, np.generic):
                SLOTS["_array"].__set__(tensor, array := np.asarray(array))
            if node is not None and node.hooks:
                self.trace.give_up("it uses a tensor that has a hook")
            tracer = self.trace.input(array)
            if isinstance(array, Wrapper):
                self.trace.give_up("it was called inside vmap")
            self.outside[id(tensor)] = Outside(tensor, array, node, tracer, tracer.value)
            self.held[id(tensor)] = (array if isinstance(array, Wrapper) else tracer, None)
            if node is not None:
                self.values[node.time] = tracer.value
        return self.outside.get(id(tensor))

    def get(self, name: str, tensor: Tensor) -> Any:
        outside = self._meet(tensor)
        if name == "_array":
            return self.held[id(tensor)][0]
        found = SLOTS[name].__get__(tensor)
        if name == "_grad" and outside and outside.grad_written is UNTOUCHED:
            outside.grad_read = found
        return found

    def set(self, name: str, tensor: Tensor, new: Any) -> None:
        if not _has(SLOTS["_array"], tensor):  # it is being made
            key, held = id(tensor), self.held
            held[key] = (None, weakref.ref(tensor, lambda _: held.pop(key)))
        outside = self._meet(tensor)
        if name == "_array":
            shown = new if getattr(new, "depth", 0) > 0 else self.trace.lift(new)
            self.held[id(tensor)] = (shown, self.held[id(tensor)][1])
            new = shown.base if isinstance(shown, Tracer) else shown
        elif outside and name == "_grad":
            outside.grad_written = new
        SLOTS[name].__set__(tensor, new)

    def value_of(self, tensor: Tensor) -> Value:
        """The Value that a tensor holds now."""
        return self.trace.read(self.get("_array", tensor))

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        thread = threading.get_ident()

        def watched(name: str, slot: Any) -> property:
            def choose(mine: Callable[..., Any], plain: Callable[..., Any]) -> Callable[..., Any]:
                return lambda *args: (
                    mine(name, *args) if threading.get_ident() == thread else plain(*args)
                )

            return property(choose(self.get, slot.__get__), choose(self.set, slot.__set__))

        with one_at_a_time, self:
            try:
                for name, slot in SLOTS.items():
                    setattr(Tensor, name, watched(name, slot))
                yield
            finally:
                for name, slot in SLOTS.items():
                    setattr(Tensor, name, slot)

    def forward(self, op: Op, args: tuple[Any, ...], result: Any) -> None:
        steps = self.trace.program.steps
        if isinstance(result, Tensor) and isinstance(result._array, Tracer):
            result._array.value.made_by = op.name
            if result._node is not None:
                self.values[result._node.time] = result._array.value
                for step in steps[self.labelled :]:  # a recorded op is never part of an update
                    if step.phase == "update":
                        step.phase = "forward"
        self.labelled = len(steps)

    def backward(self, node: Node, edge: Edge, grad: Array, raw: Array, share: Array) -> None:
        if node.time < self.start:
            self.trace.give_up("its backward pass goes into a graph from before the call")
        for gradient, of in ((grad, node), (share, edge[0])):
            if isinstance(gradient, Tracer):
                gradient.value.gradient_of = gradient.value.gradient_of or self.values.get(of.time)

    def name_variables(self, frame: FrameType) -> None:
        """Name Values after the local variables that hold them."""
        for name, local in frame.f_locals.items():
            tracer = self.held.get(id(local), (None,))[0]
            if isinstance(tracer, Tracer) and name.isidentifier():
                tracer.value.name = tracer.value.name or name


def _has(slot: Any, tensor: Tensor) -> bool:
    try:
        slot.__get__(tensor)
    except AttributeError:
        return False
    return True
