"""Watches the engine, and writes down what it did."""

import functools
import inspect
import itertools
import linecache
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np

from ..autograd.anomaly import numbers
from ..autograd.gradients import gradients_of
from ..autograd.walks import ancestors
from ..autograd.watchers import Watcher
from ..backend import Array, is_array, owner, stretched_axes
from ..core import memory
from ..core.graph import Edge, Node, call_site
from ..core.mode import clock
from ..core.op import Op
from ..core.sites import Site, describe_site, is_ours, locate
from ..core.tensor import Tensor, seed
from ..nn import Module
from ..ops.several import BUNDLE, Fork
from .records import INFIX, Line, Share, Snapshot, Step, places_of
from .rules import Written

SECOND_FORM = "tl.explain(fn, *args), where fn(*args) computes the loss and returns it"


class Recorder:
    """Keeps one Snapshot for each tensor: by its node if it has one, and else by its identity."""

    def __init__(self) -> None:
        self.tracked: dict[
            int, Snapshot
        ] = {}  # by the time of the node, so as not to hold the graph
        self.untracked: dict[int, tuple[weakref.ref[Tensor], Snapshot]] = {}
        self.saved: dict[int, tuple[Array, Snapshot]] = {}  # constants that only the graph knows
        self.copies: dict[tuple[int, int], tuple[Array, Any]] = {}  # by id and time of last write
        self.keepers: dict[Snapshot, Callable[[], Tensor | None]] = {}  # whose .grad each one has
        self.sites: dict[Snapshot, Site] = {}

    def copy(self, value: Any) -> Any:
        """An array as it is now, on the host. Each is copied once, until it is written to."""
        if type(value) in (list, tuple):
            return type(value)(map(self.copy, value))
        if isinstance(value, Tensor):  # as under create_graph
            value = value._array
        if not is_array(value):
            return value
        key = (id(value), last_write(value))
        if key not in self.copies:
            self.copies[key] = (value, np.array(numbers(value)))  # held, so that its id stays its
        return self.copies[key][1]

    def find(self, tensor: Tensor) -> Snapshot | None:
        """The Snapshot of a tensor, if it took part."""
        if tensor._node is not None:
            return self.tracked.get(tensor._node.time)
        reference, value = self.untracked.get(id(tensor), (None, None))
        if reference and reference() is tensor:
            return value
        return self.saved.get(id(tensor._array), (None, None))[1]

    def of_node(self, node: Node) -> Snapshot:
        """The Snapshot of a node."""
        if node.time not in self.tracked:
            self.tracked[node.time] = value = Snapshot(node.shape, True, node.time)
            if node.op is not None:
                self.made_by(value, node.op, node.site)
            elif node.keeper:
                self.keepers[value] = node.keeper
        return self.tracked[node.time]

    def leaves(self) -> list[tuple[Snapshot, Tensor]]:
        """The leaves that require grad and are still alive."""
        found = [(value, keeper()) for value, keeper in self.keepers.items()]
        return [(value, tensor) for value, tensor in found if tensor is not None]

    def of_tensor(self, tensor: Tensor) -> Snapshot:
        """The Snapshot of a tensor. A constant that has been overwritten becomes a new one."""
        array = self.copy(tensor._array)
        value = self.find(tensor) if tensor._node is None else self.of_node(tensor._node)
        if value is None or not (value.requires_grad or _same(value.array, array)):
            value = Snapshot(tensor.shape, False, next(clock))
            self.untracked[id(tensor)] = (weakref.ref(tensor), value)
        if value.array is None:
            value.array = array
        return value

    def made_by(self, value: Snapshot, op: Op | None, site: Site | None) -> None:
        """Note which op made a value, and where. No op stands for `detach`."""
        value.op, value.operation = op.name if op else "detach", op
        if site is not None:
            value.line, self.sites[value] = line_at(site), site

    def add_call(
        self, op: Op | None, args: tuple[Any, ...], result: Any, site: Site | None
    ) -> list[Snapshot]:
        """Note that an op has run, and return the values that it made."""
        given = tuple(self.of_tensor(x) if isinstance(x, Tensor) else x for x in args)
        shown = op.rules if op and op.name not in INFIX else range(len(args))
        inputs = {
            i: x
            for i, x in enumerate(given)
            if isinstance(x, (Snapshot, str)) or (x is not None and i in shown)
        }
        several = isinstance(result, tuple)
        made = [self.of_tensor(x) for x in (result if several else (result,))]
        for part, value in enumerate(made):
            self.made_by(value, op, site)
            value.inputs, value.part = inputs, part if several else None
            value.arguments = given if op and "written_as" not in op.hints else None
            if not value.requires_grad and any(x.requires_grad for x in value.parents):
                is_float = value.array.dtype.kind == "f"
                value.cut = "detach" if op is None else "no_grad" if is_float else "integer"
        return made

    def read_names(self, frames: Iterable[FrameType]) -> None:
        """Name values after the local variables that hold them now. The first name stays."""
        for frame in filter(is_users, frames):
            for name, tensor in frame.f_locals.items():
                if issubclass(type(tensor), Tensor) and name.isidentifier() and name != "_":
                    value = self.find(tensor)
                    if value is not None and not value.name:
                        value.name = name

    def read_graph(self, output: Tensor) -> list[Node]:
        """Take from the graph itself whatever no watcher saw being computed."""
        nodes = ancestors([output._node] if output._node else [])
        for node in nodes:
            if node.edges is None:
                raise RuntimeError(
                    f"backward() has already freed the values that {node} saved at "
                    f"{describe_site(node.site)}. Call explain before backward(), pass "
                    f"retain_graph=True to backward(), or use {SECOND_FORM}."
                )
        nodes = [node for node in nodes if not isinstance(node, Fork)]
        for node in nodes:
            value = self.of_node(node)
            if node.op is not None and not value.inputs:
                self._read_node(node, node.op, value)
        return nodes

    def _read_node(self, node: Node, op: Op, value: Snapshot) -> None:
        """Rebuild an op's inputs from its edges and what its rules saved."""
        edges = node.edges or []
        if edges[0][1] is BUNDLE:  # one of several outputs: the op's edges are those of its fork
            [(fork, _, (value.part,))] = edges
            edges = fork.edges or []
        known: dict[int, Any] = {rule.position: self.of_node(parent) for parent, rule, _ in edges}
        known[-1] = value  # a rule finds the op's output at place -1
        for _, rule, saved in edges:
            for name, item in zip(rule.needs, saved):
                if (place := places_of(op).get(name)) is None:
                    continue
                if place == -1 and value.part is not None:
                    item = item[value.part]
                if is_array(item):
                    if place not in known:
                        constant = Snapshot(item.shape, False, next(clock))
                        known[place] = self.saved.setdefault(id(item), (item, constant))[1]
                    known[place].array = self.copy(item)
                elif place in op.rules:
                    known[place] = item
        required = [i for i in op.rules if op.defaults[i] is inspect.Parameter.empty]
        # The graph keeps no more than it needs, so `...` stands for an input that is gone.
        inputs = dict.fromkeys(required, ...) | known
        value.inputs = {i: x for i, x in inputs.items() if i >= 0 and x is not None}
        for parent, _, _ in edges:
            if parent.keeper and (tensor := parent.keeper()) is not None:
                self.add_array(tensor, node.time)

    def add_array(self, tensor: Tensor, used: int) -> None:
        """Take a value from a tensor that is still alive, unless it has changed since `used`."""
        if tensor.requires_grad and last_write(tensor._array) < used:
            self.of_tensor(tensor)


