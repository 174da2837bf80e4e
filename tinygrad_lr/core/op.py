"""An op is a forward function on arrays, and a rule for the gradient of each input."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, overload

from ..backend import HOST, Array
from . import errors, inputs, rules
from .graph import Edge, Node
from .mode import mode, quiet
from .tensor import Tensor, operators, wrap

Body = Callable[..., Array]
Args = tuple[Any, ...]
Known = dict[str, Any]  # all that a rule could name

# Functions by which the rooms above may change what `record` records. They return the arguments.
amendments: list[Callable[[Op, Args, list[int], Known], Args]] = []


def apply(op: Op, args: Args) -> Tensor:
    """Run an op on the arrays inside `args`, and record it if one of them requires grad."""
    args, arrays, tracked = prepare(op, args)
    try:
        out = quiet.copy().run(op.run, *arrays)
    except Exception as error:
        errors.raise_from_forward(op, arrays, error)
    node = None
    if tracked and mode.recording and out.dtype.kind == "f":
        node = Node(out, op, record(op, args, arrays, tracked, {"out": out}))
    result = wrap(out, node)
    for watcher in mode.watchers:
        watcher.forward(op, args, result)
    return result


def prepare(op: Op, args: Args) -> tuple[Args, list[Any], list[int]]:
    """The arguments; the same as arrays of one device and dtype; and which require grad."""
    arrays, tracked, dtype, alike = list(args), [], None, True
    for position, arg in enumerate(args):
        if isinstance(arg, Tensor):
            arrays[position] = array = arg._array
            if arg._node is not None:
                tracked.append(position)
            alike = alike and isinstance(array, HOST) and (dtype is None or array.dtype is dtype)
            dtype = array.dtype
        elif type(arg) not in inputs.PLAIN:
            alike = False
    if not alike or dtype is None or dtype.kind != "f":
        args = inputs.reconcile(op, args, arrays)
    return args, arrays, tracked


def record(op: Op, args: Args, arrays: list[Any], tracked: list[int], known: Known) -> list[Edge]:
    """An edge to each input that requires grad. It saves what its rule names, and no more."""
    known.update(zip(op.parameters, arrays))
    if op.variadic is not None:
        known[op.parameters[-1]] = arrays[op.variadic :]
    for name in op.shapes:
        known[f"{name}_shape"] = getattr(known[name], "shape", ())
    for amend in amendments:
        args = amend(op, args, tracked, known)
    edges = []
    for position in tracked:
        rule = op.rules.get(position) or rules.rule_for(op, position)
        if op.variadic is not None:
            known["position"] = rule.index
        edges.append((args[position]._node, rule, [*map(known.get, rule.needs)]))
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
