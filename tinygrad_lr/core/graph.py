"""The graph that a forward pass leaves behind, and the backward pass through it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Iterator, Sequence
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

from .. import backend
from ..backend import Array
from . import errors, memory
from .mode import clock, mode
from .sites import PACKAGE, Site, describe_site

if TYPE_CHECKING:
    from .op import Op
    from .rules import Rule

Edge = tuple["Node", "Rule", Any]  # an input, the rule for its gradient, what that rule needs
Follow = Callable[["Node"], Sequence[Edge]]  # chooses the edges that a pass takes from a node
UNUSED = object()  # what a rule may return for an input that had no part in the result after all


class Node:
    """One value in the graph: the op that made it, and an edge to each input that needs a gradient.

    A leaf has no op. Edges point from outputs to inputs only, so a graph has no cycles and is
    freed as soon as its last output is dropped.
    """

    __slots__ = ("op", "edges", "site", "time", "shape", "dtype", "keeper", "hooks", "__weakref__")

    def __init__(self, array: Array, op: Op | None = None, edges: Sequence[Edge] = ()) -> None:
        self.op = op
        self.edges: Sequence[Edge] | None = edges  # None once backward has freed the saved values
        self.site = call_site(3) if op else None
        self.time = next(clock)
        self.shape, self.dtype = array.shape, array.dtype
        self.keeper: Callable[[], Any] | None = None  # weakly, the tensor whose .grad to fill
        self.hooks: dict[object, Callable[[Array], Array]] | None = None

    def saved(self) -> dict[str, Any]:
        """All that the edges have saved, by name."""
        edges = self.edges or ()
        return {name: x for _, rule, saved in edges for name, x in zip(rule.needs, saved)}

    def __repr__(self) -> str:
        return f"<{self.op.name if self.op else 'leaf'}>"


def backpropagate(grads: dict[Node, Array], follow: Follow) -> Iterator[tuple[Node, Array]]:
    """Carry `grads` from the outputs to the leaves, and yield each node with its gradient."""
    queue: list[tuple[int, Node]] = []
    for node in grads:
        heappush(queue, (-node.time, node))
    while queue:
        _, node = heappop(queue)  # the newest, so every op that used it has had its turn
        grad = grads.pop(node)
        for hook in list(node.hooks.values()) if node.hooks else ():
            grad = hook(grad)
        yield node, grad
        for edge in follow(node) if node.op else ():
            parent, rule, saved = edge
            try:
                share = raw = rule.run(grad, *saved)  # the chain rule
                if share is UNUSED:
                    continue
                if share.shape != parent.shape or share.dtype is not parent.dtype:
                    share = fit(raw, node, edge)
            except Exception as error:
                error.add_note(f"in rule {rule.input!r} of {node} at {describe_site(node.site)}")
                raise
            for watcher in mode.watchers:
                watcher.backward(node, edge, grad, raw, share)
            if parent in grads:  # a value that was used twice gets the sum of both shares
                grads[parent] = grads[parent] + share
            else:
                grads[parent] = share
                heappush(queue, (-parent.time, parent))


def fit(grad: Array, node: Node, edge: Edge) -> Array:
    """Give a rule's result the shape and dtype of the input that it belongs to."""
    parent = edge[0]
    if grad.shape != parent.shape:
        # Broadcasting used each element many times, so its gradient is the sum over those uses.
        axes = backend.stretched_axes(parent.shape, grad.shape)
        if axes is None or not (node.op and node.op.may_broadcast(node, edge, grad.shape, axes)):
            raise errors.misfit(grad.shape, node, edge)
        grad = backend.total(grad, axes, len(grad.shape) == len(parent.shape))
        grad = grad if grad.shape == parent.shape else grad.reshape(parent.shape)
    return grad if grad.dtype == parent.dtype else backend.cast(grad, parent.dtype)


def edges_of(retain_graph: bool | None, create_graph: bool, node: Node) -> Sequence[Edge]:
    """The usual `follow`: every edge. Unless the graph is retained, the node lets go of them."""
    op, edges = node.op, node.edges
    if op is None or edges is None:
        raise errors.graph_was_freed(node)
    if node.time < memory.last_write:
        memory.check_saved(node)
    if create_graph:
        tensors = op.saved_as_tensors(node)
        edges = [(x, rule, tuple(map(tensors.get, rule.needs, saved))) for x, rule, saved in edges]
    if op.saves and not (create_graph if retain_graph is None else retain_graph):
        node.edges = None
    return edges


def propagate(
    seeds: dict[Node, Array], follow: Follow, create_graph: bool, wanted: Container[Node] = ()
) -> dict[Node, Array]:
    """A whole pass. Returns the gradients of the `wanted` nodes, and of those with a `.grad`.

    Gradients are plain arrays, or Tensors under `create_graph`. The rules cannot tell which.
    """
    found = {}
    was_recording, mode.recording = mode.recording, create_graph
    try:
        for node, grad in backpropagate(seeds, follow):
            if node.keeper or node in wanted:
                found[node] = grad
    finally:
        mode.recording = was_recording
    return found


def call_site(skipped: int = 2) -> Site:
    """Where the user's program called into this package, so that errors can name that line."""
    frame = sys._getframe(skipped)
    while frame.f_code.co_filename.startswith(PACKAGE) and frame.f_back:
        frame = frame.f_back
    return frame.f_code, frame.f_lasti
