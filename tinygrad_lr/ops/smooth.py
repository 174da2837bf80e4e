"""Smooth functions of each element: powers, logarithms, trigonometry and S-curves."""

import math

import numpy as np

from .. import backend
from ..backend import Array
from ..backend.shortcuts import log1p_exp
from ..core.op import op
from .arithmetic import DIVISOR, POSITIVE
from .declare import answers, method, method_in_place

__all__ = [
    "acos", "acosh", "arccos", "arcsin", "arctan", "arctan2", "asin", "asinh", "atan", "atan2",
    "atanh", "cos", "cosh", "erf", "exp", "expm1", "hypot", "log", "log10", "log1p", "log2",
    "logaddexp", "reciprocal", "rsqrt", "sigmoid", "sin", "sinh", "sqrt", "square", "tan", "tanh",
]  # fmt: skip

# What to do when an op makes NaN or infinity.
LOGARITHM = (
    "Keep its input positive, as in x.clamp(min=1e-12).log(); for probabilities, use log_softmax "
    "or a loss that takes logits."
)
ROOT = "Keep its input above 0, where the slope is infinite, as in (x + 1e-8).sqrt()."
GROWTH = (
    "Subtract the largest input first, or use softmax, logsumexp, softplus or sigmoid, which "
    "cannot overflow."
)
ARC = "Keep its input strictly between -1 and 1, as in x.clamp(-1 + 1e-6, 1 - 1e-6)."
SATURATED = (
    "it is saturated: its input is so large that the curve is flat there. Scale the inputs, start "
    "from smaller weights, or use a loss that takes logits"
)
GENTLE = "its slope is below 1. Try ReLU or residual connections"


@answers(np.square)
@method_in_place
@op(integers=True)
def square(input: Array) -> Array:
    """input * input"""
    return input * (input * 1 if input.dtype.kind == "b" else input)


@square.derivative("input")
def square_grad(grad: Array, input: Array) -> Array:
    return 2 * grad * input


@answers(np.sqrt)
@method_in_place
@op(domain=POSITIVE, advice=ROOT)
def sqrt(input: Array) -> Array:
    """The square root."""
    return np.sqrt(input)


@sqrt.derivative("input")
def sqrt_grad(grad: Array, out: Array) -> Array:
    return grad / (2 * out)


@method_in_place
@op(domain=POSITIVE, advice=ROOT)
def rsqrt(input: Array) -> Array:
    """1 / sqrt(input)"""
    return 1 / np.sqrt(input)


@rsqrt.derivative("input")
def rsqrt_grad(grad: Array, out: Array) -> Array:
    return -0.5 * grad * out * out * out


@answers(np.reciprocal)
@method_in_place
@op(domain=POSITIVE, advice=DIVISOR)
def reciprocal(input: Array) -> Array:
    """1 / input"""
    return 1 / input


@reciprocal.derivative("input")
def reciprocal_grad(grad: Array, out: Array) -> Array:
    return -grad * out * out


@answers(np.exp)
@method_in_place
@op(advice=GROWTH)
def exp(input: Array) -> Array:
    """e ** input"""
    return np.exp(input)


@exp.derivative("input")
def exp_grad(grad: Array, out: Array) -> Array:
    return grad * out


@answers(np.expm1)
@method
@op(advice=GROWTH)
def expm1(input: Array) -> Array:
    """exp(input) - 1, accurate near 0."""
    return np.expm1(input)


@expm1.derivative("input")
def expm1_grad(grad: Array, input: Array) -> Array:
    return grad * np.exp(input)


@answers(np.log)
@method_in_place
@op(domain=POSITIVE, advice=LOGARITHM)
def log(input: Array) -> Array:
    """The natural logarithm."""
    return np.log(input)


@log.derivative("input")
def log_grad(grad: Array, input: Array) -> Array:
    return grad / input


@answers(np.log1p)
@method
@op(domain=(-0.8, 3.0), advice=LOGARITHM)
def log1p(input: Array) -> Array:
    """log(1 + input), accurate near 0."""
    return np.log1p(input)


