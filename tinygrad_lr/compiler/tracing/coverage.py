"""Which lines of Python run during a trace."""

import contextlib
import gc
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, Protocol

from ..guards.code import Names, is_installed, is_library, room_of

Follower = Callable[[FrameType, str, Any], Any]  # what `sys.settrace` calls


class Listener(Protocol):
    def knows(self, code: CodeType) -> bool:
        """Whether this code is of a function that the step can reach."""

    def entering(self, code: CodeType, scope: dict[str, Any], room: str | None) -> Follower | None:
        """Code runs for the first time. For ours, the result may follow its lines."""

    def on_line(self, frame: FrameType) -> None:
        """A line of the user's is about to run."""


class Coverage:
    """Follows one call with `sys.settrace`. Code is kept by id, as equal code may be anywhere."""

    def __init__(self) -> None:
        self.lines: dict[tuple[int, int], tuple[CodeType, dict[str, Any], set[int]]] = {}
        self.trusted: dict[int, tuple[CodeType, Follower | None]] = {}
        self.last: tuple[str, int] | None = None  # the user's line that ran last
        self.complete = False  # whether it saw the whole call
        self.listener: Any = None

    def _call(self, frame: Any, event: str, arg: Any) -> Any:
        code, scope = frame.f_code, frame.f_globals
        if id(code) in self.trusted:
            return self.trusted[id(code)][1]
        if (room := room_of(code)) or is_library(code, scope):
            follower = self.listener.entering(code, scope, room) if room else None
            return self.trusted.setdefault(id(code), (code, follower))[1]
        # What our code or a library calls for its own ends is no part of the step.
        called_by_step = frame.f_back.f_trace == self._line or self.listener.knows(code)
        if not called_by_step and is_installed(code, scope):
            return None
        if (id(code), id(scope)) not in self.lines:
            self.lines[id(code), id(scope)] = (code, scope, set())
            self.listener.entering(code, scope, None)
        return self._line(frame, event, arg)

    def _line(self, frame: Any, event: str, arg: Any) -> Any:
        if self.listener is not None:  # a generator may be resumed after the step
            self.lines[id(frame.f_code), id(frame.f_globals)][2].add(frame.f_lineno)
            self.last = frame.f_code.co_filename, frame.f_lineno
            self.listener.on_line(frame)
        return self._line

    @contextlib.contextmanager
    def following(self, listener: Listener) -> Iterator[None]:
        collecting = gc.isenabled()
        try:
            gc.disable()  # a collection would run other people's callbacks inside the step
            self.listener = listener
            with _traced_by(self._call):
                yield
                # Python tells nothing while a debugger has stopped, or after an error in here.
                self.complete = bool(self.trusted) and sys.gettrace() == self._call
        finally:
            self.listener = self.last = None
            self.trusted.clear()
            if collecting:
                gc.enable()

    def paused(self) -> contextlib.AbstractContextManager[None]:
        # Turning tracing off and on would make Python rewrite the code of every running function.
        return _traced_by(_unheeded)

    def where(self) -> str:
        """The user's line that ran last."""
        return " ({}:{})".format(*self.last) if self.last else ""

    def names(self, ours: Names) -> Names:
        """What the user's lines that ran mention, with what `ours` says of our own code."""
        names = Names(our_globals=ours.our_globals, our_names=ours.our_names, ran=ours.ran)
        for ran in self.lines.values():
            names.add(*ran)
        return names


def _unheeded(frame: FrameType, event: str, arg: Any) -> None:
    """Follows nothing."""


@contextlib.contextmanager
def _traced_by(function: Any) -> Iterator[None]:
    previous = sys.gettrace()
    try:
        sys.settrace(function)
        yield
    finally:
        sys.settrace(previous)
