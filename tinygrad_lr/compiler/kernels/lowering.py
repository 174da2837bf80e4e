"""From primitives to statements. Views cost nothing here: they only change strides."""

import functools
import math
import operator
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ... import backend
from ...backend import Array, Shape, primitives
from ...backend.dispatch import VIEWS
from ...backend.random import sample
from ..ir.program import Program, Value, counting, filled, result
from .statements import Buffer, Call, Loop, Statement, View, allocate, constant
from .target import Target

LONG_SUM = 4096  # additions in a row, above which float32 loses digits
COMBINE = {
    "sum": "add",
    "max": "maximum",
    "min": "minimum",
    "prod": "multiply",
    "any": "logical_or",
    "all": "logical_and",
}


class Unsupported(Exception):
    """This step has to be a call to NumPy."""


class Lowering:
    """Fills `statements`, and finds the buffers of the program's inputs and outputs."""

    def __init__(
        self, program: Program, fixed: dict[Value, Array], target: Target, given: Any = ()
    ) -> None:
        """The body of a loop is `given` a View for each of its inputs."""
        self.target, self.rules = target, {**RULES, **target.rules}
        self.statements: list[Statement] = []
        self.seen_by_python: set[Buffer] = set()
        self.fallible: set[Statement] = set()
        self.views: dict[Value, View] = {}
        self.results = {*program.outputs, *program.updates.values()}
        for value in program.inputs:
            array = fixed[value] if value in fixed else np.empty(value.shape, value.dtype)
            self.views[value] = View(Buffer(array, "fixed" if value in fixed else "passed"), array)
        self.views.update(given)
        self.passed = [self.views[value].buffer for value in program.inputs if value not in fixed]
        # Draws on the host depend on nothing, so they go first and leave the rest in one piece.
        for step in sorted(program.steps, key=lambda step: step.function is not sample):
            start = len(self.statements)
            self.views[step] = self._lower(step)
            self.fallible.update(self.statements[start:] if step.can_fail else ())
        self.outputs = [self._output(self.view(value)) for value in program.outputs]
        updates = {self.views[old]: self.view(new) for old, new in program.updates.items()}
        self.statements = _needed(target.refine(self.statements), updates.values())
        self._updates(updates)

    def view(self, x: Any, dtype: Any = None) -> View:
        if not isinstance(x, Value):
            return constant(np.array(x, dtype))
        if x.array is not None and x not in self.views:
            self.views[x] = constant(np.array(x.array))
        return self.views[x]

    def _lower(self, step: Value) -> View:
        default = _ufunc if isinstance(step.function, np.ufunc) else None
        rule = self.rules.get(step.function, default)
        values, start = [step, *step.operands], len(self.statements)
        try:
            empty = any(x.size == 0 for x in values) and step.function not in (backend.loop, result)
            if rule is None or empty:
                raise Unsupported
            return rule(self, step, *step.args)
        except (Unsupported, OverflowError):
            del self.statements[start:]
            return self.call(step.function, step.args, allocate(step.shape, step.dtype))

    def call(self, function: Any, args: Any, target: View, only_if: View | None = None) -> View:
        """Leave native code for one call. Python can only see scratch and fixed memory."""
        shown = []
        for arg in args:
            view = self.view(arg) if isinstance(arg, Value) else arg
            if isinstance(view, View) and view.buffer.kind == "passed":
                view = self.copy(view)
            shown.append(Weak(view) if isinstance(arg, Value) and arg.weak else view)
        sources = [
            x.view if isinstance(x, Weak) else x for x in shown if isinstance(x, (View, Weak))
        ]
        sources += [only_if] if only_if else []
        self.seen_by_python.update(view.buffer for view in (target, *sources))
        self.statements.append(Call(target, sources, function, tuple(shown), only_if))
        return target

    def loop(self, target: View, function: str, sources: list[View], **options: Any) -> View:
        shape = np.broadcast_shapes(target.shape, *(source.shape for source in sources))
        if 0 in shape:
            return target
        if options.get("combine"):
            whole = View(target.buffer, target.buffer.array)
            self.loop(
                whole, "copy", [self.view(options["initial"], target.dtype)], overwritten=True
            )
        options.setdefault("dtypes", [source.dtype for source in sources])
        spread = [source.spread(shape) for source in sources]
        self.statements.append(Loop(target.spread(shape), spread, function, **options))
        return target

    def multiply_by_loops(self, a: View, b: View, out: View) -> None:
        """`out = a @ b` as a sum of products, which fuses like any other."""
        if a.shape[-1] == 1:
            self.loop(out, "multiply", [a, b])
        else:
            terms = [a.seen(np.expand_dims, -1), b.seen(np.expand_dims, -3)]
            self.loop(out.seen(np.expand_dims, -2), "multiply", terms, combine="add", initial=0)

    def copy(self, source: View) -> View:
        """A copy with its rows one after another."""
        return self.loop(allocate(source.shape, source.dtype), "copy", [source])

    def like(self, step: Value, sources: list[View]) -> View:
        """Memory for an elementwise step, laid out like its largest source."""
        spread = [source.spread(step.shape) for source in sources]
        leader = max(spread, key=lambda view: view.once(view.strides).array.size)
        return allocate(step.shape, step.dtype, None if step in self.results else leader.order)

    def check(self, index: View, low: int, high: int, what: str) -> None:
        """Native code only finds out whether an index is bad. Python then raises the error."""
        ends = [constant(np.array(end, np.int64)) for end in (low, high)]
        flag, dtypes = allocate((), bool), [np.dtype(np.int64)] * 3
        self.loop(
            flag, "outside", [index, *ends], dtypes=dtypes, combine="logical_or", initial=False
        )
        index = self.copy(index)
        self.call(
            backend.check_range, (index, low, high, what), allocate(index.shape, index.dtype), flag
        )

    def _output(self, view: View) -> Buffer:
        mine = view.buffer.kind == "scratch" and view.is_whole and view.array.flags.c_contiguous
        if not mine or view.buffer in self.seen_by_python:
            view = self.copy(view)
        view.buffer.kind = "output"
        return view.buffer

    def _updates(self, updates: dict[View, View]) -> None:
        """Compute a new value straight into its input where that is safe, and else copy it last."""
        changing = {old.buffer for old in updates}
        updates = {
            old: self.copy(new) if new.buffer in changing else new for old, new in updates.items()
        }
        last_read = {view.buffer: i for i, s in enumerate(self.statements) for view in s.sources}
        writers = {s.target.buffer: (i, s) for i, s in enumerate(self.statements)}
        # No input is written before the last statement that may raise.
        safe = max([-1, *(i for i, s in enumerate(self.statements) if s in self.fallible)])
        for old, new in updates.items():
            position, writer = writers.get(new.buffer, (-1, None))
            unread = max(last_read.get(old.buffer, -1), safe) <= position
            private = new.buffer not in self.seen_by_python
            if unread and private and _can_overwrite(writer, new, old):
                new.buffer.home = old.buffer
            else:
                target = View(Buffer(old.array, home=old.buffer), old.array)
                self.loop(target, "copy", [new], overwritten=True)


