"""Watching the engine at work. `explain`, anomaly detection and the checkers all do it this way."""

from collections.abc import Sequence
from typing import Any, Self

from ..backend import Array, copy
from ..core.graph import Edge, Node
from ..core.mode import mode, recording
from ..core.op import Op
from ..core.tensor import Tensor, wrap
from ..views.links import root_of
from ..views.writes import write


class Watcher:
    """Is told of each event in this thread, inside a `with` block."""

    def __enter__(self) -> Self:
        mode.watchers += (self,)
        return self

    def __exit__(self, *error: object) -> None:
        mode.watchers = tuple(watcher for watcher in mode.watchers if watcher is not self)

    def forward(self, op: Op, args: tuple[Any, ...], result: Any) -> None:
        """An op has run, recorded or not. `result` is a tensor, or a tuple of them."""

    def detached(self, source: Tensor, result: Tensor) -> None:
        """`result` is `source.detach()` or `source.data`."""

    def backward(self, node: Node, edge: Edge, grad: Array, raw: Array, share: Array) -> None:
        """A rule has turned `grad` into `raw`, and `share` is that, fitted to the edge's input."""

    def writing(self, target: Tensor, value: Tensor) -> None:
        """An in-place op is about to write `value` to the memory of `target`, or to a part."""

    def backward_begins(self, outputs: Sequence[Tensor]) -> None:
        """`backward()` has been called. `autograd.grad` does not count."""

    def accumulating(self, tensor: Tensor, grad: Array) -> None:
        """`backward()` is about to add `grad` to `tensor.grad`."""

    def backward_ends(self) -> None:
        """`backward()` has filled every `.grad`."""


class Undo(Watcher):
    """Keeps what the in-place ops in a `with` block overwrite, so that it can be put back."""

    def __init__(self) -> None:
        self.before: dict[int, tuple[Tensor, Tensor]] = {}

    def writing(self, target: Tensor, value: Tensor) -> None:
        root = root_of(target)
        if id(root) not in self.before:
            self.before[id(root)] = root, wrap(copy(root._array))

    def restore(self) -> None:
        """Put it all back, last first, since several tensors may share one block of memory."""
        with recording(False):
            for root, old in reversed(self.before.values()):
                write(root, old, "undoing a write")
