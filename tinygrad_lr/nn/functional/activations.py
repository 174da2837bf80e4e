"""Activation functions. With `inplace`, the input itself takes the result."""

import math

import numpy as np

from ...backend import Array, erf
from ...backend.shortcuts import in_pieces, log1p_exp
from ...core.op import apply, op
from ...core.tensor import Tensor
from ...ops import piecewise
from ...ops.several import several
from ...views.writes import overwrite

SLOPE, CUBIC = math.sqrt(2 / math.pi), 0.044715  # P is near (1 + tanh(SLOPE * (x + CUBIC x³))) / 2


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(input, 0)"""
    return overwrite(input, relu) if inplace else apply(piecewise.relu, (input,))


def _up_to_zero(input: Tensor) -> Tensor:
    """min(input, 0). Unlike `clamp`, it keeps its slope at 0, where `relu` has none."""
    return input.masked_fill(input > 0, 0)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """input above 0, and negative_slope * input below."""
    if inplace:
        return overwrite(input, leaky_relu, negative_slope)
    return input.relu() + negative_slope * _up_to_zero(input)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """input above 0, and alpha * (exp(input) - 1) below."""
    if inplace:
        return overwrite(input, elu, alpha)
    return input.relu() + alpha * _up_to_zero(input).expm1()


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """An ELU that is scaled to keep a mean of 0 and a variance of 1."""
    if inplace:
        return overwrite(input, selu)
    return 1.0507009873554805 * elu(input, 1.6732632423543772)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """input * sigmoid(input)"""
    return overwrite(input, silu) if inplace else input * input.sigmoid()


@in_pieces
def _normal_cdf(x: Array) -> Array:
    return erf(x * math.sqrt(0.5)) * 0.5 + 0.5


@in_pieces
def _normal_density(x: Array) -> Array:
    return np.exp(x * x * -0.5 - math.log(2 * math.pi) / 2)


@in_pieces
def _cubic_cdf(x: Array) -> Array:
    return np.tanh(x * (x * x * (CUBIC * SLOPE) + SLOPE)) * 0.5 + 0.5


@in_pieces
def _cubic_density(x: Array, cdf: Array) -> Array:
    return cdf * (1 - cdf) * (x * x * (6 * CUBIC * SLOPE) + 2 * SLOPE)


@several(keeps=("cdf",))
def _gelu(input: Array, cubic: bool) -> tuple[Array, Array]:
    cdf = _cubic_cdf(input) if cubic else _normal_cdf(input)
    return input * cdf, cdf


@_gelu.derivative("input")
def gelu_grad(grad: Array, input: Array, cubic: bool, cdf: Array) -> Array:
    if cubic:
        return (_cubic_density(input, cdf) * input + cdf) * grad
    return (_normal_density(input) * input + cdf) * grad


def gelu(input: Tensor, *, approximate: str = "none") -> Tensor:
    """input * P(a standard normal value < input). "tanh" uses a cubic S-curve for P."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return _gelu(input, approximate == "tanh")


@op
def logsigmoid(input: Array) -> Array:
    """log(sigmoid(input)), accurate at both ends."""
    return np.minimum(input, 0) - log1p_exp(-np.abs(input))


@logsigmoid.derivative("input")
def logsigmoid_grad(grad: Array, out: Array) -> Array:
    return -np.expm1(out) * grad  # 1 - sigmoid(input)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta * input)) / beta, or just the input where beta * input > threshold."""
    flipped = input * -beta
    return piecewise.where(flipped < -threshold, input, logsigmoid(flipped) / -beta)


def softmax(input: Tensor, dim: int | None = None) -> Tensor:
    """exp(input) / sum(exp(input)) along `dim`: scores as probabilities."""
    return input.softmax(_class_axis(input, dim))


def log_softmax(input: Tensor, dim: int | None = None) -> Tensor:
    """log(softmax(input)), without underflow."""
    return input.log_softmax(_class_axis(input, dim))


def _class_axis(input: Tensor, dim: int | None) -> int:
    if dim is None and input.ndim > 2:
        raise ValueError(f"say which axis of {input.shape} holds the classes, as in dim=-1")
    return -1 if dim is None else dim
