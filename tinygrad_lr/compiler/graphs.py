"""A compiled forward pass, as one node of the ordinary graph.

The forward program also returns the values that the traced call's graph saved. To go backward, a
copy of that graph is built around them and the engine's own pass runs on it: traced and compiled
like any step, or as it is when higher derivatives are wanted.
"""

import copy
import functools
import itertools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from .. import backend
from ..autograd.gradients import gradients_of
from ..autograd.walks import ancestors
from ..backend import Array, Wrapper, is_array, owner
from ..backend.dispatch import VIEWS
from ..backend.trees import leaves, tree_map
from ..core.graph import Edge, Node
from ..core.mode import clock, mode
from ..core.op import Op
from ..core.rules import Rule
from ..core.tensor import Tensor, wrap
from ..ops.several import Fork, JointRule, SharedWork
from ..ops.shapes import inverse_order
from ..views.borrowed import safe_to_keep
from .function import Jitted
from .guards.planning import Plan
from .guards.purity import is_constant
from .ir.program import Value
from .tracing.tracer import Tracer


class BackwardPlan(Plan):
    title = "tl.compile"


class ForwardPlan(Plan):
    """A plan whose new tensors stay in the graph."""

    title = "tl.compile"

    def __init__(self, *args: Any) -> None:
        self.linked: dict[Tensor, str] = {}  # each tensor that gets a node, and its array's code
        super().__init__(*args)

    def node_code(self, x: Tensor, array: str) -> str:
        self.linked[x] = array
        return f"nodes[{len(self.linked) - 1}]"

    def settle_graph(self) -> None:
        if not self.linked:
            return
        sources = {x.tensor._node: x for x in self.inputs if x.tensor._node is not None}
        nodes = ancestors([x._node for x in self.linked if x._node], self.tensors.start)
        reached, inner = [x for x in nodes if x in sources], [x for x in nodes if x not in sources]
        if obstacle := self._obstacle(inner):
            self.trace.give_up(obstacle)
            return
        graph = Graph(self, reached, inner)
        inputs = [f"{self.replay.places[id(sources[x].tensor)]}._node, " for x in reached]
        saved = [f"{self._saved(value, graph.blocks[value])}, " for value in graph.blocks]
        results = [f"{array}, " for array in self.linked.values()]
        link = self.replay.name(graph.link, f"<a graph of {[node.op for node in nodes]}>")
        arguments = ", ".join(f"({''.join(items)})" for items in (results, inputs, saved))
        self.replay.effects.insert(self.switches, f"nodes = {link}({arguments})")

    def _obstacle(self, nodes: list[Node]) -> str | None:
        """Why these nodes could not be copied, if they could not."""
        for node in nodes:
            if node.time < self.tensors.start or (node.op and node not in self.tensors.graph):
                return "its result hangs on a graph from before the call, or one that was freed"
            watched = node.keeper and node.keeper() is not None and node.op is not None
            if watched or (node.hooks and not isinstance(node, Fork)):
                return "it retains a gradient or registers a hook"
            if node.op is None and any(x._node is node for x in self.made):
                return "it returns or keeps a new leaf"
            saved = leaves([values for _, _, values in self.tensors.graph.get(node, ())])
            if node.op and not all(map(_can_be_copied, saved)):
                return f"{node.op.name} keeps Python objects for its backward pass"
        return None

    def _saved(self, value: Value, blocks: set[int]) -> str:
        """Code for a saved value. It shares memory with a tensor only if it did in the graph."""
        code = self.memory.get((min(blocks), value)) if len(blocks) == 1 else None
        code = f"{self.replay.name(safe_to_keep)}({code})" if code else self.output(value)
        order = self.trace.orders.get(value)  # so that the backward program reads it where it lies
        return code if order is None else f"{code}.transpose({order})"

    def repeats(self) -> bool:
        return not self.linked and super().repeats()  # each run needs a node of its own

    def align_first_call(self) -> None:
        """The first call's results keep the graph that it really made."""


def _can_be_copied(x: Any) -> bool:
    return is_array(x) or is_constant(x) or (type(x) is FunctionType and not x.__closure__)