@functools.lru_cache(4096)
def line_at(site: Site) -> Line:
    """The line of the program that a site is in."""
    file, number = locate(site)
    return Line(file, number, linecache.getline(file, number).strip())


def last_write(array: Array) -> int:
    """The time of the last write to an array's memory."""
    return memory.writes.get(owner(array), [-1])[0]


def _same(old: Any, new: Any) -> bool:
    return old is new or np.array_equal(old, new, equal_nan=True)


class ForwardWatcher(Watcher):
    """Sees each op that a function runs, with the variables and modules around it."""

    def __init__(self, recorder: Recorder, caller: FrameType) -> None:
        self.recorder, self.caller = recorder, caller
        self.frames: list[FrameType] = []  # those of the last op, outermost first
        self.modules: dict[int, Module] = {}

    def forward(self, op: Op, args: tuple[Any, ...], result: Any) -> None:
        self._add(op, args, result)

    def detached(self, source: Tensor, result: Tensor) -> None:
        self._add(None, (source,), result)

    def backward_begins(self, outputs: Sequence[Tensor]) -> None:
        raise BackwardReached(outputs[0])

    def stepping(self, optimizer: Any) -> None:
        raise RuntimeError(
            "explain changes no weights, and this function calls optimizer.step() before any "
            "backward(): give it one that returns the loss, or calls backward() first"
        )

    def _add(self, op: Op | None, args: tuple[Any, ...], result: Any) -> None:
        frames = [*itertools.takewhile(lambda f: f is not self.caller, callers())][::-1]
        frames = [f for f in frames if f.f_code.co_name == "forward" or is_users(f)]
        owners = [f.f_locals.get("self") for f in frames if f.f_code.co_name == "forward"]
        modules = {id(owner): owner for owner in owners if isinstance(owner, Module)}
        self.modules |= modules
        for value in self.recorder.add_call(op, args, result, call_site()):
            value.scope = tuple(modules.values())
        # A frame that has returned still has its variables, and so the name of its last result.
        self.recorder.read_names([*frames, *(f for f in self.frames if f not in frames)])
        self.frames = frames


