"""Per-thread switches: whether ops are recorded, and who is watching."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from ..backend import Array

if TYPE_CHECKING:
    from .graph import Edge, Node
    from .op import Op
    from .tensor import Tensor


class Mode(threading.local):
    def __init__(self) -> None:
        self.recording = True
        self.watchers: tuple[Watcher, ...] = ()


mode = Mode()


def is_grad_enabled() -> bool:
    """Whether ops are being recorded in this thread."""
    return mode.recording


class enable_grad:
    """Record ops inside this `with` block or decorated function."""

    recording = True

    def __init__(self) -> None:
        self.previous: list[bool] = []

    def __enter__(self) -> None:
        self.previous.append(mode.recording)
        mode.recording = self.recording

    def __exit__(self, *error: object) -> None:
        mode.recording = self.previous.pop()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        import inspect

        def run(work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            with enable_grad() if self.recording else no_grad():
                return work(*args, **kwargs)

        def run_generator(*args: Any, **kwargs: Any) -> Any:
            items, end = function(*args, **kwargs), object()
            while (item := run(next, items, end)) is not end:
                yield item

        if inspect.isgeneratorfunction(function):
            return functools.wraps(function)(run_generator)
        return functools.wraps(function)(lambda *args, **kwargs: run(function, *args, **kwargs))


class no_grad(enable_grad):
    """Record nothing inside this `with` block or decorated function."""

    recording = False

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        return super().__new__(cls) if function is None else cls()(function)  # bare @no_grad


class set_grad_enabled(enable_grad):
    """Switch recording on or off from now on, or for one `with` block."""

    def __init__(self, enabled: bool) -> None:
        self.previous = [mode.recording]
        self.recording = mode.recording = enabled

    def __enter__(self) -> None:
        pass

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        self.__exit__()
        return super().__call__(function)


class Watcher:
    """Sees the engine at work inside a `with` block. `explain` and anomaly detection are two."""

    def __enter__(self) -> Self:
        mode.watchers += (self,)
        return self

    def __exit__(self, *error: object) -> None:
        mode.watchers = tuple(watcher for watcher in mode.watchers if watcher is not self)

    def forward(self, op: Op, args: tuple[Any, ...], result: Tensor) -> None:
        """An op has run, recorded or not."""

    def detached(self, source: Tensor, result: Tensor) -> None:
        """`result` is `source.detach()` or `source.data`."""

    def backward(self, node: Node, edge: Edge, grad: Array, raw: Array, share: Array) -> None:
        """A rule has turned `grad` into `raw`, and `share` is that, fitted to the edge's input."""
