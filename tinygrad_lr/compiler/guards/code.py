"""Which lines of Python ran during a trace, and which names those lines use."""

import contextlib
import dis
import functools
import gc
import inspect
import itertools
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import numpy as np

PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
COMPILER = "tinygrad_lr.compiler"
# These rooms depend only on their arguments and on attributes, so their globals need no guards.
ROOMS = "backend core views ops nn optim func autograd compiler linalg.py utils/checkpoint.py"
TRUSTED = (
    os.path.dirname(np.__file__),
    *(os.path.join(PACKAGE, *room.split("/")) for room in ROOMS.split()),
)
MODELS = tuple(os.path.join(PACKAGE, room) for room in ("nn", "optim", "func"))


def is_trusted(code: CodeType) -> bool:
    """Whether this is NumPy's code, CuPy's, or our own."""
    cupy = getattr(sys.modules.get("cupy"), "__file__", None)
    return code.co_filename.startswith((*TRUSTED, os.path.dirname(cupy)) if cupy else TRUSTED)


@functools.cache
def _is_standard(filename: str) -> bool:
    inside = filename.startswith((sysconfig.get_path("stdlib"), "<frozen"))
    return inside and "-packages" not in filename


@dataclass
class Names:
    """What some lines of code mention."""

    globals: dict[tuple[int, str], tuple[dict[str, Any], str]] = field(default_factory=dict)
    attributes: set[str] = field(default_factory=set)  # in the user's code, with its strings
    methods: set[str] = field(default_factory=set)  # attributes that it calls on the spot
    our_attributes: dict[str, set[str]] = field(default_factory=dict)  # by room
    imports: set[str] = field(default_factory=set)
    probes: bool = False  # whether it looks at attributes that it does not name
    catches: bool = False  # whether it handles exceptions

    def add(self, code: CodeType, scope: dict[str, Any], lines: set[int] | None = None) -> None:
        instructions = list(dis.get_instructions(code))
        for instruction, following in itertools.pairwise(instructions):
            operation, name = instruction.opname, instruction.argval
            bare = (operation, following.opname) == ("PUSH_EXC_INFO", "POP_TOP")
            handles = bare or operation in ("CHECK_EXC_MATCH", "CHECK_EG_MATCH")
            self.catches |= handles and not _is_standard(code.co_filename)
            self.probes |= operation == "MATCH_CLASS"
            line = instruction.positions and instruction.positions.lineno
            if not isinstance(name, str) or (lines is not None and line not in lines):
                continue
            self.probes |= name in ("getattr", "hasattr", "vars", "__dict__")
            self.catches |= name == "suppress"
            if operation == "IMPORT_NAME":
                self.imports.add(name)
            elif operation.endswith(("_GLOBAL", "_NAME")):
                self.globals[id(scope), name] = (scope, name)
            elif operation == "LOAD_METHOD" or "NULL|self" in instruction.argrepr:
                self.methods.add(name)
            elif "_FAST" not in operation and "_DEREF" not in operation:
                self.attributes.update([name, *re.findall(r"\.(\w+)", name)])  # as in "{0.name}"


class Coverage:
    """Follows one call with `sys.settrace`."""

    def __init__(self) -> None:
        self.lines: list[tuple[CodeType, dict[str, Any], int]] = []  # the user's, as they ran
        self.entered: dict[CodeType, int] = {}  # how many lines had run at its latest call
        self.our_attributes: dict[str, set[str]] = {"nn": set(), "optim": set()}
        self.on_new_code: Callable[[CodeType, dict[str, Any]], None] = lambda code, scope: None
        self.on_line: Callable[[FrameType], None] = lambda frame: None

    def _call(self, frame: Any, event: str, arg: Any) -> Any:
        code = frame.f_code
        if code.co_filename.startswith(MODELS):
            room = "optim" if frame.f_globals["__name__"].startswith("tinygrad_lr.optim") else "nn"
            strings = [constant for constant in code.co_consts if type(constant) is str]
            self.our_attributes[room].update(code.co_names, strings)
        generated = str(frame.f_globals.get("__package__")).startswith(COMPILER)  # by a dataclass
        if is_trusted(code) or generated:
            return None
        # The standard library counts as the user's code only when the user's code calls it.
        if _is_standard(code.co_filename) and frame.f_back.f_trace != self._line:
            return None
        if code not in self.entered:
            self.on_new_code(code, frame.f_globals)
        self.entered[code] = len(self.lines)
        return self._line(frame, event, arg)

    def _line(self, frame: Any, event: str, arg: Any) -> Any:
        self.lines.append((frame.f_code, frame.f_globals, frame.f_lineno))
        self.on_line(frame)
        return self._line

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        collecting = gc.isenabled()
        gc.disable()  # a collection would run other people's callbacks in the middle of the step
        try:
            with _traced_by(self._call):
                yield
        finally:
            if collecting:
                gc.enable()

    def paused(self) -> contextlib.AbstractContextManager[None]:
        return _traced_by(None)

    def forget(self, function: Callable[..., Any]) -> None:
        """An opaque function is called anew on each replay, so what it read needs no guards."""
        code = getattr(inspect.unwrap(function), "__code__", None)
        if code in self.entered:
            del self.lines[self.entered.pop(code) :]

    def where(self) -> str:
        """The user's line that ran last."""
        if not self.lines:
            return ""
        code, _, line = self.lines[-1]
        return f" ({code.co_filename}:{line})"

    def names(self) -> Names:
        """What the lines that ran mention."""
        ran: dict[tuple[CodeType, int], tuple[dict[str, Any], set[int]]] = {}
        for code, scope, line in self.lines:
            ran.setdefault((code, id(scope)), (scope, set()))[1].add(line)
        names = Names(our_attributes=self.our_attributes)
        for (code, _), (scope, lines) in ran.items():
            names.add(code, scope, lines)
        return names


@contextlib.contextmanager
def _traced_by(function: Any) -> Iterator[None]:
    previous = sys.gettrace()
    sys.settrace(function)
    try:
        yield
    finally:
        sys.settrace(previous)
