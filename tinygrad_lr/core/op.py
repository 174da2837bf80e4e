"""An op is a forward function on arrays, and a rule for the gradient of each input."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable
from typing import Any, overload

import numpy as np

from ..backend import HOST, Array
from . import errors, inputs, rules
from .graph import Edge, Node
from .mode import mode
from .tensor import Tensor, operators, wrap

Body = Callable[..., Array]
Args = tuple[Any, ...]

# Functions by which the rooms above may change what is recorded: amend(op, args, known) -> args.
amendments: list[Callable[[Op, Args, dict[str, Any]], Args]] = []

# Infinity and NaN are values here, not warnings. This is np.errstate at a tenth of its cost.
quiet = contextvars.Context()
quiet.run(np.seterr, all="ignore")


def apply(op: Op, args: Args) -> Tensor:
    """Run an op on the arrays inside `args`, and record it if one of them requires grad."""
    args, arrays = prepare(op, args)
    try:
        out = quiet.copy().run(op.run, *arrays)
    except Exception as error:
        errors.raise_from_forward(op, arrays, error)
    edges = record(op, args, arrays, {"out": out}) if mode.recording else []
    result = wrap(out, Node(out, op, edges) if edges and out.dtype.kind == "f" else None)
    for watcher in mode.watchers:
        watcher.forward(op, args, result)
    return result


def prepare(op: Op, args: Args) -> tuple[Args, list[Any]]:
    """The arguments, and the same with arrays for tensors: on one device, and in one dtype."""
    arrays, dtype = list(args), None
    for position, arg in enumerate(args):
        if isinstance(arg, Tensor):
            arrays[position] = array = arg._array
            if not isinstance(array, HOST) or (dtype is not None and array.dtype is not dtype):
                return inputs.reconcile(op, args)
            dtype = array.dtype
        elif isinstance(arg, inputs.NEED_CONVERTING):
            return inputs.reconcile(op, args)
    return (args, arrays) if dtype is not None and dtype.kind == "f" else inputs.reconcile(op, args)


def record(op: Op, args: Args, arrays: list[Any], known: dict[str, Any]) -> list[Edge]:
    """An edge to each input that requires grad. It saves what its rule names, and no more."""
    known.update(zip(op.parameters, arrays))
    if op.variadic is not None:
        known[op.parameters[-1]] = arrays[op.variadic :]
    for name in op.shapes:
        known[f"{name}_shape"] = getattr(known[name], "shape", ())
    for amend in amendments:
        args = amend(op, args, known)
    edges = []
    for position, arg in enumerate(args):
        if isinstance(arg, Tensor) and arg._node is not None:
            rule = op.rules.get(position) or rules.rule_for(op, position)
            if op.variadic is not None:
                known["position"] = rule.index
            edges.append((arg._node, rule, tuple(map(known.get, rule.needs))))
    return edges


class Op:
    """An operation that tensors can go through. Declare one with `@tl.op`."""

    built_in = True
    apply = apply
    saved_as_tensors = rules.saved_as_tensors

    def __init__(self, forward: Body, *, integers: bool = False, **hints: Any) -> None:
        functools.update_wrapper(self, forward)
        self.name = forward.__name__.strip("_")
        self.forward = self.run = forward  # as it was written, and as `apply` calls it
        self.integers, self.hints = integers, hints
        self.parameters, self.defaults, self.variadic = inputs.parameters_of(forward)
        self.values = [*self.parameters, "out"]  # what a rule may name
        self.rules: dict[int, rules.Rule] = {}  # by the position of the input
        self.shapes: set[str] = set()  # the values whose shape a rule names
        self.saves: set[str] = set()  # and the arrays that one names
        if "operator" in hints:
            operators[hints["operator"]] = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs or (len(args) != len(self.defaults) and self.variadic is None):
            args = inputs.bind(self, args, kwargs)
        return self.apply(args)

    def derivative(self, name: str) -> Callable[[Body], Body]:
        """Declare the rule for input `name`: a function from `grad` to that input's gradient.

        After `grad` it names what it needs, and only that is saved: any parameter of the forward,
        `out`, or just a shape, as in `x_shape`. A rule for `*inputs` may also name `position`.
        """

        def declare(function: Body) -> Body:
            rules.add(self, rules.rule_from(self, name, function))
            return function

        return declare

    def may_broadcast(self, node: Node, edge: Edge, shape: Any, axes: Any) -> bool:
        """Whether broadcasting explains why a rule's result of this `shape` has these `axes`."""
        return True

    def __repr__(self) -> str:
        return f"<op {self.name}>"


@overload
def op(forward: Body, /) -> Op: ...
@overload
def op(**options: Any) -> Callable[[Body], Op]: ...
def op(forward: Body | None = None, /, **options: Any) -> Any:
    """`@op` or `@op(options)`, for the package's own ops. `tl.op` adds guards for foreign code."""
    return functools.partial(Op, **options) if forward is None else Op(forward, **options)
