"""The record that a forward pass leaves behind."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Callable, Iterable
from types import CodeType
from typing import TYPE_CHECKING, Any

from ..backend import Array, Shape

if TYPE_CHECKING:
    from .op import Op, Rule
    from .tensor import Tensor

# Every node and every write takes a number. An op's inputs exist before its output does, so
# "newest first" is an order in which each gradient is complete before it is passed on.
clock = itertools.count()

Site = tuple[CodeType, int]  # a place in the user's program: code, and an offset into it
Edge = tuple["Node", "Rule", Any]  # an input, the rule for its gradient, what that rule needs


class Node:
    """One value in the graph: the op that made it, and an edge to each input that needs a gradient.

    A leaf has no op. Edges point from outputs to inputs only, so a graph has no cycles and is
    freed as soon as its last output is dropped.
    """

    __slots__ = ("op", "edges", "site", "time", "shape", "dtype", "batches", "keeper", "hooks")

    def __init__(self, array: Array, op: Op | None, edges: list[Edge], site: Site | None) -> None:
        self.op = op
        self.edges: list[Edge] | None = edges  # None once backward has freed the saved values
        self.site = site
        self.time = next(clock)
        self.shape: Shape = array.shape
        self.dtype = array.dtype
        self.batches = getattr(array, "batches", ())  # the vmaps that this value was inside
        self.keeper: Callable[[], Tensor | None] | None = None  # weak: whose .grad to fill
        self.hooks: dict[object, Callable[[Tensor], Tensor | None]] | None = None

    def __repr__(self) -> str:
        return f"<{self.op.name if self.op else 'leaf'}>"


def ancestors(outputs: Iterable[Node], since: int = 0) -> list[Node]:
    """The nodes that `outputs` depend on, oldest first. It does not look behind time `since`."""
    found = set(outputs)
    stack = list(found)
    while stack:
        node = stack.pop()
        if node.time >= since:
            inputs = {edge[0] for edge in node.edges or ()} - found
            found |= inputs
            stack += inputs
    return sorted(found, key=lambda node: node.time)


class _OurFiles(dict[str, bool]):
    """Whether a file belongs to this package. Every recorded op asks, so answers are kept."""

    def __missing__(self, filename: str) -> bool:
        package = os.path.dirname(os.path.dirname(__file__)) + os.sep
        return self.setdefault(filename, filename.startswith(package))


is_ours = _OurFiles()


def call_site() -> Site:
    """Where the user's program called into this package."""
    frame = sys._getframe(2)
    while is_ours[(code := frame.f_code).co_filename] and (caller := frame.f_back):
        frame = caller
    return code, frame.f_lasti


def locate(site: Site) -> tuple[str, int]:
    """The file and line of a site. Finding the line is slow, so it waits until someone asks."""
    code, offset = site
    lines = (line for start, end, line in code.co_lines() if start <= offset < end and line)
    return code.co_filename, next(lines, code.co_firstlineno)
