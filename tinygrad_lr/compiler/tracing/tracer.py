"""Runs a step for real, once, and writes down every primitive that it calls."""

import contextlib
import functools
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ... import backend
from ...backend import Array, ForeignCall, Shape, context, owner
from ...backend.dispatch import ArrayLike
from ..guards.code import Coverage, is_trusted
from ..ir.program import Program, Value, filled
from .loops import looped


def _in_place(ufunc: np.ufunc) -> Callable[["Tracer", Any], "Tracer"]:
    def method(self: "Tracer", other: Any) -> "Tracer":
        self[...] = ufunc(self, other)
        return self

    return method


class Tracer(ArrayLike):
    """An array, `base`, together with the Value that says how it was computed."""

    __slots__ = ("base", "value", "trace", "version", "shape", "dtype")
    depth = 0

    def __init__(self, base: Array, value: Value, trace: "Trace") -> None:
        self.base, self.value, self.trace = base, value, trace
        self.shape, self.dtype, self.version = value.shape, value.dtype, trace.writes[owner(base)]

    device = property(lambda self: backend.device_of(self.base))
    __iadd__ = _in_place(np.add)  # type: ignore[assignment]
    __isub__ = _in_place(np.subtract)  # type: ignore[assignment]
    __imul__ = _in_place(np.multiply)  # type: ignore[assignment]
    __itruediv__ = _in_place(np.divide)  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"a traced array of shape {self.shape}"

    def handle(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Array:
        return self.trace.call(function, args)

    def copy(self) -> Array:
        return backend.copy(self)

    def concrete(self) -> Array:
        self.trace.give_up("it reads a tensor's value in Python, as item(), `if` and masks do")
        return self.base

    def _leave(self) -> Array:
        """Inside a user's op, refusing makes the engine run the whole body as one opaque call."""
        frame: Any = sys._getframe(2)
        passing_on = ("numpy", __name__, "tinygrad_lr.backend.dispatch")
        while frame.f_globals.get("__name__", "").startswith(passing_on):
            frame = frame.f_back
        if self.trace.active and not is_trusted(frame.f_code):
            raise ForeignCall(f"{self!r} cannot leave the NumPy subset")
        return self.concrete()

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return np.array(self._leave(), *args, **kwargs)

    def __bool__(self) -> bool:
        return bool(self._leave())

    def __setitem__(self, key: Any, new: Array) -> None:
        """A write changes which Value this tracer stands for. Values themselves never change."""
        if key is not ... and key != (...,):
            new = backend.assign(self, new, key)
        if getattr(new, "depth", 0) > 0:
            new.concrete()
        new = backend.cast(np.broadcast_to(self.trace.lift(new), self.shape), self.dtype)
        self.base[...] = new.base
        self.trace.writes[owner(self.base)] += 1
        self.value, self.version = new.value, self.trace.writes[owner(self.base)]


class Trace:
    """The program being written down, and the first reason why it could not be replayed."""

    def __init__(self, name: str, coverage: Coverage) -> None:
        self.program, self.coverage = Program(name), coverage
        self.active = False
        self.obstacle: str | None = None
        self.writes: Counter[int] = Counter()  # by block of memory
        self.settings: dict[Value, tuple[dict[str, Any], tuple[Any, ...]]] = {}

    def give_up(self, reason: str) -> None:
        """The step still finishes, so its results and effects are the eager ones."""
        self.obstacle = self.obstacle or f"{reason}{self.coverage.where()}"

    def input(self, array: Array, weak: bool = False) -> Tracer:
        value = Value(np.shape(array), np.result_type(array) if weak else array.dtype, weak=weak)
        self.program.inputs.append(value)
        return Tracer(array, value, self)

    def lift(self, array: Array) -> Tracer:
        """An array that was made without any input is a constant."""
        if isinstance(array, Tracer) and array.trace is self:
            return array
        array = _with_memory(array.base if isinstance(array, Tracer) else array)
        return Tracer(array, Value(array.shape, array.dtype, array=array.copy()), self)

    def read(self, tracer: Tracer) -> Value:
        if tracer.version != self.writes[owner(tracer.base)]:
            self.give_up("it writes to memory that another tensor shares, and then uses both")
        return tracer.value

    def call(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Array:
        """Run a primitive on the real arrays, and note it as a step."""
        with self.coverage.paused():
            plain = [arg.base if isinstance(arg, Tracer) else arg for arg in args]
            if isinstance(function, np.ufunc):  # CuPy takes a host scalar, but no 0-d host array
                plain = [x[()] if isinstance(x, np.ndarray) else x for x in plain]
            try:
                out = function(*plain)
            except Exception:
                self.give_up("it goes on after an array call has failed")
                raise
            if not self.active:  # a graph that outlived its trace
                return out
            if function is backend.opaque:
                self.coverage.forget(args[0])
                args = (_always_like(out, args[0]), *args[1:])
            if function is backend.full:
                function, args = filled, (*args[1:], str(backend.device_of(args[0])))
            operands = tuple(self.read(self.lift(arg)) if _is_array(arg) else arg for arg in args)
            weak = isinstance(function, np.ufunc) and all(map(_is_python_number, operands))
            return self.note(out, function, operands, weak)

    def note(self, out: Array, function: Any, args: tuple[Any, ...], weak: bool = False) -> Tracer:
        """Add the step that gave `out`."""
        value = Value(out.shape, out.dtype, function, args, weak=weak, phase=self._phase())
        self.program.steps.append(value)
        return Tracer(out.item() if weak else _with_memory(out), value, self)

    def _phase(self) -> str:
        frame: Any = sys._getframe()
        while frame is not None:
            module = frame.f_globals.get("__name__", "")
            if module == "tinygrad_lr.core.graph" and frame.f_code.co_name == "propagate":
                return "backward"
            if module.startswith("tinygrad_lr.optim"):
                return "update"
            frame = frame.f_back
        steps = self.program.steps
        return "update" if steps and steps[-1].phase != "forward" else "forward"

    def _drawn(self, sample: Callable[..., Array], shape: Shape, *options: Any) -> Array:
        return self.call(sample, (shape, *options))

    def _variable(self, group: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
        return group | {key: self._setting(group[key], group, key) for key in keys if key in group}

    def _setting(self, given: Any, group: dict[str, Any], *path: Any) -> Any:
        """An input in the place of each number, which a replay reads from `group` by `path`."""
        if type(given) is tuple:
            return tuple(self._setting(x, group, *path, i) for i, x in enumerate(given))
        if not isinstance(given, (int, float, np.floating)):
            return given
        tracer = self.input(float(given), weak=True)
        tracer.value.name, self.settings[tracer.value] = "_".join(map(str, path)), (group, path)
        return tracer

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        before = dict(vars(context))
        vars(context).update(drawn=self._drawn, unrepeatable=self.give_up, variable=self._variable)
        vars(context).update(looped=functools.partial(looped, self))
        self.active = True
        try:
            yield
        finally:
            self.active = False
            vars(context).clear()
            vars(context).update(before)


def _always_like(first: Array, function: Callable[..., Any]) -> Callable[..., Any]:
    """Foreign code, checked: the rest of the program counts on the shape that it gave at first."""
    expected = first.shape, first.dtype

    @functools.wraps(function)
    def checked(*args: Any) -> Array:
        out = np.asarray(function(*map(_own, args)))
        if (out.shape, out.dtype) != expected:
            raise RuntimeError(
                f"{checked.__name__} returned {out.shape, out.dtype} after {expected}: under "
                "tl.jit, the shape of an op's result cannot depend on its inputs' values"
            )
        return out

    return checked


def _own(arg: Any) -> Any:
    return arg.copy() if isinstance(arg, np.ndarray) else arg  # it may keep what it is given


def _with_memory(array: Array) -> Array:
    return np.asarray(array) if isinstance(array, (np.generic, int, float)) else array


def _is_array(x: Any) -> bool:
    return hasattr(x, "size") and hasattr(x, "dtype")


def _is_python_number(x: Any) -> bool:
    return x.weak if isinstance(x, Value) else True
