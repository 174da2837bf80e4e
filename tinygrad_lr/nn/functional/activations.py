"""Activation functions. `inplace` is accepted, and the input is left alone."""

import math

import numpy as np

from ...backend import Array, erf
from ...core.op import apply, op
from ...core.tensor import Tensor
from ...ops import piecewise


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(input, 0)"""
    return apply(piecewise.relu, (input,))


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """input above 0, and negative_slope * input below."""
    return input.relu() + negative_slope * input.clamp(max=0)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """input above 0, and alpha * (exp(input) - 1) below."""
    return input.relu() + alpha * input.clamp(max=0).expm1()


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """input * sigmoid(input)"""
    return input * input.sigmoid()


@op
def _normal_cdf(input: Array) -> Array:
    return erf(input * math.sqrt(0.5)) * 0.5 + 0.5


@_normal_cdf.derivative("input")
def _(grad: Array, input: Array) -> Array:
    return np.exp(input * input * -0.5 - math.log(2 * math.pi) / 2) * grad


def gelu(input: Tensor, *, approximate: str = "none") -> Tensor:
    """input * P(a standard normal value < input). "tanh" uses a cubic S-curve for P."""
    if approximate == "none":
        return input * _normal_cdf(input)
    if approximate != "tanh":
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    slope = math.sqrt(8 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2 * u)
    return input * (input * (input.square() * (0.044715 * slope) + slope)).sigmoid()


@op
def logsigmoid(input: Array) -> Array:
    """log(sigmoid(input)), accurate at both ends."""
    return np.minimum(input, 0) - np.log1p(np.exp(-np.abs(input)))


@logsigmoid.derivative("input")
def _(grad: Array, out: Array) -> Array:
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