class BackwardReached(BaseException):
    """Ends a function at its backward(), which `except Exception` must not prevent."""


def callers() -> Iterator[FrameType]:
    """The frames of the functions that are running, innermost first."""
    frame = inspect.currentframe()
    frame = frame and frame.f_back
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_users(frame: FrameType) -> bool:
    """Whether a frame runs code from outside this package."""
    return not is_ours(frame.f_code)


class BackwardWatcher(Watcher):
    """Sees each rule that the engine's loop applies."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.steps: dict[Node, Step] = {}
        self.outputs: dict[Node, list[Snapshot]] = {}  # of each fork, those that got a gradient

    def run(self, output: Tensor, nodes: list[Node]) -> None:
        """Drive the real backward pass. Asking for totals by node leaves every `.grad` alone."""
        if output._node is not None:
            with self:
                seeds = {output._node: seed(output, None, False)}
                found = gradients_of(set(nodes), seeds, retain_graph=True, create_graph=False)
            for node in nodes:
                self.recorder.of_node(node).grad = self.recorder.copy(found.get(node))

    def backward(self, node: Node, edge: Edge, grad: Array, raw: Array, share: Array) -> None:
        parent, rule, saved = edge
        copy = self.recorder.copy
        if output := self.recorder.tracked.get(node.time):
            output.grad = copy(grad)
        outputs = [output] if output else self.outputs.get(node)
        if outputs is None or node.op is None:
            return  # a pass within this one, such as that of a checkpoint
        if rule is BUNDLE:
            self.outputs[parent] = outputs + self.outputs.get(parent, [])  # the newest comes first
            return
        if node not in self.steps:
            self.steps[node] = Step(len(self.steps) + 1, node.op, outputs)
        step, input = self.steps[node], self.recorder.of_node(parent)
        written = Written(node.op, rule, copy(grad), dict(zip(rule.needs, copy(saved))))
        axes = stretched_axes(parent.shape, raw.shape) or ()
        before, part = input.uses[-1].total if input.uses else None, copy(share)
        with np.errstate(all="ignore"):
            input.grad = part if before is None else np.asarray(before + part)
        sent = Share(step, input, written, copy(raw), axes, part, before, input.grad)
        step.shares.append(sent)
        input.uses.append(sent)