def _needed(statements: list[Statement], wanted: Iterable[View]) -> list[Statement]:
    """Without those whose only effect is on scratch that nobody reads."""
    read, kept = {view.buffer for view in wanted}, []
    for statement in reversed(statements):
        made = statement.target.buffer
        if not statement.is_pure or made.kind != "scratch" or made in read:
            read.update(view.buffer for view in statement.sources)
            kept.append(statement)
    return kept[::-1]


def _can_overwrite(writer: Statement | None, new: View, old: View) -> bool:
    """Whether the loop that makes `new` reads `old` only at the element that it would write."""
    if not (isinstance(writer, Loop) and writer.is_map and writer.indirect is None):
        return False
    free = new.buffer.kind == "scratch" and new.buffer.home is None
    reads = {(x.offset, x.strides) for x in writer.sources if x.buffer is old.buffer}
    fits = new.is_whole and new.strides == old.strides
    return free and fits and reads <= {(0, writer.target.strides)}


class Weak:
    """An argument of a Call that must arrive as a Python float."""

    def __init__(self, view: View) -> None:
        self.view = view


def _ufunc(to: Lowering, step: Value, *args: Any) -> View:
    ufunc: Any = step.function
    kinds = [(float if x.weak else x.dtype) if isinstance(x, Value) else type(x) for x in args]
    *dtypes, _ = ufunc.resolve_dtypes((*[np.dtype(bool) if k is bool else k for k in kinds], None))
    if not to.target.supports(ufunc, dtypes):
        raise Unsupported
    if ufunc is np.power and np.shape(args[1]) == ():
        return _power(to, step, *args)
    return _map(to, step, ufunc.__name__, args, dtypes)


