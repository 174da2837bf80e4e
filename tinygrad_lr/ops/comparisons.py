"""Comparisons and logic. Their results are booleans, so they need no rules."""

from typing import Any

import numpy as np

from ..backend import Array
from ..core.op import op
from ..core.tensor import Tensor
from .declare import infix, method, method_as

__all__ = [
    "allclose", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "eq", "equal", "ge",
    "greater", "greater_equal", "gt", "isclose", "isfinite", "isinf", "isnan", "le", "less",
    "less_equal", "logical_and", "logical_not", "logical_or", "logical_xor", "lt", "ne",
    "not_equal",
]  # fmt: skip


@infix
@method
@op(operator="==")
def eq(input: Array, other: Array) -> Array:
    """input == other"""
    return input == other


@infix
@method
@op(operator="!=")
def ne(input: Array, other: Array) -> Array:
    """input != other"""
    return input != other


@infix
@method
@op(operator="<")
def lt(input: Array, other: Array) -> Array:
    """input < other"""
    return input < other


@infix
@method
@op(operator="<=")
def le(input: Array, other: Array) -> Array:
    """input <= other"""
    return input <= other


@infix
@method
@op(operator=">")
def gt(input: Array, other: Array) -> Array:
    """input > other"""
    return input > other


@infix
@method
@op(operator=">=")
def ge(input: Array, other: Array) -> Array:
    """input >= other"""
    return input >= other


def _bits(draw: Any) -> tuple[Tensor, ...]:
    """For `check_op`: booleans or integers."""
    boolean = draw.pick(True, False)
    return tuple(x > 0 if boolean else (x * 40).long() for x in draw.operands(2))


@infix
@op(operator="&", sample=_bits)
def bitwise_and(input: Array, other: Array) -> Array:
    """input & other"""
    return input & other


@infix
@op(operator="|", sample=_bits)
def bitwise_or(input: Array, other: Array) -> Array:
    """input | other"""
    return input | other


@infix
@op(operator="^", sample=_bits)
def bitwise_xor(input: Array, other: Array) -> Array:
    """input ^ other"""
    return input ^ other


@method_as("__invert__")
@op(sample=lambda draw: _bits(draw)[:1])
def bitwise_not(input: Array) -> Array:
    """~input"""
    return ~input


@method
@op
def logical_and(input: Array, other: Array) -> Array:
    """Where both are nonzero."""
    return np.logical_and(input, other)


@method
@op
def logical_or(input: Array, other: Array) -> Array:
    """Where either is nonzero."""
    return np.logical_or(input, other)


@method
@op
def logical_xor(input: Array, other: Array) -> Array:
    """Where just one is nonzero."""
    return np.logical_xor(input, other)


@method
@op
def logical_not(input: Array) -> Array:
    """Where input is zero."""
    return np.logical_not(input)


@method
@op
def isnan(input: Array) -> Array:
    """Where input is NaN."""
    return np.isnan(input)


@method
@op
def isinf(input: Array) -> Array:
    """Where input is infinite."""
    return np.isinf(input)


@method
@op
def isfinite(input: Array) -> Array:
    """Where input is neither NaN nor infinite."""
    return np.isfinite(input)


@method
def isclose(
    input: Tensor, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Where |input - other| <= atol + rtol * |other|."""
    if rtol < 0 or atol < 0:
        raise ValueError(f"tolerances cannot be negative, and are rtol={rtol} and atol={atol}")
    gap = abs((input if input.is_floating_point() else input.double()) - other)
    close = (input == other) | (isfinite(gap) & (gap <= atol + rtol * abs(other)))
    return close | (isnan(input) & isnan(other)) if equal_nan else close


@method
def allclose(
    input: Tensor, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@method
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape and elements."""
    return input.shape == other.shape and bool(eq(input, other).all())


@method
def __contains__(self: Tensor, value: Any) -> bool:
    return bool((self == value).any())


greater, greater_equal, less, less_equal, not_equal = gt, ge, lt, le, ne
