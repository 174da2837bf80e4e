"""Decorators by which an op's own file makes it a method, an operator or NumPy's answer."""

import functools
from collections.abc import Callable
from typing import Any

from ..core.methods import Methods
from ..core.op import Op
from ..core.tensor import Tensor, operate
from ..views import writes

ANSWERS: dict[Any, Callable[..., Any]] = {}  # what each primitive does when it is given tensors
ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod"}
ARITHMETIC |= {"**": "pow", "&": "and", "|": "or", "^": "xor"}
COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


def method_as[F: Callable[..., Any]](*names: str) -> Callable[[F], F]:
    """Make `f(x, ...)` a method of Tensor, under each of these names."""

    def declare(function: F) -> F:
        member: Any = function
        if isinstance(function, Op):  # only a plain function gets `self`
            member = functools.wraps(function, updated=())(lambda *a, **k: function(*a, **k))
        for name in names:
            setattr(Methods, name, member)
        return function

    return declare


def method[F: Callable[..., Any]](function: F) -> F:
    """`f(x, ...)` is also `x.f(...)`."""
    return method_as(function.__name__)(function)


def method_in_place[F: Callable[..., Any]](function: F) -> F:
    """`f(x, ...)` is also `x.f(...)`, and `x.f_(...)` writes the result to `x`."""
    name = f"{function.__name__}_"
    setattr(Methods, name, writes.in_place(function, name))
    return method(function)


def method_reshaping[F: Callable[..., Any]](function: F) -> F:
    """`f(x, ...)` is also `x.f(...)`, and `x.f_(...)` makes `x` that view."""
    name = f"{function.__name__}_"
    setattr(Methods, name, writes.reshaping(function, name))
    return method(function)


def attribute[F: Callable[..., Any]](function: F) -> F:
    """`f(x)` is also `x.f`."""
    setattr(Methods, function.__name__, property(function))
    return function


def infix(op: Op) -> Op:
    """Give Tensor the forms of the op's `operator` that its class does not spell out."""
    symbol = op.hints["operator"]

    def left(self: Tensor, other: Any) -> Any:
        return operate(self, symbol, other)

    def right(self: Tensor, other: Any) -> Any:
        return operate(other, symbol, self)

    if symbol in COMPARISONS:
        forms = {COMPARISONS[symbol]: left}
    else:
        name, in_place = ARITHMETIC[symbol], writes.in_place(op, f"in-place {op.name}")
        forms = {name: left, f"r{name}": right, f"i{name}": in_place}
    for name, form in forms.items():
        if f"__{name}__" not in vars(Tensor):
            method_as(f"__{name}__")(form)
    return op


def answers[F: Callable[..., Any]](*primitives: Any) -> Callable[[F], F]:
    """Run this for NumPy's function, or the backend's, when that is given tensors."""

    def declare(function: F) -> F:
        ANSWERS.update(dict.fromkeys(primitives, function))
        return function

    return declare
