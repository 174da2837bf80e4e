"""Walking the graph without running its rules."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

from ..backend.freeing import free_in_a_loop
from ..core.graph import Node

if sys.platform == "emscripten":  # Pyodide
    free_in_a_loop(Node, "edges")


def parents_of(node: Node) -> list[Node]:
    """The nodes of an op's inputs."""
    return [parent for parent, _, _ in node.edges or ()]


def ancestors(
    outputs: Iterable[Any], since: int = 0, parents: Callable[[Any], Iterable[Any]] = parents_of
) -> list[Any]:
    """The nodes that `outputs` depend on, oldest first. It does not look behind time `since`."""
    found = set(outputs)
    stack = list(found)
    while stack:
        node = stack.pop()
        if node.time >= since:
            inputs = set(parents(node)) - found
            found |= inputs
            stack += inputs
    return sorted(found, key=lambda node: node.time)


def leading_to(wanted: set[Node], outputs: Iterable[Node]) -> set[Node]:
    """The nodes whose rules must run for a gradient to get from `outputs` to `wanted`."""
    since, useful = min((node.time for node in wanted), default=0), set()
    for node in ancestors(outputs, since):
        freed = node.edges is None and node.time > since  # it may have: let the pass say so
        if freed or any(x in wanted or x in useful for x in parents_of(node)):
            useful.add(node)
    return useful
