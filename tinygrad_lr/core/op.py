"""An op is a forward function on arrays, and a rule for the gradient of each input."""

from __future__ import annotations

import contextvars
import functools
import inspect
import sys
import weakref
from collections.abc import Callable
from operator import itemgetter
from typing import Any, overload

import numpy as np

from ..backend import Array
from . import foreign
from .graph import Node, call_site, is_ours
from .mode import mode
from .promotion import NOT_TENSORS, as_tensors, promote
from .tensor import Tensor, wrap

Body = Callable[..., Array]
registry: weakref.WeakSet[Op] = weakref.WeakSet()  # every op there is

# Infinity and NaN are values here, not warnings. This is np.errstate at a tenth of its cost.
quiet = contextvars.Context()
quiet.run(np.seterr, all="ignore")


def apply(op: Op, args: tuple[Any, ...]) -> Tensor:
    """Run an op on the arrays inside `args`, and record it if one of them requires grad."""
    values, tracked, dtype, dtypes = list(args), [], None, 0
    for position, arg in enumerate(args):
        if isinstance(arg, Tensor):
            values[position] = array = arg._array
            if arg._node is not None:
                tracked.append(position)
            if array.dtype is not dtype:
                dtype, dtypes = array.dtype, dtypes + 1
        elif isinstance(arg, NOT_TENSORS):
            return apply(op, as_tensors(op, args))
    if "cupy" in sys.modules and (moved := foreign.on_one_device(op, args)):
        return apply(op, moved)
    if dtypes != 1 or dtype.kind != "f":  # type: ignore[union-attr]
        promote(op, args, values)

    try:
        out = quiet.copy().run(op.forward, *values)
    except Exception as error:
        out = foreign.retry_forward(op, values, error)
    if not op.built_in:
        out = foreign.own_array(op, out, values)

    node = None
    if tracked and mode.recording and out.dtype.kind == "f":
        known, edges = (*values, out), []
        for position in tracked:
            rule = op.rules.get(position) or op.other_rule(position)
            edges.append((args[position]._node, rule, rule.pick(known)))
        node = Node(out, op, edges, call_site())
    result = wrap(out, node)
    for watcher in mode.watchers:
        watcher.forward(op, args, result)
    return result


class Op:
    """An operation that tensors can go through. Declare one with `@tl.op`."""

    def __init__(self, forward: Body, *, integers: bool = False, **hints: Any) -> None:
        functools.update_wrapper(self, forward)
        self.name = forward.__name__.strip("_")
        self.integers = integers
        self.hints = hints
        self.signature = inspect.signature(forward)
        self.parameters = list(self.signature.parameters)
        self.forward, self.defaults, self.variadic = foreign.positional(forward, self.signature)
        self.built_in = inspect.isfunction(forward) and is_ours[forward.__code__.co_filename]
        self.rules: dict[int, Rule] = {}
        self.saves = False  # whether the rules keep values that are worth freeing
        registry.add(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        if kwargs or (len(args) != len(self.defaults) and self.variadic is None):
            args = foreign.bind(self, args, kwargs)
        return apply(self, args)

    def derivative(self, name: str) -> Callable[[Body], Body]:
        """Declare the rule for input `name`: a function from `grad` to that input's gradient.

        After `grad` it names what it needs, and only that is saved: any parameter of the forward,
        `out`, or just a shape, as in `x_shape`. A rule for `*inputs` may also name `position`.
        """
        if name not in self.parameters:
            raise TypeError(f"{self.name} has no input {name!r}, only {self.parameters}")

        def declare(function: Body) -> Body:
            position = self.parameters.index(name)
            self.rules[position] = Rule(self, position, function)
            large = {"out", *(rule.input for rule in self.rules.values())}
            self.saves = any(large.intersection(rule.needs) for rule in self.rules.values())
            return function

        return declare

    def other_rule(self, position: int) -> Rule:
        """The rule for a later one of `*inputs`, or else one that says that there is none."""
        if self.variadic in self.rules and position > self.variadic:
            return Rule(self, position, self.rules[self.variadic].function)
        return Rule(self, position, foreign.missing_rule(self, position))

    def __repr__(self) -> str:
        return f"<op {self.name}>"


class Rule:
    """How to get the gradient of one input, and which values of the forward pass that takes."""

    def __init__(self, op: Op, position: int, function: Body) -> None:
        self.function = function
        self.position = position
        self.input = op.parameters[min(position, len(op.parameters) - 1)]
        self.needs = _parameters(function)[1:]
        # Where each is among the forward's arguments, which have `out` added at the end.
        places: dict[str, Any] = {name: i for i, name in enumerate(op.parameters)} | {"out": -1}
        if op.variadic is not None:
            places[op.parameters[-1]] = slice(op.variadic, -1)
        self.places = [places.get(name) for name in self.needs]
        getters = [self._getter(op, name, places) for name in self.needs]
        self.pick: Callable[[Any], Any] = lambda values: [get(values) for get in getters]
        if len(getters) > 1 and None not in self.places:  # the usual cases, at C speed
            self.pick = itemgetter(*self.places)
        elif len(getters) == 1 and isinstance(place := self.places[0], int):
            self.pick = itemgetter(slice(place, None if place == -1 else place + 1))
        elif not getters:
            self.pick = itemgetter(slice(0))

    def _getter(self, op: Op, name: str, places: dict[str, Any]) -> Callable[[Any], Any]:
        if name in places:
            return itemgetter(places[name])
        if name.removesuffix("_shape") in places:
            place = places[name.removesuffix("_shape")]
            return lambda values: getattr(values[place], "shape", ())
        if name == "position" and op.variadic is not None:
            position = self.position - op.variadic
            return lambda values: position
        raise TypeError(
            f"the rule for {self.input!r} of {op.name} asks for {name!r}: after grad, "
            f"it can name any of {list(places)}"
        )


def _parameters(function: Body) -> tuple[str, ...]:
    code = function.__code__
    return code.co_varnames[: code.co_argcount]


@overload
def op(forward: Body, /) -> Op: ...
@overload
def op(*, integers: bool = False, **hints: Any) -> Callable[[Body], Op]: ...
def op(forward: Body | None = None, /, **options: Any) -> Any:
    """Turn a function of NumPy arrays into an operation on tensors.

    The inputs that have a rule arrive in one dtype, a floating one unless `integers` is true.
    The hints, such as `domain` and `shapes`, tell `tl.testing.check_op` what inputs to try.
    """
    return functools.partial(Op, **options) if forward is None else Op(forward, **options)
