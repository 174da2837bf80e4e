"""Runs a step for real, once, and writes down every primitive that it calls."""

import contextlib
import functools
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ... import backend
from ...backend import Array, ForeignCall, Shape, context, is_array, owner
from ...backend.dispatch import VIEWS, ArrayLike
from ...backend.trees import leaves, tree_map
from ...core.graph import backpropagate
from ..guards import bodies
from ..guards.reach import Reach
from ..ir.program import Program, Value, filled
from .coverage import Coverage
from .loops import looped


def _in_place(ufunc: np.ufunc) -> Callable[["Tracer", Any], "Tracer"]:
    def method(self: "Tracer", other: Any) -> "Tracer":
        target = self.with_memory()
        target[...] = ufunc(self, other)
        return target

    return method


class Tracer(ArrayLike):
    """An array, `base`, together with the Value that says how it was computed.

    To another thread, and once its trace has ended or given up, it is just that array.
    """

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

    def with_memory(self) -> "Tracer":
        if not isinstance(self.base, np.generic):
            return self
        return Tracer(np.array(self.base), self.value, self.trace)

    def concrete(self) -> Array:
        self.trace.give_up("it reads a tensor's value in Python, as item(), `if` and masks do")
        return self.base

    def _leave(self) -> Array:
        """Inside a user's op, refusing makes the engine run the whole body as one opaque call."""
        if self.trace.is_live and self.trace.can_retry:
            raise ForeignCall(f"{self!r} cannot leave the NumPy subset")
        return self.concrete()

    def foreign(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._leave()
        return function(*tree_map(real, args), **tree_map(real, kwargs))

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return np.array(self._leave(), *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        is_public = not name.startswith("_") and hasattr(np.ndarray, name)
        if not is_public or (self.trace.is_live and not self._is_with_user()):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        return getattr(self._leave(), name)

    def _is_with_user(self) -> bool:
        return self.trace.in_body

    def __len__(self) -> int:
        return len(self.base)

    def __bool__(self) -> bool:
        return bool(self._leave())

    def __float__(self) -> float:
        return float(self._leave())

    def __int__(self) -> int:
        return int(self._leave())

    def __setitem__(self, key: Any, new: Array) -> None:
        """A write changes which Value this tracer stands for. Values themselves never change."""
        if getattr(new, "depth", 0) > 0:
            new.concrete()
        if not self.trace.is_live:
            self.base[key] = real(new)
            return
        if key is not ... and key != (...,):
            new = backend.assign(self, new, key)
        value = self.trace.read(self.trace.lift(np.broadcast_to(self.trace.lift(new), self.shape)))
        self.base[...] = real(new)
        self.trace.writes[owner(self.base)] += 1
        written = self.trace.note(self.base, backend.cast, (value, self.dtype))
        self.value, self.version = written.value, written.version


def real(x: Any) -> Any:
    """The array behind a tracer. Anything else stays as it is."""
    return x.base if isinstance(x, Tracer) else x


class Trace:
    """The program being written down, and the first reason why it could not be replayed."""

    def __init__(self, name: str, coverage: Coverage) -> None:
        self.program, self.coverage = Program(name), coverage
        self.thread = threading.get_ident()
        self.active = False
        self.in_body = self.can_retry = False  # whether a user's op is running, and may run again
        self.failed = False  # whether an array call has raised
        self.obstacle: str | None = None
        self.writes: Counter[int] = Counter()  # by block of memory
        self.settings: dict[Value, tuple[dict[str, Any], tuple[Any, ...]]] = {}
        self.views: set[Value] = set()  # the steps that gave their operand's own memory
        self.orders: dict[Value, Shape] = {}  # of the axes in memory, where that is not the usual
        self.surveys: dict[Any, Reach] = {}  # of the bodies of the user's ops

    @property
    def is_live(self) -> bool:
        """Whether what is being computed now is written down."""
        return self.active and not self.obstacle and threading.get_ident() == self.thread

    def give_up(self, reason: str) -> None:
        """The step still finishes, so its results and effects are the eager ones."""
        if threading.get_ident() == self.thread:
            self.obstacle = self.obstacle or f"{reason}{self.coverage.where()}"

    def input(self, array: Array, weak: bool = False) -> Tracer:
        value = Value(np.shape(array), np.result_type(array) if weak else array.dtype, weak=weak)
        self.program.inputs.append(value)
        return Tracer(array, value, self)

    def lift(self, array: Array) -> Tracer:
        """An array that was made without any input is a constant."""
        if isinstance(array, Tracer) and array.trace is self:
            return array if type(array) is Tracer else Tracer(array.base, array.value, self)
        array = np.asarray(array) if type(array) in (bool, int, float) else real(array)
        kept = np.array(array) if isinstance(array, np.generic) else array.copy()
        return Tracer(array, Value(array.shape, array.dtype, array=kept), self)

    def read(self, tracer: Tracer) -> Value:
        if tracer.version != self.writes[owner(tracer.base)]:
            self.give_up("it writes to memory that another tensor shares, and then uses both")
        return tracer.value

    def call(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Array:
        """Run a primitive on the real arrays, and note it as a step."""
        with self.coverage.paused():
            plain = [backend.keeping_order(real(arg)) for arg in args]
            if isinstance(function, np.ufunc):  # CuPy takes a host scalar, but no 0-d host array
                plain = [x[()] if isinstance(x, np.ndarray) else x for x in plain]
            if not self.is_live:
                return function(*plain)
            try:
                out = function(*plain)
            except Exception:
                self.failed = True
                self.give_up("it goes on after an array call has failed")
                raise
            if function is backend.opaque:
                args = (_always_like(out, args[0]), *args[1:])
            if function is backend.full:
                function, args = filled, (*args[1:], str(backend.device_of(args[0])))
            operands = tuple(self.read(self.lift(arg)) if is_array(arg) else arg for arg in args)
            weak = isinstance(function, np.ufunc) and all(map(_is_python_number, operands))
            tracer = self.note(out, function, operands, weak)
            if function in VIEWS and owner(out) == owner(plain[0]):
                self.views.add(tracer.value)
            return tracer

    def note(self, out: Array, function: Any, args: tuple[Any, ...], weak: bool = False) -> Tracer:
        """Add the step that gave `out`."""
        value = Value(out.shape, out.dtype, function, args, weak=weak, phase=self._phase())
        self.program.steps.append(value)
        if out.ndim > 1 and not out.flags.c_contiguous:
            self.orders[value] = tuple(sorted(range(out.ndim), key=lambda i: -out.strides[i]))
        return Tracer(out.item() if weak else out, value, self)

    def _phase(self) -> str:
        frame: Any = sys._getframe()
        while frame is not None:
            if frame.f_code is backpropagate.__code__ or frame.f_code.co_name == "accumulate":
                return "backward"
            if frame.f_globals.get("__name__", "").startswith("tinygrad_lr.optim"):
                return "update"
            frame = frame.f_back
        steps = self.program.steps
        return "update" if steps and steps[-1].phase != "forward" else "forward"

    def _drawn(self, sample: Callable[..., Array], shape: Shape, *options: Any) -> Array:
        return self.call(sample, (shape, *options))

    def _called(self, body: Callable[..., Any], *values: Any) -> Any:
        """A user's body sees tracers only if it cannot tell them from arrays."""
        with self.coverage.paused():
            if body not in self.surveys:
                self.surveys[body] = bodies.survey(body)
            found = self.surveys[body]
            if obstacle := bodies.obstacle(found):
                self.give_up(f"{getattr(body, '__name__', 'an op')} {obstacle}")
            traced = any(isinstance(x, Tracer) for x in leaves(values))
            if traced and (self.obstacle or bodies.tests_types(found)):
                raise ForeignCall("this body has to be given real arrays")
            outer = self.in_body, self.can_retry
            self.in_body, self.can_retry = True, not bodies.may_write(found)
        try:
            return body(*values)
        finally:
            self.in_body, self.can_retry = outer

    def _variable(self, group: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
        variables = {key: self._setting(group[key], group, key) for key in keys if key in group}
        return group | variables if self.is_live else group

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
        try:
            vars(context).update(drawn=self._drawn, called=self._called, variable=self._variable)
            vars(context).update(unrepeatable=self.give_up, looped=functools.partial(looped, self))
            self.active = True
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
            raise RuntimeError(f"the shape of what {checked.__name__} returns depends on values")
        return out

    return checked


def _own(arg: Any) -> Any:
    return arg.copy() if isinstance(arg, np.ndarray) else arg  # it may keep what it is given


def _is_python_number(x: Any) -> bool:
    return x.weak if isinstance(x, Value) else True
