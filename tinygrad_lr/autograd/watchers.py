"""Watching the engine at work. `explain`, anomaly detection and the checkers all do it this way."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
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

    wants_every_op = True  # even the picking of one row of data, which is slower when it is seen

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

    def assigning(self, module: Any, name: str, old: Any) -> None:
        """A module's attribute, which holds `old` or else None, is about to be set."""

    def backward_begins(self, outputs: Sequence[Tensor]) -> None:
        """`backward()` has been called. `autograd.grad` does not count."""

    def accumulating(self, tensor: Tensor, grad: Array) -> None:
        """`backward()` is about to add `grad` to `tensor.grad`."""

    def backward_ends(self) -> None:
        """`backward()` has filled every `.grad`."""

    def loaded(self, batch: Any) -> None:
        """A DataLoader has made a batch, with the samples along axis 0 of each tensor in it."""

    def stepping(self, optimizer: Any) -> None:
        """An optimizer is about to update its parameters."""

    def compiled_call(
        self, compiled: Any, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]
    ) -> Any:
        """The program calls the `compiled` form of a function. By default, see its real ops."""
        return function(*args, **kwargs)


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """No watcher is told of what happens inside this `with` block."""
    watchers, mode.watchers = mode.watchers, ()
    try:
        yield
    finally:
        mode.watchers = watchers


class Undo(Watcher):
    """Keeps what a `with` block overwrites, so that it can be put back.

    That is tensors' memory, and the tensors and counters that modules hold as attributes.
    """

    def __init__(self) -> None:
        self.before: dict[int, tuple[Tensor, Tensor]] = {}
        self.attributes: dict[tuple[int, str], tuple[Any, Any]] = {}

    def writing(self, target: Tensor, value: Tensor) -> None:
        root = root_of(target)
        if id(root) not in self.before:
            self.before[id(root)] = root, wrap(copy(root._array))

    def assigning(self, module: Any, name: str, old: Any) -> None:
        if type(old) in (Tensor, int, float):
            self.attributes.setdefault((id(module), name), (module, old))

    def restore(self) -> None:
        """Put it all back, last first, since several tensors may share one block of memory."""
        with recording(False):
            for root, old in reversed(self.before.values()):
                write(root, old, "undoing a write")
        for (_, name), (module, old) in list(self.attributes.items()):
            setattr(module, name, old)
