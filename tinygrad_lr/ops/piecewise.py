"""Functions with corners and steps. At a corner, the gradient is the one PyTorch chooses."""

from typing import Any

import numpy as np

from ..backend import Array, keep, subset
from ..backend.shortcuts import at_least_zero
from ..core.op import apply, op
from ..core.tensor import Tensor
from .arithmetic import Operand, flat
from .declare import answers, method, method_as, method_in_place

__all__ = [
    "abs", "absolute", "ceil", "clamp", "clip", "floor", "masked_fill", "maximum", "minimum",
    "relu", "round", "sign", "trunc", "where",
]  # fmt: skip
OFF = (
    "a ReLU passes nothing back where its input is not positive. Such zeros are no fault, unless "
    "a unit is off for all inputs, which tl.watch counts"
)
DEAD = (
    "On this pass the ReLU is dead altogether. If it stays so, try leaky_relu, a lower learning "
    "rate or other initial weights."
)
WINNER = "only the element that wins gets a gradient"
STEP = "it is a step function, flat wherever it has a slope"


@answers(np.absolute, np.fabs)
@method_as("__abs__")
@method_in_place
@op(integers=True)
def abs(input: Array) -> Array:
    """|input|"""
    return np.abs(input)


@abs.derivative("input")
def abs_grad(grad: Array, input: Array) -> Array:
    return grad * np.sign(input)


@method_in_place
@op(integers=True, stops=OFF, remedy=DEAD)
def relu(input: Array) -> Array:
    """max(input, 0)"""
    return at_least_zero(input)


@relu.derivative("input")
def relu_grad(grad: Array, out: Array) -> Array:
    return keep(grad, out != 0)


@answers(np.maximum)
@method
@op(integers=True, stops=WINNER)
def maximum(input: Array, other: Array) -> Array:
    """The larger of each pair. A tie shares the gradient."""
    return np.maximum(input, other)


@answers(np.minimum)
@method
@op(integers=True, stops=WINNER)
def minimum(input: Array, other: Array) -> Array:
    """The smaller of each pair. A tie shares the gradient."""
    return np.minimum(input, other)


@maximum.derivative("input")
@minimum.derivative("other")
def maximum_grad_input(grad: Array, input: Array, other: Array) -> Array:
    return np.where(input == other, grad / 2, keep(grad, ~(input < other)))


@maximum.derivative("other")
@minimum.derivative("input")
def maximum_grad_other(grad: Array, input: Array, other: Array) -> Array:
    return np.where(input == other, grad / 2, keep(grad, ~(input > other)))


def _limits(draw: Any) -> tuple[Any, ...]:
    """For `check_op`: one limit or both, as tensors or numbers."""
    x, low, high = draw.operands(3)
    return x, *draw.pick((low, high), (low, None), (None, high), (-1.0, 1.0))


@method_as("clip")
@method_in_place
@op(integers=True, sample=_limits, stops="it is constant where its input is outside the limits")
def clamp(input: Array, min: Array = None, max: Array = None) -> Array:
    """`input`, raised to at least `min` and then lowered to at most `max`."""
    if min is None and max is None:
        raise TypeError("clamp needs min, max or both")
    raised = input if min is None else np.maximum(input, min)
    return raised if max is None else np.minimum(raised, max)


@clamp.derivative("input")
def clamp_grad_input(grad: Array, input: Array, min: Array, max: Array) -> Array:
    if min is None or max is None:
        total = keep(grad, input > min if max is None else input < max)
    else:
        total = keep(grad, (input > min) & (input < max))
        grad = keep(grad, min <= max) if hasattr(min, "shape") or hasattr(max, "shape") else grad
    for limit in (min, max):
        if hasattr(limit, "shape"):  # a tensor shares a tie with the input; a number takes it all
            total = total + keep(grad, input == limit) / 2
    return total


@clamp.derivative("min")
def clamp_grad_min(grad: Array, input: Array, min: Array, max: Array) -> Array:
    if max is None:
        return keep(grad, input < min) + keep(grad, input == min) / 2
    return keep(grad, (input < min) & (min <= max)) + keep(grad, (input == min) & (min < max)) / 2


@clamp.derivative("max")
def clamp_grad_max(grad: Array, input: Array, min: Array, max: Array) -> Array:
    if min is None:
        return keep(grad, input > max) + keep(grad, input == max) / 2
    return keep(grad, (input > max) | (min > max)) + keep(grad, (input == max) & (min < max)) / 2


@op(integers=True, stops="its mask chose the other branch there")
def _where(condition: Array, input: Array, other: Array) -> Array:
    for number, beside in ((input, other), (other, input)):
        if type(number) is int and getattr(beside, "dtype", np.dtype(float)).kind in "iu":
            beside.dtype.type(number)  # raises if it does not fit, where np.where would wrap it
    return np.where(condition, input, other)


@_where.derivative("input")
def where_grad_input(grad: Array, condition: Array) -> Array:
    return keep(grad, condition)


@_where.derivative("other")
def where_grad_other(grad: Array, condition: Array) -> Array:
    return keep(grad, np.logical_not(condition))


def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Any:
    """`input` where the condition holds, else `other`. With neither: where it holds."""
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    if getattr(condition, "dtype", None) != np.bool_:
        raise TypeError("where needs a boolean tensor as its condition, such as x > 0")
    return apply(_where, (condition, input, other))


@method_as("where")
def _where_method(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where the condition holds, and `other` elsewhere."""
    return where(condition, self, other)


@answers(np.where)
def _numpy_where(condition: Any, input: Operand, other: Operand) -> Tensor:
    if isinstance(condition, Tensor) and condition.dtype != bool:
        condition = condition != 0
    return apply(_where, (condition, input, other))


@method_in_place
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """`input`, with `value` wherever `mask` is true."""
    if input.dtype.kind != "f":  # or the other elements would pass through a float and be rounded
        value = value.to(input.dtype) if isinstance(value, Tensor) else input.dtype.type(value)
    return where(mask, value, input).to(input.dtype)


def _whole(round: Any, input: Array) -> Array:
    return round(input) if input.dtype.kind == "f" else np.copy(input)


@answers(np.sign)
@method_in_place
@op(integers=True, stops=STEP)
def sign(input: Array) -> Array:
    """-1, 0 or 1."""
    return np.copy(input) if input.dtype.kind == "b" else np.sign(input)


@answers(np.floor)
@method_in_place
@op(integers=True, stops=STEP)
def floor(input: Array) -> Array:
    """Rounded down."""
    return _whole(np.floor, input)


@answers(np.ceil)
@method_in_place
@op(integers=True, stops=STEP)
def ceil(input: Array) -> Array:
    """Rounded up."""
    return _whole(np.ceil, input)


@answers(np.rint)
@method_in_place
@op(integers=True, stops=STEP, sample=lambda draw: (*draw.operands(1), draw.pick(0, 1, -1)))
def round(input: Array, decimals: int = 0) -> Array:
    """Rounded to the nearest, and halves to the even neighbour."""
    if decimals < 0 or (decimals and input.dtype.kind == "f"):
        return subset.round(input, decimals)  # CuPy's own has other digits
    return _whole(np.rint, input)


@answers(np.trunc)
@method_in_place
@op(integers=True)
def trunc(input: Array) -> Array:
    """Rounded toward zero."""
    return _whole(np.trunc, input)


trunc.derivative("input")(flat)
sign.derivative("input")(flat)
floor.derivative("input")(flat)
ceil.derivative("input")(flat)
round.derivative("input")(flat)

clip, absolute = clamp, abs
