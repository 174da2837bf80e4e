"""PyTorch's switches for recording, as `with` blocks and as decorators."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from ..core.mode import mode, recording

__all__ = ["enable_grad", "inference_mode", "is_grad_enabled", "no_grad", "set_grad_enabled"]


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
        def run(work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            with recording(self.recording):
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


inference_mode = no_grad