def _power(to: Lowering, step: Value, x: Any, exponent: Any) -> View:
    """NumPy takes a root for a lone exponent of 0.5, which differs from pow at -inf and -0."""
    base, by = to.view(x, step.dtype), to.view(exponent, step.dtype)

    def apply(function: str, *sources: View) -> View:
        dtypes = [step.dtype] * len(sources)
        return to.loop(to.like(step, [base]), function, list(sources), dtypes=dtypes)

    if by.buffer.kind != "constant":
        half = [by, to.view(0.5, step.dtype)]
        is_root = to.loop(allocate((), bool), "equal", half, dtypes=[step.dtype] * 2)
        choices = [is_root, apply("sqrt", base), apply("power", base, by)]
        return to.loop(to.like(step, [base]), "where", choices)
    if by.array in (2, 3, 4):  # pow would be a call for each element
        return functools.reduce(functools.partial(apply, "multiply"), [base] * int(by.array))
    return apply("sqrt", base) if by.array == 0.5 else apply("power", base, by)


def _map(to: Lowering, step: Value, function: str, args: Any, dtypes: list[Any]) -> View:
    sources = [to.view(arg, dtype) for arg, dtype in zip(args, dtypes)]
    if any(x.dtype.kind == "f" and dtype.kind in "iu" for x, dtype in zip(sources, dtypes)):
        raise Unsupported  # LLVM leaves NaN as an integer undefined
    # What all the sources repeat along an axis is computed once, and repeated.
    moves = np.any([x.spread(step.shape).strides for x in sources], 0)
    sources = [x.spread(step.shape).once(moves) for x in sources]
    shape = sources[0].shape
    out = to.like(step if shape == step.shape else replace(step, shape=shape), sources)
    sources = [_alongside(to, x, out) for x in sources]
    return to.loop(out, function, sources, dtypes=dtypes).spread(step.shape)


def _alongside(to: Lowering, source: View, out: View) -> View:
    """A small source that is broadcast, laid out like the result if it would jump along that."""
    small = source.once(source.strides)
    jumps = any(mine == 1 < theirs for mine, theirs in zip(out.strides, source.strides))
    if not jumps or small.array.size * 16 > out.array.size:
        return source
    return to.loop(allocate(small.shape, small.dtype, out.order), "copy", [small])


def _rearranged(to: Lowering, step: Value, x: Value, *options: Any) -> View:
    function: Any = step.function
    if function is operator.getitem and ... not in options[0]:
        options = ((*options[0], ...),)
    view = to.view(x).seen(function, *options)
    if view.buffer is not to.view(x).buffer:  # these strides do not allow it without a copy
        view = to.copy(to.view(x)).seen(function, *options)
    return view


def _windows(to: Lowering, step: Value, x: Value, *options: Any) -> View:
    """Each element is read many times, so it pays to put them in the order of the windows."""
    view = to.view(x)
    in_order = [stride for stride in view.strides if stride][-1:] == [1]
    return (view if in_order else to.copy(view)).seen(backend.windows, *options)


def _reduce(to: Lowering, step: Value, x: Value, name: str, axes: Shape, keepdims: bool) -> View:
    source, combine = to.view(x), COMBINE[name]
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    order = None if step in to.results else source.order
    run = max([1, *(x.shape[axis] for axis in axes if source.strides[axis] == 1)])
    lanes = min(run, to.target.lanes)
    long = combine == "add" and step.dtype == np.float32 and x.size // step.size > LONG_SUM * lanes
    out = allocate(shape, np.float64 if long else step.dtype, order)
    initial = _start(combine, out.dtype)
    to.loop(out, "copy", [source], dtypes=[out.dtype], combine=combine, initial=initial)
    if long:
        out = to.loop(allocate(shape, step.dtype, order), "copy", [out], dtypes=[step.dtype])
    return out if keepdims else out.seen(np.squeeze, axes)


def _start(combine: str, dtype: Any) -> Any:
    """The value that a reduction starts from."""
    if combine not in ("maximum", "minimum"):
        return getattr(np, combine).identity
    ends = {"f": (-math.inf, math.inf), "b": (False, True)}.get(dtype.kind)
    lowest, highest = ends or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return lowest if combine == "maximum" else highest


def _matmul(to: Lowering, step: Value, a: Value, b: Value) -> View:
    if step.dtype.kind != "f" or a.dtype != b.dtype:
        raise Unsupported
    *batch, down, across = range(len(step.shape))
    # Keep the long axis of a narrow result contiguous: that is the one that loops vectorise along.
    narrow = step.shape[-1] < min(to.target.lanes, step.shape[-2]) and step not in to.results
    out = allocate(step.shape, step.dtype, (*batch, across, down) if narrow else None)
    to.target.multiply(to, to.view(a), to.view(b), out)
    return out


