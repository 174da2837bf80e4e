"""The four operations and their relatives. Start here to see what an op looks like."""

from typing import Any

import numpy as np

from .. import backend
from ..backend import Array, reads_as
from ..backend.shortcuts import divided
from ..core.op import apply, op
from ..core.tensor import Tensor
from .declare import answers, infix, method, method_as, method_in_place

__all__ = [
    "add", "clone", "div", "divide", "floor_divide", "mul", "multiply", "neg", "negative", "pow",
    "remainder", "sub", "subtract", "true_divide",
]  # fmt: skip

Operand = Tensor | float
POSITIVE = (0.2, 3.0)
DIVISOR = "Keep the divisor away from 0, as in x / (y + 1e-8)."
POWER = (
    "Clamp the base: a fractional or negative power needs one above 0, and a large one overflows."
)


@answers(np.add)
@infix
@op(operator="+", integers=True)
def _add(input: Array, other: Array) -> Array:
    return input + other


@_add.derivative("input")
@_add.derivative("other")
def add_grad(grad: Array) -> Array:
    return grad


@method_in_place
def add(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """input + alpha * other"""
    return apply(_add, (input, other if alpha == 1 else other * alpha))


@answers(np.subtract)
@infix
@op(operator="-", integers=True)
def _sub(input: Array, other: Array) -> Array:
    return input - other


@_sub.derivative("input")
def sub_grad_input(grad: Array) -> Array:
    return grad


@_sub.derivative("other")
def sub_grad_other(grad: Array) -> Array:
    return -grad


@method_in_place
def sub(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """input - alpha * other"""
    return apply(_sub, (input, other if alpha == 1 else other * alpha))


@answers(np.multiply)
@infix
@method_in_place
@op(operator="*", integers=True)
def mul(input: Array, other: Array) -> Array:
    """input * other"""
    return input * other


@mul.derivative("input")
def mul_grad_input(grad: Array, other: Array) -> Array:
    return grad * other


@mul.derivative("other")
def mul_grad_other(grad: Array, input: Array) -> Array:
    return grad * input


@answers(np.divide)
@infix
@op(operator="/", domain={"other": POSITIVE}, advice=DIVISOR)
def _div(input: Array, other: Array) -> Array:
    return input / other


@_div.derivative("input")
def div_grad_input(grad: Array, other: Array) -> Array:
    return grad / other


@_div.derivative("other")
def div_grad_other(grad: Array, input: Array, other: Array) -> Array:
    return -grad * (input / other / other)  # other * other could underflow


@method_in_place
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """input / other, rounded down with "floor" or toward zero with "trunc"."""
    if rounding_mode is None:
        return apply(_div, (input, other))
    if rounding_mode not in ("floor", "trunc"):
        raise ValueError(f"rounding_mode must be None, 'floor' or 'trunc', not {rounding_mode!r}")
    quotient = floor_divide(input, other)
    if rounding_mode == "floor":
        return quotient
    if quotient.is_floating_point():
        return apply(_div, (input, other)).trunc()
    return quotient + ((quotient < 0) & (remainder(input, other) != 0))


@answers(np.negative)
@method_in_place
@op(operator="unary -", integers=True)
def neg(input: Array) -> Array:
    """-input"""
    return -input


@neg.derivative("input")
def neg_grad(grad: Array) -> Array:
    return -grad


@method
def __pos__(self: Tensor) -> Tensor:
    return self


def _powers(draw: Any) -> tuple[Any, Any]:
    """For `check_op`: only a positive base takes every exponent."""
    base, exponent = draw.operands(2)
    positive, whole = base.abs() + 0.2, draw.integer(0, 4)
    return draw.pick((positive, exponent), (base, whole), (positive, -0.5), (2.0, exponent))


@answers(np.power)
@infix
@method_in_place
@op(operator="**", integers=True, advice=POWER, sample=_powers)
def pow(input: Array, exponent: Array) -> Array:
    """input ** exponent"""
    if (input if hasattr(input, "dtype") else exponent).dtype.kind != "f":  # CuPy would answer 0
        power = exponent if hasattr(exponent, "dtype") else np.array(exponent)
        backend.check_range(power, 0, 2**63, "the integer exponent")
    return _power(input, exponent)


@reads_as("({0}) ** ({1})")
def _power(base: Array, exponent: Array) -> Array:
    if type(exponent) in (int, float) and exponent in (2, 3):  # far quicker than np.power
        return base * base if exponent == 2 else base * base * base
    return base**exponent


@pow.derivative("input")
def pow_grad_input(grad: Array, input: Array, exponent: Array) -> Array:
    """grad * exponent * input ** (exponent - 1)"""
    # x**0 is flat, but at x = 0 the formula would give 0 * 0**-1, which is NaN.
    flat = exponent == 0 if isinstance(exponent, (int, float)) else (exponent == 0) & (input == 0)
    return grad * exponent * _power(input, exponent - 1 + flat)


@pow.derivative("exponent")
def pow_grad_exponent(grad: Array, input: Array, out: Array) -> Array:
    """grad * out * log(input)"""
    flat = (input == 0) & np.isfinite(out)  # so is 0**p, unless p is negative
    return grad * out * np.log(input + backend.cast(flat, out.dtype))


@answers(np.remainder)
@infix
@method_in_place
@op(operator="%", integers=True, domain={"other": POSITIVE}, advice=DIVISOR)
def remainder(input: Array, other: Array) -> Array:
    """input % other, with the sign of `other`."""
    return divided(input, _divisor(input, other), 1)


def _divisor(input: Array, other: Array) -> Array:
    """Integers have no inf or NaN, so NumPy would answer a division by zero with 0."""
    if np.result_type(*[getattr(x, "dtype", x) for x in (input, other)]).kind != "f":
        size = np.abs(other) if hasattr(other, "dtype") else np.array(abs(other))
        backend.check_range(size, 1, 2**63, "division by zero: the integer divisor")
    return other


@remainder.derivative("input")
def remainder_grad_input(grad: Array) -> Array:
    return grad


@remainder.derivative("other")
def remainder_grad_other(grad: Array, input: Array, other: Array, out: Array) -> Array:
    return -grad * np.rint((input - out) / other)  # input // other, which is many times slower


@answers(np.floor_divide)
@infix
@method_in_place
@op(
    operator="//",
    integers=True,
    domain={"other": POSITIVE},
    advice=DIVISOR,
    stops="it is a step function",
)
def floor_divide(input: Array, other: Array) -> Array:
    """input // other"""
    return divided(input, _divisor(input, other), 0)


@floor_divide.derivative("input")
@floor_divide.derivative("other")
def flat(grad: Array) -> Array:
    """The rule of a step function: it is flat wherever it has a slope at all."""
    return np.zeros_like(grad)


@answers(np.positive, backend.copy)
@method
@op(integers=True)
def clone(input: Array) -> Array:
    """A copy that stays in the graph."""
    return backend.copy(input)


@clone.derivative("input")
def clone_grad(grad: Array) -> Array:
    return grad


subtract, negative = method_as("subtract")(sub), method_as("negative")(neg)
multiply, divide = method_as("multiply")(mul), method_as("divide", "true_divide")(div)
true_divide = div
