"""The backward pass. There is one loop, and everything that needs a gradient goes through it."""

from heapq import heapify, heappop, heappush
from typing import Any

import numpy as np

from .. import backend
from ..backend import Array
from . import errors, foreign, memory
from .graph import Node, ancestors
from .mode import enable_grad, mode
from .op import Rule, quiet
from .tensor import Tensor, wrap


def backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> None:
    """Add d(self)/d(leaf) to `.grad` of every leaf that this tensor was computed from.

    `gradient` is the gradient to start from, and is needed unless there is only one element.
    `retain_graph` keeps the saved values for another pass. `create_graph` records this pass, so
    that the gradients can be differentiated in turn.
    """
    seeds = {self._tracked("backward"): seed(self, gradient, create_graph)}
    accumulate(propagate(seeds, None, retain_graph, create_graph))


def propagate(
    seeds: dict[Node, Array],
    wanted: set[Node] | None,
    retain_graph: bool | None,
    create_graph: bool,
    since: int = 0,
) -> dict[Node, Array]:
    """Carry gradients from `seeds` to the `wanted` nodes; by default, those with a `.grad`.

    Gradients are plain arrays, or Tensors under `create_graph`. The rules cannot tell which.
    A node older than `since` is where the pass ends: it counts as wanted, and is not visited.
    """
    useful = None if wanted is None else _leading_to(wanted, seeds)
    retain = create_graph if retain_graph is None else retain_graph
    recording, mode.recording = mode.recording, create_graph
    try:
        return quiet.copy().run(_visit, dict(seeds), wanted, useful, retain, create_graph, since)
    finally:
        mode.recording = recording


def _visit(
    grads: dict[Node, Array],
    wanted: set[Node] | None,
    useful: set[Node] | None,
    retain_graph: bool,
    create_graph: bool,
    since: int,
) -> dict[Node, Array]:
    found, watchers = {}, mode.watchers
    queue = [(-node.time, node) for node in grads]
    heapify(queue)
    while queue:
        node = heappop(queue)[1]  # the newest, so every op that used it has had its turn
        grad = grads.pop(node)
        if node.time < since:
            found[node] = grad
            continue
        if node.hooks:
            grad = _run_hooks(node, grad)
        if node.keeper if wanted is None else node in wanted:
            found[node] = grad
        if node.op is None or (useful is not None and node not in useful):
            continue
        if node.edges is None:
            raise errors.graph_was_freed(node)
        if node.time < memory.last_write:
            memory.check_saved(node)

        for edge in node.edges:
            parent, rule, saved = edge
            if wanted is not None and parent not in wanted and parent not in useful:  # type: ignore[operator]
                continue
            if create_graph:
                saved = _saved_as_tensors(node, rule, saved)
            try:
                share = raw = rule.function(grad, *saved)  # the chain rule
                fits = share.shape == parent.shape and share.dtype is parent.dtype
            except Exception as error:
                share = raw = foreign.retry_rule(node, rule, grad, saved, error)
                fits = False
            if not fits or node.batches or create_graph:
                share = _fit(raw, node, edge, create_graph)
            for watcher in watchers:
                watcher.backward(node, edge, grad, raw, share)
            if parent in grads:  # a value that was used twice gets the sum of both gradients
                grads[parent] = grads[parent] + share
            else:
                grads[parent] = share
                heappush(queue, (-parent.time, parent))

        if node.op.saves and not retain_graph:
            node.edges = None
    return found


def _fit(grad: Array, node: Node, edge: Any, create_graph: bool) -> Array:
    """Give a rule's result the shape and dtype of the input it belongs to."""
    parent = edge[0]
    if create_graph and not isinstance(grad, Tensor):
        grad = wrap(grad)
    if grad.shape != parent.shape:
        # Broadcasting used each element many times, so its gradient is the sum over those uses.
        axes = errors.broadcast_axes(grad.shape, node, edge)
        grad = backend.total(grad, axes, len(grad.shape) == len(parent.shape))
        if grad.shape != parent.shape:
            grad = grad.reshape(parent.shape)
    for batch in node.batches:  # and so did a vmap
        if batch not in parent.batches:
            grad = batch.sum_if_finished(grad)
    return grad if grad.dtype == parent.dtype else backend.cast(grad, parent.dtype)


def _saved_as_tensors(node: Node, rule: Rule, saved: Any) -> list[Any]:
    """Put saved arrays back in the graph, so that the rule's own arithmetic is recorded."""
    nodes = {edge[1].position: edge[0] for edge in node.edges or ()} | {-1: node}

    def attach(value: Any, place: Any) -> Any:
        if isinstance(place, slice):
            return [attach(item, i) for i, item in enumerate(value, place.start)]
        return wrap(value, nodes.get(place)) if hasattr(value, "dtype") else value

    return [attach(value, place) for value, place in zip(saved, rule.places)]


def _leading_to(wanted: set[Node], outputs: Any) -> set[Node]:
    """The ops whose rules must run for a gradient to reach `wanted`."""
    since, useful = min((node.time for node in wanted), default=0), set()
    for node in ancestors(outputs, since):
        inputs = [edge[0] for edge in node.edges or ()]
        freed = node.edges is None and node.time > since  # it may have: let the loop say so
        if freed or any(parent in wanted or parent in useful for parent in inputs):
            useful.add(node)
    return useful


def _run_hooks(node: Node, grad: Array) -> Array:
    for hook in list((node.hooks or {}).values()):
        given = backend.copy(grad) if isinstance(grad, Tensor) else wrap(backend.copy(grad))
        returned = hook(given)
        result = given if returned is None else returned
        expected = node.shape, node.dtype
        if not isinstance(result, Tensor) or (result.shape, result.dtype) != expected:
            raise RuntimeError(f"a hook must return None or a {node.dtype} tensor of {node.shape}")
        backend.same_device("backward, before and after a hook,", given, result)
        grad = result if isinstance(grad, Tensor) else result._array
    return grad


def seed(output: Tensor, gradient: Tensor | None, create_graph: bool) -> Array:
    """The gradient that a pass starts from. By default, d(output)/d(output) = 1."""
    array = output._array
    if gradient is None and array.size == 1:
        one = type(array)(1) if isinstance(array, np.generic) else np.ones_like(array)
        return wrap(one) if create_graph else one
    errors.check_seed(output, gradient)
    start = gradient if create_graph else gradient._array  # type: ignore[union-attr]
    return start if start.dtype == array.dtype else backend.cast(start, array.dtype)  # type: ignore[union-attr]


def accumulate(grads: dict[Node, Array]) -> None:
    """Add to `.grad`. A rule may hand one array to several inputs, so each gets its own copy."""
    for node, grad in grads.items():
        tensor = node.keeper and node.keeper()
        if tensor is None or tensor._node is None:
            continue
        if hasattr(grad._array if isinstance(grad, Tensor) else grad, "batches"):
            raise RuntimeError("backward() cannot fill .grad inside vmap: use tl.func.grad")
        if isinstance(grad, Tensor):
            with enable_grad():
                tensor._grad = grad.clone() if tensor._grad is None else tensor._grad + grad
        elif tensor._grad is None:
            tensor._grad = wrap(grad.copy())
        else:
            tensor._grad._array += grad
            memory.note_write("backward(), which adds to .grad,", [tensor._grad._array])
