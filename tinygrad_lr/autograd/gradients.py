"""`grad` and `backward` for several outputs at once."""

import functools
from collections.abc import Sequence
from typing import Any

from .. import backend
from ..backend import Array, Shape
from ..core.graph import Edge, Node, edges_of, propagate
from ..core.mode import mode, quiet, recording
from ..core.op import op
from ..core.tensor import Tensor, accumulate, seed, wrap
from ..ops.attributes import node_of
from .walks import leading_to

Tensors = Tensor | Sequence[Tensor]


def _listed(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def seeds_of(outputs: Tensors, gradients: Any, create_graph: bool) -> dict[Node, Array]:
    """The gradient that each output's node starts with. An output listed twice gets the sum."""
    tensors = _listed(outputs)
    gradients = [None] * len(tensors) if gradients is None else _listed(gradients)
    if len(gradients) != len(tensors):
        raise ValueError(f"got {len(gradients)} gradients for {len(tensors)} outputs")
    seeds: dict[Node, Array] = {}
    for output, gradient in zip(tensors, gradients):
        node, start = node_of(output, "grad"), seed(output, gradient, create_graph)
        seeds[node] = seeds[node] + start if node in seeds else start
    return seeds


def gradients_of(
    wanted: set[Node], seeds: dict[Node, Array], retain_graph: bool | None, create_graph: bool
) -> dict[Node, Array]:
    """A backward pass that runs only the rules on the way to the `wanted` nodes."""
    useful = leading_to(wanted, seeds)

    def follow(node: Node) -> list[Edge]:
        edges = edges_of(retain_graph, create_graph, node) if node in useful else ()
        return [edge for edge in edges if edge[0] in useful or edge[0] in wanted]

    return quiet.copy().run(propagate, seeds, follow, create_graph, wanted)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of the sum of `outputs` with respect to each input. No `.grad` changes.

    With `create_graph` the results can be differentiated again, even where they are constant. An
    input that the outputs do not depend on raises, or gives None with `allow_unused`, or zeros
    with `materialize_grads`.
    """
    if not only_inputs:
        raise ValueError("grad never fills .grad, so only_inputs must be True: use backward()")
    tensors = _listed(inputs)
    nodes = [node_of(x, "grad") for x in tensors]
    with recording(True):
        seeds = seeds_of(outputs, grad_outputs, create_graph)
        found = gradients_of(set(nodes), seeds, retain_graph, create_graph)
        results = []
        for position, (x, node) in enumerate(zip(tensors, nodes)):
            if node in found:
                results.append(_own(found[node], x))
            elif materialize_grads:
                results.append(x.new_zeros(x.shape))
            elif allow_unused:
                results.append(None)
            else:
                raise RuntimeError(
                    f"the outputs were not computed from input {position}: look for a detach() or "
                    "no_grad() on the way, or pass allow_unused=True"
                )
    return tuple(results)


def _own(gradient: Array, input: Tensor) -> Any:
    """A gradient as a tensor that shares its memory with nothing."""
    if not isinstance(gradient, Tensor):
        return wrap(backend.copy(gradient))
    return _depending_on(gradient, input)


@op(integers=True)
def _depending_on(value: Array, input: Array) -> Array:
    """A copy of a gradient that is tied to its input, so that a constant one has the slope 0."""
    return backend.copy(value)


@_depending_on.derivative("value")
def depending_on_grad_value(grad: Array) -> Array:
    return grad


@_depending_on.derivative("input")
def depending_on_grad_input(grad: Array, input_shape: Shape) -> Array:
    return backend.full(grad, input_shape, 0, grad.dtype)


def backward(
    tensors: Tensors,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> None:
    """`Tensor.backward` from several outputs in one pass."""
    with recording(True):
        seeds = seeds_of(tensors, grad_tensors, create_graph)
    for watcher in mode.watchers:
        watcher.backward_begins(_listed(tensors))
    follow = functools.partial(edges_of, retain_graph, create_graph)
    accumulate(quiet.copy().run(propagate, seeds, follow, create_graph))


def Variable(data: Tensor, requires_grad: bool = False) -> Tensor:
    """What older courses wrap tensors in: the same numbers, as a new leaf."""
    return data.detach().requires_grad_(requires_grad)