class Graph:
    """The graph that a traced call left, with a `Saved` in the place of each saved array.

    Nodes are known by number, the sources first, so that the call's own graph can be freed.
    """

    def __init__(self, plan: ForwardPlan, sources: list[Node], nodes: list[Node]) -> None:
        numbers = {node: i for i, node in enumerate([*sources, *nodes])}
        outputs = [x._node for x in plan.linked if x._node]
        self.blocks: dict[Value, set[int]] = {}  # what to save, and the memory that it stands for
        self.sources, self.ends = list(map(Node, sources)), [numbers[x] for x in outputs]
        self.blanks = [self._blank(x, plan.tensors.graph.get(x, []), numbers) for x in nodes]
        self.op = CompiledOp(plan.program.name, _share_saved_values(outputs, plan.tensors.start))
        self.rules = [
            JointRule(_backward, _backward, ("call", "values"), "inputs", i, i)
            for i in range(len(sources))
        ]
        rules = {rule.function for blank in self.blanks for _, rule, _ in blank.edges}
        backward = functools.partial(_traceable, self, tuple(rules))
        self.backward = Jitted(backward, plan.recording.step._cache.empty(BackwardPlan))
        vars(self.backward)["__name__"] = f"the backward pass of {plan.program.name}"

    def _blank(self, node: Node, edges: list[Edge], numbers: dict[Node, int]) -> "Blank":
        blank = copy.copy(node)
        blank.edges = blank.keeper = None
        recipes = [(numbers[x], rule, tree_map(self._recipe, saved)) for x, rule, saved in edges]
        forked = {i: x() for i, x in node.nodes.items()} if isinstance(node, Fork) else {}
        outputs = {i: numbers[x] for i, x in forked.items() if x in numbers}
        return Blank(blank, type(node.edges), recipes, outputs)

    def _recipe(self, x: Any) -> Any:
        """For a saved tracer, the views that lead to it from a value that has to be saved."""
        if not isinstance(x, Tracer):
            return x
        value = x.value
        steps: list[tuple[Any, ...]] = []
        while value.function in VIEWS or value.function is backend.copy:
            value, steps = value.args[0], [(value.function, *value.args[1:]), *steps]
        if value.array is not None:
            return x.base.copy()
        if order := x.trace.orders.get(value):
            steps.insert(0, (np.transpose, inverse_order(order)))
        self.blocks.setdefault(value, set()).add(owner(x.base))
        return Saved(list(self.blocks).index(value), steps)

    def link(self, results: Sequence[Array], inputs: Sequence[Node], saved: Any) -> list[Any]:
        """A node for each result of a replay."""
        call = Invocation(self, inputs)
        edges = Edges(zip(inputs, self.rules, itertools.repeat((call, saved))))
        if len(results) == 1:
            return [Node(results[0], self.op, edges)]
        fork = Fork(results, self.op, edges)
        fork.hooks = {"used": call.note_used, **(fork.hooks or {})}
        return [x._node for x in fork.outputs(results)]

    def run(
        self, seeds: dict[int, Array], saved: list[Array], inputs: Sequence[Node] | None = None
    ) -> list[Array | None]:
        """The inputs' gradients. Given their nodes too, the pass is recorded."""
        if inputs is None:
            wanted = list(map(Node, self.sources))
        else:  # the pass ends one step short of them, as their hooks are for the outer pass
            wanted = [Node(x, self.op, [(x, PASS_ON, ())]) for x in inputs]
        nodes = [*wanted, *(copy.copy(blank.node) for blank in self.blanks)]
        fill = functools.partial(_filled, saved)
        for node, blank in zip(nodes[len(wanted) :], self.blanks):
            node.time = next(clock)
            node.edges = blank.kind((nodes[i], r, tree_map(fill, x)) for i, r, x in blank.edges)
            if isinstance(node, Fork):
                node.nodes = {i: weakref.ref(nodes[n]) for i, n in blank.outputs.items()}
        starts = {nodes[self.ends[i]]: seed for i, seed in seeds.items()}
        found = gradients_of(set(wanted), starts, None, inputs is not None)
        return [found.get(node) for node in wanted]


class Blank(NamedTuple):
    """A node without its edges, and what to make them from."""

    node: Node
    kind: type  # of its list of edges
    edges: list[tuple[int, Rule, Any]]
    outputs: dict[int, int]  # of a fork: the number of the node for each


@dataclass
class Saved:
    """One of the arrays that a replay saves, and the calls from there to what a rule needs."""

    index: int
    steps: list[tuple[Any, ...]]


def _filled(saved: list[Array], x: Any) -> Any:
    if not isinstance(x, Saved):
        return x
    array = saved[x.index]
    for function, *options in x.steps:
        array = backend.call(function, array, *options)
    return array


def _share_saved_values(outputs: list[Node], since: int) -> bool:
    """Whether a backward pass from any output would have freed a part of each other's graph."""
    behind = [ancestors([x], since) for x in outputs]
    saving = [{x for x in nodes if x.op and x.op.saves and x.time >= since} for nodes in behind]
    return all(a & b for a, b in itertools.combinations_with_replacement(saving, 2))


def _traceable(
    graph: Graph, rules: Any, seeds: dict[int, Tensor], saved: list[Tensor]
) -> list[Tensor | None]:
    """`Graph.run` as a step. It is given the `rules` so that the guards can find a user's."""
    grads = graph.run({i: x._array for i, x in seeds.items()}, [x._array for x in saved])
    return [None if grad is None else wrap(backend.copy(grad)) for grad in grads]


class Invocation:
    """One replay of a forward pass, until its graph is freed."""

    def __init__(self, graph: Graph, inputs: Sequence[Node]) -> None:
        self.graph, self.inputs, self.used = graph, inputs, [0]

    def note_used(self, grads: dict[int, Array]) -> dict[int, Array]:
        """An input that only unused outputs depend on gets no gradient, and not one of zeros."""
        self.used = sorted(grads)
        return grads


def _backward(grad: Any, call: Invocation, values: Sequence[Array]) -> list[Array | None]:
    graph, grads = call.graph, grad if isinstance(grad, tuple) else (grad,)
    seeds = {i: grads[i] for i in call.used}
    watchers, mode.watchers = mode.watchers, ()  # to them this is one rule
    try:
        if any(isinstance(x, Wrapper) for x in seeds.values()):  # create_graph, or vmap
            return graph.run(seeds, list(values), call.inputs if mode.recording else None)
        found = graph.backward({i: wrap(x) for i, x in seeds.items()}, list(map(wrap, values)))
        return [None if x is None else x._array for x in found]
    finally:
        mode.watchers = watchers


class Edges(SharedWork):
    fills_in_zeros = False


class CompiledOp(Op):
    """What the node of a compiled call shows as its op."""

    def __init__(self, name: str, frees: bool) -> None:
        super().__init__(_pass_on, checkable=False)
        self.name, self.saves = f"compiled {name}", {"values"} if frees else set()

    def saved_as_tensors(self, node: Any) -> dict[str, Any]:
        return {}  # the copy of the graph does that, node by node


def _pass_on(grad: Array) -> Array:
    return grad


PASS_ON = Rule(_pass_on, _pass_on, (), "input", 0)
