"""Comparisons and logic. Their results are booleans, so they need no rules."""

from typing import Any

import numpy as np

from ..backend import Array
from ..core.op import op
from ..core.tensor import Tensor
from .declare import infix, method, method_as

__all__ = [
    "allclose", "eq", "equal", "ge", "gt", "isclose", "isfinite", "isinf", "isnan", "le",
    "logical_and", "logical_not", "logical_or", "logical_xor", "lt", "ne",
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


@infix
@op(operator="&")
def bitwise_and(input: Array, other: Array) -> Array:
    """input & other"""
    return input & other


@infix
@op(operator="|")
def bitwise_or(input: Array, other: Array) -> Array:
    """input | other"""
    return input | other


@infix
@op(operator="^")
def bitwise_xor(input: Array, other: Array) -> Array:
    """input ^ other"""
    return input ^ other


@method_as("__invert__")
@op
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
    gap = abs(input * 1.0 - other)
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
