"""Ops that return several arrays, keep one for their rules, or find several gradients at once.

The engine knows one output for each node, and one rule for each edge. So each output gets a node
of its own, whose only edge leads to a `Fork`: the node that has the edges to the op's inputs.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..backend import Array, full, trees
from ..core import errors, rules
from ..core.graph import UNUSED, Edge, Node
from ..core.mode import mode, quiet
from ..core.op import Args, Body, Op, prepare, record
from ..core.rules import Rule
from ..core.tensor import Tensor, wrap


class SeveralOp(Op):
    """An op whose forward may return a tuple. Call it as `op(...)`.

    The last items of the tuple are the values that it `keeps`, which rules may name. If more than
    one is left, `out` and `grad` are tuples too.
    """

    def __init__(self, forward: Body, *, keeps: Sequence[str] = (), **options: Any) -> None:
        super().__init__(forward, **options)
        self.keeps = (keeps,) if isinstance(keeps, str) else tuple(keeps)
        self.values += self.keeps

    def apply(self, args: Args) -> Any:
        """The engine's `apply`, for any number of results."""
        args, arrays, tracked = prepare(self, args)
        try:
            known = self.named(quiet.copy().run(self.run, *arrays))
        except Exception as error:
            errors.raise_from_forward(self, arrays, error)
        out = known["out"]
        edges = record(self, args, arrays, tracked, known) if tracked and mode.recording else []
        edges = SharedWork(edges) if any(isinstance(x, JointRule) for _, x, _ in edges) else edges
        if not isinstance(out, tuple):
            result: Any = wrap(out, Node(out, self, edges) if edges and is_float(out) else None)
        elif edges:
            result = Fork(out, self, edges).outputs(out)
        else:
            result = tuple(map(wrap, out))
        for watcher in mode.watchers:
            watcher.forward(self, args, result)
        return result

    def named(self, returned: Any) -> dict[str, Any]:
        """What the forward returned, as `out` and the values that it keeps."""
        if not self.keeps:
            return {"out": returned}
        if not isinstance(returned, tuple) or len(returned) <= len(self.keeps):
            raise TypeError(f"{self.name} must return its result, then {', '.join(self.keeps)}")
        out, kept = returned[: -len(self.keeps)], returned[-len(self.keeps) :]
        return dict(zip(self.keeps, kept), out=out[0] if len(out) == 1 else out)

    def derivative(self, *names: str) -> Callable[[Body], Body]:
        """Declare the rule for the named input: a function from `grad` to that input's gradient.

        After `grad` it names what it needs, and only that is saved: any parameter of the forward,
        `out`, a value that the op keeps, or just a shape, as in `x_shape`. The rule for "inputs",
        where the forward has `*inputs`, may name `position`. The rule for several names, or for
        "*inputs", is joint: it returns a tuple of all their gradients.
        """
        kind = JointRule if len(names) > 1 or names[0].startswith("*") else Rule

        def declare(function: Body) -> Body:
            made = [rules.rule_from(self, name.removeprefix("*"), function) for name in names]
            run, needs = self.runner(made[0], names), made[0].needs
            if not set(self.keeps).isdisjoint(needs):  # see `saved_as_tensors`
                run = functools.partial(_with_first, len(needs), run)
                needs = tuple(dict.fromkeys([*needs, *self.parameters]))
            for index, rule in enumerate(made):
                rules.add(self, kind(function, run, needs, rule.input, rule.position, index))
            return function

        return declare

    def runner(self, rule: Rule, names: tuple[str, ...]) -> Body:
        """What the backward pass calls for a rule that was declared for these inputs."""
        return rule.function

    def saved_as_tensors(self, node: Any) -> dict[str, Any]:
        """A kept value has no node, so it is made again by running the forward on tensors."""
        saved, tensors = node.saved(), rules.saved_as_tensors(self, node)
        if isinstance(node, Fork) and "out" in saved:
            tensors["out"] = node.outputs(saved["out"])
        if not saved.keys().isdisjoint(self.keeps):
            *first, last = [tensors[name] for name in self.parameters]
            again = self.named(self.run(*first, *([last] if self.variadic is None else last)))
            tensors.update({name: again[name] for name in self.keeps})
        return tensors


def several(**options: Any) -> Callable[[Body], SeveralOp]:
    """`@op`, for a built-in op that needs what this file adds."""
    return functools.partial(SeveralOp, **options)


def node_of_op(result: Any) -> Node:
    """Given what a recorded op returned, the node that has the edges to its inputs."""
    node = next(x._node for x in trees.leaves(result) if x._node is not None)
    return node.edges[0][0] if isinstance(result, tuple) else node


def is_float(array: Array) -> bool:
    return bool(array.dtype.kind == "f")


def _with_first(count: int, rule: Body, grad: Array, *saved: Any) -> Array:
    return rule(grad, *saved[:count])


class Bundle(dict[int, Array]):
    """The gradients of some of an op's outputs. To the backward pass it is one gradient."""

    shape, dtype = (), None

    def __add__(self, other: Bundle) -> Bundle:
        self.update({i: self[i] + grad if i in self else grad for i, grad in other.items()})
        return self


def bundle(grad: Array, output_index: int) -> Bundle:
    """The rule on the edge from one output to its fork."""
    return Bundle({output_index: grad})


BUNDLE = Rule(bundle, bundle, ("output index",), "outputs", -2)


class Fork(Node):
    """The node of an op with several outputs."""

    def __init__(self, arrays: Sequence[Array], op: Op, edges: Sequence[Edge]) -> None:
        super().__init__(Bundle(), op, edges)
        self.nodes: dict[int, weakref.ref[Node]] = {}
        self.layouts = [(x.dtype, x.shape) for x in arrays]
        self.hooks = {"zeros": functools.partial(_filled, self.layouts)}

    def outputs(self, arrays: Sequence[Array]) -> tuple[Tensor, ...]:
        """The op's outputs, in the graph."""
        return tuple(
            wrap(x, self._node(i, x) if is_float(x) else None) for i, x in enumerate(arrays)
        )

    def _node(self, index: int, array: Array) -> Node:
        node = self.nodes[index]() if index in self.nodes else None
        if node is None:
            node = Node(array, self.op, [(self, BUNDLE, (index,))])
            self.nodes[index] = weakref.ref(node)
        return node


def _filled(layouts: list[Any], grads: Bundle) -> tuple[Array, ...]:
    """A gradient for every output: zeros for those that nothing used."""
    like = next(iter(grads.values()))
    return tuple(
        grads[i] if i in grads else full(like, shape, 0, dtype)
        for i, (dtype, shape) in enumerate(layouts)
    )


class JointRule(Rule):
    """Its function returns a tuple, in which this input's gradient is at `index`."""


class SharedWork(list[Edge]):
    """Edges with joint rules. Each time that they are gone through, such a rule runs once."""

    fills_in_zeros = True  # where a rule gives None

    def __iter__(self) -> Iterator[Edge]:
        results: dict[Body, Any] = {}

        def share(parent: Node, rule: Rule, grad: Array, *saved: Any) -> Array:
            if rule.run not in results:
                results[rule.run] = rule.run(grad, *saved)
            found = results[rule.run][rule.index]
            if found is None and self.fills_in_zeros:
                return full(trees.leaves(grad)[0], parent.shape, 0, parent.dtype)
            return UNUSED if found is None else found

        for parent, rule, saved in super().__iter__():
            if isinstance(rule, JointRule):
                run = functools.partial(share, parent, rule)
                rule = Rule(rule.function, run, rule.needs, rule.input, rule.position, rule.index)
            yield parent, rule, saved