@log1p.derivative("input")
def log1p_grad(grad: Array, input: Array) -> Array:
    return grad / (1 + input)


@answers(np.log2)
@method
@op(domain=POSITIVE, advice=LOGARITHM)
def log2(input: Array) -> Array:
    """The logarithm to base 2."""
    return np.log2(input)


@log2.derivative("input")
def log2_grad(grad: Array, input: Array) -> Array:
    return grad / (input * math.log(2))


@answers(np.log10)
@method
@op(domain=POSITIVE, advice=LOGARITHM)
def log10(input: Array) -> Array:
    """The logarithm to base 10."""
    return np.log10(input)


@log10.derivative("input")
def log10_grad(grad: Array, input: Array) -> Array:
    return grad / (input * math.log(10))


@answers(np.sin)
@method_in_place
@op
def sin(input: Array) -> Array:
    """The sine, of an angle in radians."""
    return np.sin(input)


@sin.derivative("input")
def sin_grad(grad: Array, input: Array) -> Array:
    return grad * np.cos(input)


@answers(np.cos)
@method_in_place
@op
def cos(input: Array) -> Array:
    """The cosine, of an angle in radians."""
    return np.cos(input)


@cos.derivative("input")
def cos_grad(grad: Array, input: Array) -> Array:
    return -grad * np.sin(input)


@answers(np.tan)
@method
@op(domain=(-1.3, 1.3))
def tan(input: Array) -> Array:
    """The tangent, of an angle in radians."""
    return np.tan(input)


@tan.derivative("input")
def tan_grad(grad: Array, out: Array) -> Array:
    return grad * (1 + out * out)


@answers(np.arcsin)
@method
@op(domain=(-0.9, 0.9), advice=ARC)
def asin(input: Array) -> Array:
    """The inverse of sin."""
    return np.arcsin(input)


@asin.derivative("input")
def asin_grad(grad: Array, input: Array) -> Array:
    return grad / np.sqrt(1 - input * input)


@answers(np.arccos)
@method
@op(domain=(-0.9, 0.9), advice=ARC)
def acos(input: Array) -> Array:
    """The inverse of cos."""
    return np.arccos(input)


@acos.derivative("input")
def acos_grad(grad: Array, input: Array) -> Array:
    return -grad / np.sqrt(1 - input * input)


@answers(np.arctan)
@method
@op
def atan(input: Array) -> Array:
    """The inverse of tan."""
    return np.arctan(input)


@atan.derivative("input")
def atan_grad(grad: Array, input: Array) -> Array:
    return grad / (1 + input * input)


@answers(np.sinh)
@method
@op(advice=GROWTH)
def sinh(input: Array) -> Array:
    """(exp(input) - exp(-input)) / 2"""
    return np.sinh(input)


@sinh.derivative("input")
def sinh_grad(grad: Array, input: Array) -> Array:
    return grad * np.cosh(input)


@answers(np.cosh)
@method
@op(advice=GROWTH)
def cosh(input: Array) -> Array:
    """(exp(input) + exp(-input)) / 2"""
    return np.cosh(input)


@cosh.derivative("input")
def cosh_grad(grad: Array, input: Array) -> Array:
    return grad * np.sinh(input)


@answers(np.arcsinh)
@method
@op
def asinh(input: Array) -> Array:
    """The inverse of sinh."""
    return np.arcsinh(input)


@asinh.derivative("input")
def asinh_grad(grad: Array, out: Array) -> Array:
    return grad / np.cosh(out)


@answers(np.arccosh)
@method
@op(domain=(1.2, 4.0))
def acosh(input: Array) -> Array:
    """The inverse of cosh."""
    return np.arccosh(input)


@acosh.derivative("input")
def acosh_grad(grad: Array, out: Array) -> Array:
    return grad / np.sinh(out)


