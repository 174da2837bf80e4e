"""Watches the engine, and writes down what it did."""

import inspect
import linecache
import weakref
from collections.abc import Iterable
from types import FrameType
from typing import Any

import numpy as np

from ..autograd.anomaly import numbers
from ..autograd.gradients import gradients_of
from ..autograd.walks import ancestors
from ..autograd.watchers import Watcher
from ..backend import Array, owner, stretched_axes
from ..core import memory
from ..core.graph import Edge, Node, call_site
from ..core.mode import clock, mode
from ..core.op import Op
from ..core.sites import Site, describe_site, is_ours, locate
from ..core.tensor import Tensor, seed
from ..nn import Module
from .records import INFIX, Line, Share, Step, Value, places_of

SECOND_FORM = "tl.explain(fn, *args), where fn(*args) computes the loss and returns it"


class Recorder:
    """Keeps one Value for each tensor: by its node if it has one, and else by its identity."""

    def __init__(self) -> None:
        self.tracked: dict[int, Value] = {}  # by the time of the node, so as not to hold the graph
        self.untracked: dict[int, tuple[weakref.ref[Tensor], Value]] = {}
        self.saved: dict[int, tuple[Array, Value]] = {}  # constants that only the graph knows
        self.copies: dict[tuple[int, int], tuple[Array, Any]] = {}  # by id and time of last write
        self.sites: dict[Value, Site] = {}
        self.lines: dict[Site, Line] = {}

    def copy(self, value: Any) -> Any:
        """An array as it is now, on the host. Each is copied once, until it is written to."""
        if isinstance(value, list):
            return [self.copy(item) for item in value]
        if not hasattr(value, "dtype"):
            return value
        key = (id(value), _last_write(value))
        if key not in self.copies:
            self.copies[key] = (value, np.array(numbers(value)))  # held, so that its id stays its
        return self.copies[key][1]

    def find(self, tensor: Tensor) -> Value | None:
        """The Value of a tensor, if it took part."""
        if tensor._node is not None:
            return self.tracked.get(tensor._node.time)
        reference, value = self.untracked.get(id(tensor), (None, None))
        if reference and reference() is tensor:
            return value
        return self.saved.get(id(tensor._array), (None, None))[1]

    def of_node(self, node: Node) -> Value:
        """The Value of a node."""
        if node.time not in self.tracked:
            self.tracked[node.time] = value = Value(node.shape, True, node.time)
            if node.op is not None and node.site is not None:
                self.made_by(value, node.op.name, node.site)
                value.advice = node.op.hints.get("advice", "")
        return self.tracked[node.time]

    def of_tensor(self, tensor: Tensor) -> Value:
        """The Value of a tensor. A constant that has been overwritten becomes a new one."""
        array = self.copy(tensor._array)
        value = self.find(tensor) if tensor._node is None else self.of_node(tensor._node)
        if value is None or not (value.requires_grad or _same(value.array, array)):
            value = Value(tensor.shape, False, next(clock))
            self.untracked[id(tensor)] = (weakref.ref(tensor), value)
        if value.array is None:
            value.array = array
        return value

    def made_by(self, value: Value, op: str, site: Site) -> None:
        """Note which op made a value, and where."""
        if site not in self.lines:
            file, number = locate(site)
            self.lines[site] = Line(file, number, linecache.getline(file, number).strip())
        value.op, value.line, self.sites[value] = op, self.lines[site], site

    def read_graph(self, output: Tensor) -> list[Node]:
        """Take from the graph itself whatever no watcher saw being computed."""
        nodes = ancestors([output._node] if output._node else [])
        for node in nodes:
            if node.edges is None:
                raise RuntimeError(
                    f"backward() has already freed the values that {node} saved at "
                    f"{describe_site(node.site)}. Call explain before backward(), pass "
                    f"retain_graph=True to backward(), or use {SECOND_FORM} without calling "
                    "backward()."
                )
            value = self.of_node(node)
            if node.op is not None and not value.inputs:
                self._read_node(node, node.op, value)
        return nodes

    def _read_node(self, node: Node, op: Op, value: Value) -> None:
        """Rebuild an op's inputs from its edges and what its rules saved."""
        edges = node.edges or []
        known: dict[int, Any] = {rule.position: self.of_node(parent) for parent, rule, _ in edges}
        known[-1] = value  # a rule finds the op's output at place -1
        for _, rule, saved in edges:
            for name, item in zip(rule.needs, saved):
                if (place := places_of(op).get(name)) is None:
                    continue
                if hasattr(item, "dtype"):
                    if place not in known:
                        constant = Value(item.shape, False, next(clock))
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
        if tensor.requires_grad and _last_write(tensor._array) < used:
            self.of_tensor(tensor)