def _assign(to: Lowering, step: Value, x: Value, value: Any, key: Any) -> View:
    part, base = to.view(value, step.dtype), to.view(x)
    if part.dtype.kind == "f" and step.dtype.kind in "iu":
        raise Unsupported
    # A padded array takes the layout of what it holds.
    inside = not any(base.strides) and len(part.shape) == len(step.shape) and step not in to.results
    out = allocate(step.shape, step.dtype, part.order) if inside else to.like(step, [base])
    to.loop(out, "copy", [base], overwritten=True)
    target = out.seen(operator.getitem, key if ... in key else (*key, ...))
    part = part.seen(np.reshape, part.shape[max(len(part.shape) - len(target.shape), 0) :])
    to.loop(target, "copy", [part], dtypes=[step.dtype], overwritten=True)
    return out


def _concatenate(to: Lowering, step: Value, axis: int, *parts: Value) -> View:
    out, start = allocate(step.shape, step.dtype), 0
    for part in parts:
        end = start + part.shape[axis]
        target = out.seen(operator.getitem, (slice(None),) * axis + (slice(start, end),))
        to.loop(target, "copy", [to.view(part)], dtypes=[step.dtype], overwritten=True)
        start = end
    return out


def _overlap(
    to: Lowering, step: Value, values: Value, axis: int, lengths: Shape, *steps: Shape
) -> View:
    out = allocate(step.shape, step.dtype)
    places = out.seen(backend.windows, axis, values.shape[axis : axis + len(lengths)], *steps)
    tiles = {} if places.is_whole else {"combine": "add", "initial": 0}
    to.loop(places, "copy", [to.view(values)], **tiles)
    return out


def _indexed(
    to: Lowering, table: View, index: Value, axis: int
) -> tuple[View, View, tuple[int, int]]:
    """The first slice of `table` and the index, shaped to broadcast, and how the index moves it."""
    size, after = table.shape[axis], len(table.shape) - axis - 1
    to.check(to.view(index), -size, size, "index")
    key = (slice(None),) * axis + (0, *[None] * len(index.shape), ...)
    places = to.view(index).seen(operator.getitem, (..., *[None] * after))
    return table.seen(operator.getitem, key), places, (table.strides[axis], size)


def _take(to: Lowering, step: Value, x: Value, index: Value, axis: int) -> View:
    first, places, indirect = _indexed(to, to.view(x), index, axis)
    options = {"dtypes": [step.dtype, np.dtype(np.int64)], "indirect": indirect}
    return to.loop(allocate(step.shape, step.dtype), "copy", [first, places], **options)


def _scatter(
    to: Lowering, step: Value, values: Value, index: Value, axis: int, size: int, combine: str
) -> View:
    out = allocate(step.shape, step.dtype)
    first, places, indirect = _indexed(to, out, index, axis)
    options = {"dtypes": [step.dtype, np.dtype(np.int64)], "indirect": indirect}
    to.loop(first, "copy", [to.view(values), places], combine=combine, initial=0, **options)
    return out


def _check_range(to: Lowering, step: Value, index: Value, low: int, high: int, what: str) -> View:
    if index.dtype.kind == "f":
        raise Unsupported
    to.check(to.view(index), low, high, what)
    return to.view(index)


def _counting(to: Lowering, step: Value, shape: Shape, device: str) -> View:
    view = allocate(shape, step.dtype)
    view.buffer.kind = "counting"
    return view


def _where(to: Lowering, step: Value, *args: Any) -> View:
    return _map(to, step, "where", args, [np.dtype(bool), step.dtype, step.dtype])


def _total(to: Lowering, step: Value, x: Value, axes: Shape, keepdims: bool) -> View:
    return _reduce(to, step, x, "sum", axes, keepdims)


RULES: dict[Any, Any] = {
    **dict.fromkeys(VIEWS, _rearranged),
    filled: lambda to, step, shape, value, dtype, device: to.view(value, dtype).spread(shape),
    backend.windows: _windows,
    counting: _counting,
    np.where: _where,
    backend.cast: lambda to, step, x, dtype: _map(to, step, "copy", [x], [step.dtype]),
    backend.total: _total,
    primitives.reduce: _reduce,
    np.matmul: _matmul,
    backend.assign: _assign,
    backend.concatenate: _concatenate,
    backend.overlap: _overlap,
    backend.take: _take,
    backend.scatter: _scatter,
    backend.check_range: _check_range,
}
