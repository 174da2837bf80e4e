"""Comparisons and logic. Their results are booleans, so they need no rules."""

from typing import Any

import numpy as np

from ..backend import Array
from ..core.op import op
from ..core.tensor import Tensor


@op
def eq(input: Array, other: Array) -> Array:
    """input == other"""
    return input == other


@op
def ne(input: Array, other: Array) -> Array:
    """input != other"""
    return input != other


@op
def lt(input: Array, other: Array) -> Array:
    """input < other"""
    return input < other


@op
def le(input: Array, other: Array) -> Array:
    """input <= other"""
    return input <= other


@op
def gt(input: Array, other: Array) -> Array:
    """input > other"""
    return input > other


@op
def ge(input: Array, other: Array) -> Array:
    """input >= other"""
    return input >= other


@op
def bitwise_and(input: Array, other: Array) -> Array:
    """input & other"""
    return input & other


@op
def bitwise_or(input: Array, other: Array) -> Array:
    """input | other"""
    return input | other


@op
def bitwise_xor(input: Array, other: Array) -> Array:
    """input ^ other"""
    return input ^ other


@op
def bitwise_not(input: Array) -> Array:
    """~input"""
    return ~input


@op
def logical_and(input: Array, other: Array) -> Array:
    """Where both are nonzero."""
    return np.logical_and(input, other)


@op
def logical_or(input: Array, other: Array) -> Array:
    """Where either is nonzero."""
    return np.logical_or(input, other)


@op
def logical_xor(input: Array, other: Array) -> Array:
    """Where just one is nonzero."""
    return np.logical_xor(input, other)


@op
def logical_not(input: Array) -> Array:
    """Where input is zero."""
    return np.logical_not(input)


@op
def isnan(input: Array) -> Array:
    """Where input is NaN."""
    return np.isnan(input)


@op
def isinf(input: Array) -> Array:
    """Where input is infinite."""
    return np.isinf(input)


@op
def isfinite(input: Array) -> Array:
    """Where input is neither NaN nor infinite."""
    return np.isfinite(input)


def isclose(
    input: Tensor, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Where |input - other| <= atol + rtol * |other|."""
    gap = abs(input * 1.0 - other)
    close = (input == other) | (isfinite(gap) & (gap <= atol + rtol * abs(other)))
    return close | (isnan(input) & isnan(other)) if equal_nan else close


def allclose(
    input: Tensor, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape and elements."""
    return input.shape == other.shape and bool(eq(input, other).all())