def _last_write(array: Array) -> int:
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
        inputs = {
            i: self.recorder.of_tensor(x) if isinstance(x, Tensor) else x
            for i, x in enumerate(args)
            if isinstance(x, (Tensor, str))
            or (x is not None and (i in op.rules or op.name in INFIX))
        }
        for output in result if isinstance(result, tuple) else (result,):
            if output._node is not None and not isinstance(result, tuple):
                for parent, rule, _ in output._node.edges or ():
                    inputs[rule.position] = self.recorder.of_node(parent)
            value = self._add(op.name, inputs, output)
            value.advice = op.hints.get("advice", "")
            if not value.requires_grad and any(x.requires_grad for x in value.parents):
                value.cut = "integer" if mode.recording else "no_grad"

    def detached(self, source: Tensor, result: Tensor) -> None:
        value = self._add("detach", {0: self.recorder.of_tensor(source)}, result)
        value.cut = "detach" if source.requires_grad else ""

    def _add(self, op: str, inputs: dict[int, Any], result: Tensor) -> Value:
        frames: list[FrameType] = []
        frame = inspect.currentframe()
        while frame is not None and frame is not self.caller:
            frames.insert(0, frame)
            frame = frame.f_back
        frames = [f for f in frames if f.f_code.co_name == "forward" or is_users(f)]
        # A frame that has returned still has its variables, and so the name of its last result.
        self.read_names([*frames, *(f for f in self.frames if f not in frames)])
        self.frames = frames
        owners = [f.f_locals.get("self") for f in frames if f.f_code.co_name == "forward"]
        modules = {id(owner): owner for owner in owners if isinstance(owner, Module)}
        self.modules |= modules
        value = self.recorder.of_tensor(result)
        self.recorder.made_by(value, op, call_site())
        value.inputs, value.scope = inputs, tuple(modules.values())
        return value

    def read_names(self, frames: Iterable[FrameType]) -> None:
        """Name values after the local variables that hold them now. The first name stays."""
        for frame in filter(is_users, frames):
            for name, tensor in frame.f_locals.items():
                if issubclass(type(tensor), Tensor) and name.isidentifier() and name != "_":
                    value = self.recorder.find(tensor)
                    if value is not None and not value.name:
                        value.name = name


def is_users(frame: FrameType) -> bool:
    """Whether a frame runs code from outside this package."""
    return not is_ours(frame.f_code)


class BackwardWatcher(Watcher):
    """Sees each rule that the engine's loop applies."""

    def __init__(self, recorder: Recorder, nodes: list[Node]) -> None:
        self.recorder, self.nodes = recorder, set(nodes)
        self.steps: list[Step] = []
        self.totals: dict[Node, Array] = {}

    def run(self, output: Tensor) -> list[Step]:
        """Drive the real backward pass. Asking for totals by node leaves every `.grad` alone."""
        if output._node is not None:
            with self:
                seeds = {output._node: seed(output, None, False)}
                found = gradients_of(self.nodes, seeds, retain_graph=True, create_graph=False)
            for node, grad in found.items():
                self.recorder.of_node(node).grad = self.recorder.copy(grad)
        return self.steps

    def backward(self, node: Node, edge: Edge, grad: Array, raw: Array, share: Array) -> None:
        if node not in self.nodes or node.op is None:
            return  # a pass within this one, such as that of a checkpoint
        parent, rule, saved = edge
        copy = self.recorder.copy
        output, input = self.recorder.of_node(node), self.recorder.of_node(parent)
        if not self.steps or self.steps[-1].output is not output:
            self.steps.append(Step(len(self.steps) + 1, node.op, output, copy(grad)))
        step, before = self.steps[-1], self.totals.get(parent)
        self.totals[parent] = total = share if before is None else before + share
        axes = stretched_axes(parent.shape, raw.shape) or ()
        needs = {name: copy(item) for name, item in zip(rule.needs, saved)}
        sent = Share(
            step, input, rule, needs, copy(raw), axes, copy(share), copy(before), copy(total)
        )
        step.shares.append(sent)
        input.uses.append(sent)