@answers(np.arctanh)
@method
@op(domain=(-0.9, 0.9), advice=ARC)
def atanh(input: Array) -> Array:
    """The inverse of tanh."""
    return np.arctanh(input)


@atanh.derivative("input")
def atanh_grad(grad: Array, input: Array) -> Array:
    return grad / ((1 - input) * (1 + input))


@answers(np.tanh)
@method_in_place
@op(stops=SATURATED, shrinks=GENTLE)
def tanh(input: Array) -> Array:
    """sinh(input) / cosh(input): an S-curve from -1 to 1."""
    return np.tanh(input)


@tanh.derivative("input")
def tanh_grad(grad: Array, out: Array) -> Array:
    return grad * (1 - out * out)


@method_in_place
@op(stops=SATURATED, shrinks=GENTLE)
def sigmoid(input: Array) -> Array:
    """1 / (1 + exp(-input)): an S-curve from 0 to 1."""
    return 1 / (1 + np.exp(-input))


@sigmoid.derivative("input")
def sigmoid_grad(grad: Array, out: Array) -> Array:
    return grad * out * (1 - out)


@answers(backend.erf)
@method
@op(stops=SATURATED)
def erf(input: Array) -> Array:
    """The error function: 2 / sqrt(pi) times the integral of exp(-t**2) from 0 to input."""
    return backend.erf(input)


@erf.derivative("input")
def erf_grad(grad: Array, input: Array) -> Array:
    return grad * (2 / math.sqrt(math.pi)) * np.exp(-input * input)


@answers(np.arctan2)
@method
@op(domain={"other": POSITIVE})
def atan2(input: Array, other: Array) -> Array:
    """The angle of the point (x, y) = (other, input)."""
    return np.arctan2(input, other)


@atan2.derivative("input")
def atan2_grad_input(grad: Array, input: Array, other: Array) -> Array:
    return grad * _over_squared_radius(other, input)


@atan2.derivative("other")
def atan2_grad_other(grad: Array, input: Array, other: Array) -> Array:
    return -grad * _over_squared_radius(input, other)


def _over_squared_radius(x: Array, y: Array) -> Array:
    """x / (x ** 2 + y ** 2), without overflow, and 0 at the origin."""
    radius = np.hypot(x, y)
    radius = radius + (radius == 0)
    return x / radius / radius


@answers(np.hypot)
@method
@op(domain={"other": POSITIVE})
def hypot(input: Array, other: Array) -> Array:
    """sqrt(input ** 2 + other ** 2), without overflow."""
    return np.hypot(input, other)


@hypot.derivative("input")
def hypot_grad_input(grad: Array, input: Array, out: Array) -> Array:
    return grad * (input / (out + (out == 0)))  # the origin gets a gradient of 0, not NaN


@hypot.derivative("other")
def hypot_grad_other(grad: Array, other: Array, out: Array) -> Array:
    return grad * (other / (out + (out == 0)))


@answers(np.logaddexp)
@method
@op
def logaddexp(input: Array, other: Array) -> Array:
    """log(exp(input) + exp(other)), without overflow."""
    gap = backend.keep(np.abs(input - other), input != other)  # inf - inf would be NaN
    return np.maximum(input, other) + log1p_exp(-gap)  # far quicker than np.logaddexp


@logaddexp.derivative("input")
def logaddexp_grad_input(grad: Array, input: Array, other: Array) -> Array:
    return grad * _share(input, other)


@logaddexp.derivative("other")
def logaddexp_grad_other(grad: Array, input: Array, other: Array) -> Array:
    return grad * _share(other, input)


def _share(x: Array, y: Array) -> Array:
    """sigmoid(x - y), in a form whose derivatives of every order stay finite."""
    lead = backend.keep(x - y, (x != y) | np.isfinite(x))  # equal infinities are a tie, not NaN
    ahead = lead > 0
    own, other = np.exp(backend.keep(lead, ~ahead)), np.exp(-backend.keep(lead, ahead))
    return own / (own + other)


arcsin, arccos, arctan, arctan2 = asin, acos, atan, atan2
