"""Smooth functions of each element: powers, logarithms, trigonometry and S-curves."""

import math

import numpy as np

from .. import backend
from ..backend import Array
from ..core.op import op
from .arithmetic import POSITIVE


@op(integers=True)
def square(input: Array) -> Array:
    """input * input"""
    return input * input


@square.derivative("input")
def _(grad: Array, input: Array) -> Array:
    return 2 * grad * input


@op(domain=POSITIVE)
def sqrt(input: Array) -> Array:
    """The square root."""
    return np.sqrt(input)


@sqrt.derivative("input")
def _(grad: Array, out: Array) -> Array:
    return grad / (2 * out)


@op(domain=POSITIVE)
def rsqrt(input: Array) -> Array:
    """1 / sqrt(input)"""
    return 1 / np.sqrt(input)


@rsqrt.derivative("input")
def _(grad: Array, out: Array) -> Array:
    return -0.5 * grad * out * out * out


@op(domain=POSITIVE)
def reciprocal(input: Array) -> Array:
    """1 / input"""
    return 1 / input


@reciprocal.derivative("input")
def _(grad: Array, out: Array) -> Array:
    return -grad * out * out


@op
def exp(input: Array) -> Array:
    """e ** input"""
    return np.exp(input)


@exp.derivative("input")
def _(grad: Array, out: Array) -> Array:
    return grad * out


@op
def expm1(input: Array) -> Array:
    """exp(input) - 1, accurate near 0."""
    return np.expm1(input)


@expm1.derivative("input")
def _(grad: Array, input: Array) -> Array:
    return grad * np.exp(input)


@op(domain=POSITIVE)
def log(input: Array) -> Array:
    """The natural logarithm."""
    return np.log(input)


@log.derivative("input")
def _(grad: Array, input: Array) -> Array:
    return grad / input


@op(domain=(-0.8, 3.0))
def log1p(input: Array) -> Array:
    """log(1 + input), accurate near 0."""
    return np.log1p(input)


@log1p.derivative("input")
def _(grad: Array, input: Array) -> Array:
    return grad / (1 + input)


@op(domain=POSITIVE)
def log2(input: Array) -> Array:
    """The logarithm to base 2."""
    return np.log2(input)


@log2.derivative("input")
def _(grad: Array, input: Array) -> Array:
    return grad / (input * math.log(2))


@op(domain=POSITIVE)
def log10(input: Array) -> Array:
    """The logarithm to base 10."""
    return np.log10(input)


@log10.derivative("input")
def _(grad: Array, input: Array) -> Array:
    return grad / (input * math.log(10))


@op
def sin(input: Array) -> Array:
    """The sine, of an angle in radians."""
    return np.sin(input)


@sin.derivative("input")
def _(grad: Array, input: Array) -> Array:
    return grad * np.cos(input)


@op
def cos(input: Array) -> Array:
    """The cosine, of an angle in radians."""
    return np.cos(input)


@cos.derivative("input")
def _(grad: Array, input: Array) -> Array:
    return -grad * np.sin(input)


@op(domain=(-1.3, 1.3))
def tan(input: Array) -> Array:
    """The tangent, of an angle in radians."""
    return np.tan(input)


@tan.derivative("input")
def _(grad: Array, out: Array) -> Array:
    return grad * (1 + out * out)


@op(domain=(-0.9, 0.9))
def asin(input: Array) -> Array:
    """The inverse of sin."""
    return np.arcsin(input)


@asin.derivative("input")
def _(grad: Array, input: Array) -> Array:
    return grad / np.sqrt(1 - input * input)


@op(domain=(-0.9, 0.9))
def acos(input: Array) -> Array:
    """The inverse of cos."""
    return np.arccos(input)


@acos.derivative("input")
def _(grad: Array, input: Array) -> Array:
    return -grad / np.sqrt(1 - input * input)


@op
def atan(input: Array) -> Array:
    """The inverse of tan."""
    return np.arctan(input)


@atan.derivative("input")
def _(grad: Array, input: Array) -> Array:
    return grad / (1 + input * input)


@op
def sinh(input: Array) -> Array:
    """(exp(input) - exp(-input)) / 2"""
    return np.sinh(input)


@sinh.derivative("input")
def _(grad: Array, input: Array) -> Array:
    return grad * np.cosh(input)


@op
def cosh(input: Array) -> Array:
    """(exp(input) + exp(-input)) / 2"""
    return np.cosh(input)


@cosh.derivative("input")
def _(grad: Array, input: Array) -> Array:
    return grad * np.sinh(input)


@op
def tanh(input: Array) -> Array:
    """sinh(input) / cosh(input): an S-curve from -1 to 1."""
    return np.tanh(input)


@tanh.derivative("input")
def _(grad: Array, out: Array) -> Array:
    return grad * (1 - out * out)


@op
def sigmoid(input: Array) -> Array:
    """1 / (1 + exp(-input)): an S-curve from 0 to 1."""
    return 1 / (1 + np.exp(-input))


@sigmoid.derivative("input")
def _(grad: Array, out: Array) -> Array:
    return grad * out * (1 - out)


@op
def erf(input: Array) -> Array:
    """The error function: 2 / sqrt(pi) times the integral of exp(-t**2) from 0 to input."""
    return backend.erf(input)


@erf.derivative("input")
def _(grad: Array, input: Array) -> Array:
    return grad * (2 / math.sqrt(math.pi)) * np.exp(-input * input)


@op(domain={"other": POSITIVE})
def atan2(input: Array, other: Array) -> Array:
    """The angle of the point (x, y) = (other, input)."""
    return np.arctan2(input, other)


@atan2.derivative("input")
def _(grad: Array, input: Array, other: Array) -> Array:
    return grad * other / _squared_radius(input, other)


@atan2.derivative("other")
def _(grad: Array, input: Array, other: Array) -> Array:
    return -grad * input / _squared_radius(input, other)


def _squared_radius(y: Array, x: Array) -> Array:
    squared = x * x + y * y
    return squared + (squared == 0)  # the origin gets a gradient of 0, not NaN


@op
def logaddexp(input: Array, other: Array) -> Array:
    """log(exp(input) + exp(other)), without overflow."""
    gap = backend.keep(np.abs(input - other), input != other)  # inf - inf would be NaN
    return np.maximum(input, other) + np.log1p(np.exp(-gap))  # far quicker than np.logaddexp


@logaddexp.derivative("input")
def _(grad: Array, input: Array, other: Array) -> Array:
    return grad * _share(input - other)


@logaddexp.derivative("other")
def _(grad: Array, input: Array, other: Array) -> Array:
    return grad * _share(other - input)


def _share(lead: Array) -> Array:
    """sigmoid(lead), in a form whose derivatives of every order stay finite."""
    ahead = lead > 0
    own, other = np.exp(backend.keep(lead, ~ahead)), np.exp(-backend.keep(lead, ahead))
    return own / (own + other)
